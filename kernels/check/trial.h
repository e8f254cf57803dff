/* One operation with seeded inputs in host memory, and how close each output must come. */
#pragma once

#include <stdbool.h>

#include "base/device.h"
#include "base/random.h"

enum { MAX_BUFFERS = 1 + 3 * PS_MAX_GROUPED_MATMULS }; /* x; then weights, bias and y */

typedef enum { INPUT, OUTPUT_F32, OUTPUT_F16 } buffer_role;

/* Tolerances that are not distances. */
enum {
    WITHIN_NOT_FINITE = -1, /* NaN or an infinity will do */
    WITHIN_ONE_CODE = -2,   /* in OUTPUT_F16: two int8, each of which may be off by one */
};

typedef struct trial trial;

typedef struct {
    const char *name;
    buffer_role role;
    size_t bytes;
    size_t skew;   /* the least favourable distance from a 256-byte boundary that op.h allows */
    size_t field;  /* where its address goes, from the start of the ps_op, which its parts follow */
    size_t alias;  /* a second such place, or 0 */
    void *data;    /* starts as all ones, which is NaN */
    float *within; /* for each value of an output: its tolerance, or 0 for the very same bits */
    void *wanted;  /* an output's right result, if the reference is not to run the operation */
    /* For an output with several right results: fails unless `result` is one. Or NULL. */
    void (*judge)(const trial *t, const void *result, const char *label);
} buffer;

struct trial {
    const ps_device *device;
    ps_random random;
    ps_op op;                         /* points at the buffers' data */
    ps_matmul_op parts[PS_MAX_PARTS]; /* of a grouped matmul */
    uint32_t n_sequels; /* operations that follow it, each made by `advance` from the last */
    void (*advance)(ps_op *op);
    ps_op_limits limits;
    buffer buffers[MAX_BUFFERS];
    size_t n_buffers;
    double flops, bytes_moved; /* the least that the operation needs */
};

/* These fail the running case rather than return an error. */
void *allocate(size_t bytes);

/* `field` is the address of a pointer in t->op or t->parts, which gets the new buffer's data. */
buffer *trial_add(trial *t, const char *name, const void *field, buffer_role role, size_t bytes,
                  size_t skew);
/* An input of n items of the type that `field` points to. Gives its data. */
#define trial_add_items(t, name, field, n, skew)                                                   \
    trial_add(t, name, field, INPUT, sizeof **(field) * (n), skew)->data
/* Floats spread evenly over (-reach, reach). */
buffer *trial_add_floats(trial *t, const char *name, const void *field, buffer_role role, size_t n,
                         size_t skew, float reach);
/* The index of the first buffer of that name. */
size_t trial_find(const trial *t, const char *name);
float trial_uniform(trial *t, float reach);
void trial_fill(trial *t, float *values, size_t n, float reach);

/* Points a grouped matmul at its parts, and each part's x at the end of the one before. */
void link_parts(ps_grouped_op *op, ps_matmul_op *parts);

/* Replaces the outputs' data with the reference's results, and compares. results[i] is what the
 * device left in buffer i. */
void trial_judge(trial *t, const void *const *results, const char *label);
/* After that, compares another run's results likewise. */
void trial_compare(const trial *t, const void *const *results, const char *label);

/* Whether two runs of the operation left results that are within its tolerances of each other. */
bool trial_results_agree(const trial *t, const void *const *these, const void *const *those,
                         bool in_every_bit);
/* `cause` is what differed between the two runs. */
void trial_require_same_bits(const trial *t, const void *const *these, const void *const *those,
                             const char *label, const char *cause);

void trial_destroy(trial *t);
