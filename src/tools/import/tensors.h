/* The GGUF's tensors, in the order written, each matched with its source in the checkpoint. */
#pragma once

#include "base/quant.h"
#include "tools/import/config.h"
#include "tools/import/import.h"
#include "tools/import/safetensors.h"

/* How the checkpoint's values are arranged, where GGUF wants plain rows. */
typedef enum {
    PS_STORED_PLAIN,
    PS_STORED_HALVES,     /* each head's RoPE halves apart, where GGUF has them in pairs */
    PS_STORED_GROUPED,    /* for each KV head: its queries, its K, its V */
    PS_STORED_TRANSPOSED, /* GPT-2's Conv1D */
} ps_stored;

typedef struct {
    const char *path; /* NULL for a checkpoint's rope_freqs, which is computed */
    int fd;
    uint64_t offset;
} ps_import_place;

/* A stack of experts' matrices is one tensor of the GGUF, but a run of these: each matrix has a
 * source of its own. */
typedef struct {
    char name[64];
    ps_type type;
    bool is_vector;
    uint64_t n_rows, n_columns; /* a vector is one column, so that a bias moves with its rows */
    uint32_t expert, n_experts; /* its place in a stack, and the stack's size; else both 0 */
    ps_import_place place;      /* of the source */
    ps_type source_type;
    ps_stored stored;
} ps_import_tensor;

typedef struct {
    ps_import_tensor *items; /* the caller frees it, even after a failure */
    size_t count;
    ps_type quant; /* what was asked for; PS_IMPORT_PLAIN if matrices keep their types */
} ps_import_tensors;

/* The name and shape of a role's weight or bias. `layer` is negative outside the layers. */
ps_import_tensor ps_import_describe(const ps_import_config *config, ps_role role, int layer,
                                    bool is_bias);

/* Fails unless the checkpoint has exactly the tensors, in the shapes, that the config implies. */
ps_status ps_import_tensors_match(ps_import_tensors *tensors, const ps_import_config *config,
                                  ps_safetensors *checkpoint, ps_error *err);

/* Vectors do, experts' stacks of biases, convolutions, and routers, whose rounding would change
 * which experts run. */
bool ps_import_needs_f32(const ps_import_tensor *tensor);

/* Fails if the matrices of a stack would differ in type. */
ps_status ps_import_tensors_check_stacks(const ps_import_tensors *tensors, ps_error *err);

/* The items that make up the GGUF's tensor which `first` begins. */
static inline size_t ps_import_tensor_run(const ps_import_tensor *first)
{
    return first->n_experts ? first->n_experts : 1;
}

/* Of that whole tensor. */
static inline uint64_t ps_import_tensor_bytes(const ps_import_tensor *first)
{
    return ps_import_tensor_run(first) *
           ps_quant_bytes(first->type, first->n_rows * first->n_columns);
}
