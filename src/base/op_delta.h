/* The operations of a gated delta-net layer, on the terms of op.h.
 *
 * A row's input is [q: n_key_heads][k: n_key_heads][v: n_heads] heads. Each of those channels is
 * convolved over the sequence's last n_taps inputs (zeros before its start) and goes through SiLU.
 * Each head of q and k is then divided by sqrt(its sum of squares + eps), and q by sqrt(head_size)
 * too. Head h uses key head PS_DELTA_KEY_HEAD, and carries a matrix S from row to row:
 *
 *     g = decay_rates[h] softplus(alpha + alpha_biases[h])
 *     S = exp(g) S;   u = sigmoid(beta) (v - S'k);   S = S + k u';   out = S'q
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PS_DELTA_HEAD_STEP = 16, /* head sizes are multiples of this */
    PS_MAX_DELTA_HEAD = 128,
    PS_MAX_TAPS = 4, /* and at least 2 */
};

typedef struct {
    uint32_t n_key_heads, n_heads; /* the first divides the second */
    uint32_t head_size, n_taps;
    /* The heads of a key head are neighbours, and each key head's betas are followed by its alphas.
     * Otherwise heads take the key heads in turn. */
    bool is_grouped;
} ps_delta_shape;

#define PS_DELTA_RATIO(shape) ((shape).n_heads / (shape).n_key_heads)
#define PS_DELTA_KEY_HEAD(shape, h)                                                                \
    ((shape).is_grouped ? (h) / PS_DELTA_RATIO(shape) : (h) % (shape).n_key_heads)
/* Where a row's head has its alpha, and its beta. */
#define PS_DELTA_GATE_AT(shape, row, h)                                                            \
    ((shape).is_grouped ? (size_t)2 * (row) * (shape).n_heads + (h) +                              \
                              (h) / PS_DELTA_RATIO(shape) * PS_DELTA_RATIO(shape)                  \
                        : (size_t)(row) * (shape).n_heads + (h))

#define PS_DELTA_CHANNELS(shape)                                                                   \
    ((size_t)(2 * (shape).n_key_heads + (shape).n_heads) * (shape).head_size)

/* A state is all that a sequence has of its past, in floats:
 *
 *     S [n_heads][head_size, as k][head_size, as u]
 *     inputs [n_taps - 1][channels], the oldest first
 */
#define PS_DELTA_MATRIX_FLOATS(shape)                                                              \
    ((size_t)(shape).n_heads * (shape).head_size * (shape).head_size)
#define PS_DELTA_STATE_FLOATS(shape)                                                               \
    (PS_DELTA_MATRIX_FLOATS(shape) + ((shape).n_taps - 1) * PS_DELTA_CHANNELS(shape))

/* A branch is a draft token in a tree. It does not change the state. It writes a note instead,
 * from which it is added to the state if it is accepted:
 *
 *     input [channels], k [n_key_heads][head_size], u [n_heads][head_size], g [n_heads], padding
 */
#define PS_DELTA_NOTE_KEYS(shape) PS_DELTA_CHANNELS(shape)
#define PS_DELTA_NOTE_UPDATES(shape)                                                               \
    (PS_DELTA_NOTE_KEYS(shape) + (size_t)(shape).n_key_heads * (shape).head_size)
#define PS_DELTA_NOTE_DECAYS(shape)                                                                \
    (PS_DELTA_NOTE_UPDATES(shape) + (size_t)(shape).n_heads * (shape).head_size)
#define PS_DELTA_NOTE_FLOATS(shape)                                                                \
    (PS_DELTA_NOTE_DECAYS(shape) + ((size_t)(shape).n_heads + 3) / 4 * 4)

/* One layer's memory, each part from a 16-byte boundary, or NULL if it has none. What was never
 * written holds anything, NaN too. */
typedef struct {
    ps_delta_shape shape;
    float *states;    /* one after another */
    float *transient; /* likewise those whose numbers are marked PS_TRANSIENT_STATE */
    float *notes;
} ps_delta_view;

#define PS_TRANSIENT_STATE 0x80000000U
#define PS_NO_STATE UINT32_MAX

/* The layer's constants, and a micro-batch's rows. An operation may take only some of those, and
 * leaves the others' `out` alone. */
typedef struct {
    const float *taps;                       /* [channels][n_taps], the newest input's last */
    const float *decay_rates, *alpha_biases; /* [n_heads]; the rates are below 0 */
    float eps;
    uint32_t n_rows;
    const float *input;        /* [n_rows][channels] */
    const float *alpha, *beta; /* see PS_DELTA_GATE_AT; aligned to 4 bytes only */
    float *out;                /* [n_rows][n_heads][head_size] */
} ps_delta_rows;

/* Consecutive rows of one sequence. */
typedef struct {
    uint32_t first_row, n_rows;
    uint32_t from; /* the state before them; PS_NO_STATE for zeros */
    uint32_t to;   /* where the state after them goes: `from`, another, or PS_NO_STATE */
} ps_delta_run;

/* Runs may share a `from`. No run's `to` is another's `from` or `to`. */
typedef struct {
    ps_delta_view view;
    ps_delta_rows rows;
    const ps_delta_run *runs; /* in the order of their rows, aligned to 16 bytes */
    uint32_t n_runs;
    uint32_t max_run_rows;
} ps_delta_op;

/* Consecutive rows that are consecutive branches of one sequence's tree. A branch comes after the
 * state and its ancestors, whose notes are from this operation or an earlier one. */
typedef struct {
    uint32_t first_row, n_rows;
    uint32_t first_branch; /* that of the first row */
    uint32_t state;        /* after the trunk; never PS_NO_STATE */
    uint32_t notes;        /* branch b's is note number notes + b */
    uint32_t parents;      /* and its parent is parents[parents + b]: an earlier branch, or -1 */
} ps_delta_tree;

typedef struct {
    ps_delta_view view;
    ps_delta_rows rows;
    const ps_delta_tree *trees; /* of different sequences, in the order of their rows */
    const int32_t *parents;
    uint32_t n_trees;
    uint32_t max_tree_rows;
} ps_delta_branch_op;

/* The branches of one tree that were accepted, from the trunk down. */
typedef struct {
    uint32_t state;
    uint32_t first, count; /* in `notes`; at least 1 */
} ps_delta_path;

/* Adds each path's branches to its state, as if they had been a run. */
typedef struct {
    ps_delta_view view;
    const ps_delta_path *paths; /* with different states */
    const uint32_t *notes;      /* their numbers */
    uint32_t n_paths;
} ps_delta_keep_op;
