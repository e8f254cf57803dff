/* What the operations of a delta-net layer share.
 *
 * None of them updates S row by row. With G the sum of g from the state to a row, and j the rows
 * between the two,
 *
 *     u_i   = beta_i (v_i - e^G_i S'k_i - sum of e^(G_i - G_j) (k_j . k_i) u_j)
 *     out_i =               e^G_i S'q_i + sum of e^(G_i - G_j) (k_j . q_i) u_j + (k_i . q_i) u_i
 *
 * so one product gives S'k and S'q for a chunk of rows, and another adds them all to S. Each
 * exponent is a sum of g and never a difference of two, so strong decays cost no digits. */
#pragma once

#include <math.h>

#include "kernels/cpu/kernels.h"

enum { CHUNK = 16 }; /* rows: enough to be worth a pass over S, while the sums over j stay short */
_Static_assert(PS_DELTA_HEAD_STEP % WORDS == 0 && CHUNK % WORDS == 0, "whole vectors");

/* to = factor from + a b. All but `a` have rows of `width`. */
typedef struct {
    float *to;
    const float *from; /* may be `to`; NULL for zeros */
    float factor;
    const float *a; /* term k of row i is a[i * row_step + k * term_step] */
    size_t row_step, term_step;
    const float *b;
    size_t n_rows; /* even */
    size_t n_terms, width;
    const float *next; /* like `to`, to be fetched while the arithmetic goes on; or NULL */
} delta_product;

void ISA(delta_multiply)(const delta_product *p);

/* An operation on rows. In the workspace, the rows' keys come after each thread's own memory:
 *
 *     [key head][row]     | k | k . each k of its chunk | q | q . each k of its chunk |
 */
typedef struct {
    const ps_op *op;
    const ps_delta_view *view;
    const ps_delta_rows *rows;
    size_t size, key_step; /* of a head; from k to q, and from that to the next k */
    uint32_t max_chunks;   /* of a run or a tree */
    float *threads, *keys;
} delta_job;

typedef struct {
    float *recalled; /* [CHUNK][S'k, S'q][size] */
    float *updates;  /* [CHUNK][size] */
    float *matrix;   /* an S that is not to be stored */
} delta_scratch;

/* `rows` may be NULL, and then there are no keys. */
delta_job ISA(delta_plan)(const ps_cpu_context *context, const ps_op *op, const ps_delta_view *view,
                          const ps_delta_rows *rows, uint32_t max_rows);
delta_scratch ISA(delta_scratch)(const delta_job *job, uint32_t thread);

/* The convolution of one head's channels. */
typedef struct {
    _Alignas(CACHE_LINE) float taps[PS_MAX_TAPS][PS_MAX_DELTA_HEAD];
    size_t first_channel, size, n_taps;
} delta_filter;

/* Whole rows of input that a row's convolution takes, its own last. NULL stands for zeros. */
typedef struct {
    const float *at[PS_MAX_TAPS];
} delta_inputs;

/* `head` counts through an input's q, k and v. */
void ISA(delta_load_filter)(delta_filter *filter, const delta_job *job, size_t head);
/* With the SiLU. */
void ISA(delta_convolve)(float *out, const delta_filter *filter, const delta_inputs *inputs);
/* Fills a row's k and q, given the filters of q and of k. */
void ISA(delta_make_keys)(float *keys, const delta_job *job, const delta_filter filters[2],
                          const delta_inputs *inputs);
/* S'k and S'q of some rows, from the first one's keys. `matrix` is NULL for zeros. */
void ISA(delta_recall)(float *recalled, const delta_job *job, const float *keys, size_t n_rows,
                       const float *matrix);
/* Ends a row, given in `recalled` what the state and the rows before it answer to its k and to its
 * q. `u` comes with v in it. */
void ISA(delta_finish_row)(float *u, const delta_job *job, size_t row, size_t head,
                           const float *recalled, float k_dot_q);
/* Makes `inputs`, but for the oldest, those of a stored state, in the channels that go with a head.
 */
void ISA(delta_store_inputs)(float *stored, const ps_delta_shape *shape, size_t head,
                             const delta_inputs *inputs);

/* NULL for PS_NO_STATE. */
static inline float *find_state(const ps_delta_view *view, uint32_t number)
{
    if (number == PS_NO_STATE)
        return NULL;
    return (number & PS_PASSING_STATE ? view->passing : view->states) +
           (number & ~PS_PASSING_STATE) * PS_DELTA_STATE_FLOATS(view->shape);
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

/* Those of the key head that `head` uses. */
static inline float *find_keys(const delta_job *job, size_t head, size_t row)
{
    const size_t key_head = head % job->view->shape.n_key_heads;
    return job->keys + (key_head * job->rows->n_rows + row) * 2 * job->key_step;
}

static inline float find_g(const delta_job *job, size_t row, size_t head)
{
    const ps_delta_rows *rows = job->rows;
    const float alpha =
        rows->alpha[row * job->view->shape.n_heads + head] + rows->alpha_biases[head];
    return rows->decay_rates[head] * (PS_MAX(alpha, 0) + log1pf(expf(-fabsf(alpha))));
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

/* Rows lie too far apart for the hardware to follow. `first` may be past the end. */
INLINE void prefetch_head(const float *values, size_t first, size_t size)
{
    for (size_t i = 0; i < size * sizeof *values; i += CACHE_LINE)
        prefetch_far(values, first * sizeof *values + i);
}

INLINE void scale_head(float *to, const float *from, float factor, size_t size)
{
    for (size_t i = 0; i < size; i += WORDS)
        v_store(to + i, v_load(from + i) * factor);
}
