/* What the operations of a delta-net layer share.
 *
 * A row takes the same steps in a run, as a branch and when it is accepted, so its bits are those
 * of plain decoding. With d = e^g,
 *
 *     u = beta (v - d S'k);   out = d S'q + (k . q) u;   S = d S + k u'
 *
 * Each value of S'k and S'q is one chain of fused multiply-adds, from S's first row to its last.
 * Each value of S is multiplied by d and rounded, and then takes one fused multiply-add. */
#pragma once

#include <math.h>

#include "kernels/cpu/convolve.h"

enum {
    CHUNK = 16, /* rows that go through a strip of S, or notes that are added to it, at once */
    STRIP_COLUMNS = 32, /* columns of S: they stay in the first-level cache from row to row */
    MATRICES = 3,       /* that a thread has of its own */
};
_Static_assert(PS_DELTA_HEAD_STEP % WORDS == 0 && STRIP_COLUMNS == 2 * PS_DELTA_HEAD_STEP,
               "whole vectors");

/* What a row does to one head's S. */
typedef struct {
    const float *k, *u;
    float decay;
} delta_term;

/* to = from, after each of the terms in turn. `from` may be `to`, or NULL for zeros. `next` is a
 * matrix to fetch while the arithmetic goes on, or NULL. */
void ISA(delta_add)(float *to, const float *from, const delta_term *terms, size_t n_terms,
                    size_t size, const float *next);
/* recalled = S'k and then S'q, where `keys` has k and then q. `matrix` is NULL for zeros. */
void ISA(delta_recall)(float *recalled, const float *keys, const float *matrix, size_t size);

/* Some columns of S. */
typedef struct {
    float *first; /* NULL for zeros */
    size_t stride;
} delta_strip;

/* Both of those in one pass, for one term and for the strip from `column`. */
void ISA(delta_add_and_recall)(delta_strip to, delta_strip from, delta_term term, float *recalled,
                               const float *keys, size_t column, size_t size);

/* An operation on rows. In the workspace, the rows' keys come after each thread's own memory:
 *
 *     [key head][row]     | k | q |
 */
typedef struct {
    const ps_op *op;
    const ps_delta_view *view;
    const ps_delta_rows *rows;
    size_t size;         /* of a head */
    uint32_t max_chunks; /* of a run or a tree */
    float *threads, *keys;
} delta_job;

typedef struct {
    float *recalled; /* [S'k, S'q][size] */
    float *updates;  /* [CHUNK][size] */
    float *matrices; /* [MATRICES][size][size] */
} delta_scratch;

/* `rows` may be NULL, and then there are no keys. */
delta_job ISA(delta_plan)(const ps_cpu_context *context, const ps_op *op, const ps_delta_view *view,
                          const ps_delta_rows *rows, uint32_t max_rows);
delta_scratch ISA(delta_scratch)(const delta_job *job, uint32_t thread);

/* `head` counts through an input's q, k and v. */
void ISA(delta_load_filter)(filter_strip *filter, const delta_job *job, size_t head);
/* Fills a row's k and q, given the filters of q and of k. */
void ISA(delta_make_keys)(float *keys, const delta_job *job, const filter_strip filters[2],
                          const filter_inputs *inputs);

/* One head of one row. */
typedef struct {
    const float *keys;
    float *u; /* holds v until the row is finished */
    float *out;
    float g, decay, beta, k_dot_q;
} delta_row;

delta_row ISA(delta_start_row)(const delta_job *job, size_t row, size_t head, float *u);
/* The term of a branch, from its note. */
delta_term ISA(delta_noted_term)(const ps_delta_view *view, size_t note, size_t head);
/* Makes `inputs`, but for the oldest, those of a stored state, in one head's channels. */
void ISA(delta_store_inputs)(float *stored, const ps_delta_shape *shape, size_t head,
                             const filter_inputs *inputs);

/* NULL for PS_NO_STATE. */
static inline float *find_state(const ps_delta_view *view, uint32_t number)
{
    if (number == PS_NO_STATE)
        return NULL;
    return (number & PS_TRANSIENT_STATE ? view->transient : view->states) +
           (number & ~PS_TRANSIENT_STATE) * PS_DELTA_STATE_FLOATS(view->shape);
}

static inline float *find_matrix(const ps_delta_view *view, uint32_t number, size_t head)
{
    float *whole = find_state(view, number);
    return whole ? whole + head * view->shape.head_size * view->shape.head_size : NULL;
}

/* The input that was `age` rows before a state's newest. */
static inline const float *find_old_input(const ps_delta_view *view, uint32_t number, size_t age)
{
    const float *whole = find_state(view, number);
    return whole ? whole + PS_DELTA_STATE_FLOATS(view->shape) -
                       (age + 1) * PS_DELTA_CHANNELS(view->shape)
                 : NULL;
}

static inline float *find_note(const ps_delta_view *view, size_t number)
{
    return view->notes + number * PS_DELTA_NOTE_FLOATS(view->shape);
}

static inline float *find_keys(const delta_job *job, size_t key_head, size_t row)
{
    return job->keys + (key_head * job->rows->n_rows + row) * 2 * job->size;
}

static inline delta_term term_of(const delta_row *row)
{
    return (delta_term){row->keys, row->u, row->decay};
}

/* Finds u and `out` from S'k and S'q, in the columns [first, end). */
INLINE void finish_row(const delta_row *row, const float *recalled, size_t size, size_t first,
                       size_t end)
{
    for (size_t i = first; i < end; i += WORDS) {
        const vf known =
            row->decay * v_load(recalled + i); /* apart, so that it is rounded by itself */
        const vf u = row->beta * (v_load(row->u + i) - known);
        v_store(row->u + i, u);
        v_store(row->out + i,
                v_fma(v_splat(row->k_dot_q), u, row->decay * v_load(recalled + size + i)));
    }
}

/* Zero where a weight would only breed subnormals. */
INLINE float decay_of(float g)
{
    return v_exp(v_splat(g))[0];
}

INLINE float dot_heads(const float *a, const float *b, size_t size)
{
    vf sums = {0};
    for (size_t i = 0; i < size; i += WORDS)
        sums = v_fma(v_load(a + i), v_load(b + i), sums);
    return v_sum(sums);
}

INLINE void scale_head(float *to, const float *from, float factor, size_t size)
{
    for (size_t i = 0; i < size; i += WORDS)
        v_store(to + i, v_load(from + i) * factor);
}
