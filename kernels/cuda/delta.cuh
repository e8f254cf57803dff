/* Finding things in a delta-net layer: states, notes, a row's heads, and a block's rows. A plain
 * convolution has the same runs, trees and filter. */
#pragma once

#include "base/paths.h"
#include "kernels/cuda/common.cuh"

static_assert(PS_MAX_DELTA_HEAD == 4 * WARP, "a warp holds a head, four values to a lane");

/* The shift is ps_row_step, without its loop. */
PS_INLINE bool goes_in_chunks(const ps_delta_run &run, uint32_t chunk_steps)
{
    return chunk_steps >> min(32 - __clz(max(run.n_rows, 1U) - 1), PS_ROW_STEPS - 1) & 1;
}

/* NULL for PS_NO_STATE. */
PS_INLINE float *find_state(const ps_delta_view &view, uint32_t number)
{
    if (number == PS_NO_STATE)
        return nullptr;
    return (number & PS_TRANSIENT_STATE ? view.transient : view.states) +
           (number & ~PS_TRANSIENT_STATE) * PS_DELTA_STATE_FLOATS(view.shape);
}

PS_INLINE float *find_note(const ps_delta_view &view, uint32_t number)
{
    return view.notes + number * PS_DELTA_NOTE_FLOATS(view.shape);
}

/* The input of `age` rows ago in a state, for ages from 1 to n_taps - 1. */
PS_INLINE float *stored_input(const ps_delta_shape &shape, float *state, uint32_t age)
{
    return state + PS_DELTA_MATRIX_FLOATS(shape) +
           (shape.n_taps - 1 - age) * PS_DELTA_CHANNELS(shape);
}

/* Four values from `at` on, which the kernel does not write. */
PS_INLINE float4 four_at(const float *at)
{
    return __ldg((const float4 *)at);
}

/* Likewise, or zeros without reading. */
PS_INLINE float4 four_if(bool is_wanted, const float *at)
{
    return is_wanted ? four_at(at) : zero4();
}

/* Adds four rows, each times its factor. */
PS_INLINE float4 add_rows(float4 sum, const float4 *rows, float4 factors)
{
    sum = add_scaled(add_scaled(sum, rows[0], factors.x), rows[1], factors.y);
    return add_scaled(add_scaled(sum, rows[2], factors.z), rows[3], factors.w);
}

/* The convolution of four channels, and its SiLU. */
struct Filter {
    /* Both by age, the row's own first. Those from n_taps on are zero. */
    float4 taps[PS_MAX_TAPS], inputs[PS_MAX_TAPS];

    /* Nothing promises the taps more than a float's alignment. */
    PS_INLINE Filter(const float *all_taps, uint32_t n_taps, uint32_t first_channel)
    {
#pragma unroll
        for (uint32_t age = 0; age < PS_MAX_TAPS; age++) {
            taps[age] = inputs[age] = zero4();
            if (age < n_taps) {
                const float *tap = all_taps + ((first_channel + 1) * n_taps - 1 - age);
                taps[age] = make_float4(__ldg(tap), __ldg(tap + n_taps), __ldg(tap + 2 * n_taps),
                                        __ldg(tap + 3 * n_taps));
            }
        }
    }

    PS_INLINE float4 result() const
    {
        float4 sum = zero4();
#pragma unroll
        for (uint32_t age = 0; age < PS_MAX_TAPS; age++) {
            const float4 tap = taps[age], input = inputs[age];
            sum = make_float4(fmaf(tap.x, input.x, sum.x), fmaf(tap.y, input.y, sum.y),
                              fmaf(tap.z, input.z, sum.z), fmaf(tap.w, input.w, sum.w));
        }
        return times_sigmoid(sum, sum);
    }
};

/* One head's q, k and v in the workspace. */
struct HeadRows {
    const float *q, *k, *v; /* in row 0 */
    size_t stride;

    PS_INLINE HeadRows(const ps_delta_shape &shape, const ps_cuda_delta_work &work, uint32_t head)
        : q(work.heads + PS_DELTA_KEY_HEAD(shape, head) * shape.head_size),
          k(q + shape.n_key_heads * shape.head_size),
          v(work.heads + (2 * shape.n_key_heads + head) * shape.head_size),
          stride(PS_DELTA_CHANNELS(shape))
    {
    }
};

/* The last of n rising keys that is at most `wanted`, or else the first. */
template <class Key> PS_INLINE uint32_t last_at_most(uint32_t wanted, uint32_t n, Key key_of)
{
    uint32_t found = 0;
#pragma unroll 1
    for (; n > 1; n -= n / 2)
        if (key_of(found + n / 2) <= wanted)
            found += n / 2;
    return found;
}

/* Up to ROWS rows of a run, counted from its start so that their sums do not depend on its place.
 * Run r's pieces have the numbers from first_row / ROWS + r on. That leaves room for all of them,
 * and wastes few numbers however unequal the runs are. */
template <uint32_t ROWS> struct Piece {
    ps_delta_run run;
    uint32_t first_row;
    uint32_t n_rows; /* 0 if no piece has the number */
    bool is_first;

    static uint32_t count(uint32_t n_rows, uint32_t n_runs)
    {
        return n_rows / ROWS + n_runs;
    }

    template <class Op> PS_INLINE Piece(const Op &op, uint32_t number)
    {
        const auto first_number = [&](uint32_t r) {
            return __ldg(&op.runs[r].first_row) / ROWS + r;
        };
        const uint32_t r = last_at_most(number, op.n_runs, first_number);
        run = op.runs[r];
        const uint32_t own = first_number(r);
        const uint32_t skipped = number < own ? run.n_rows : min((number - own) * ROWS, run.n_rows);
        first_row = run.first_row + skipped;
        n_rows = min(run.n_rows - skipped, ROWS);
        is_first = number == own;
    }
};

/* A row's place in its tree. */
struct Branch {
    ps_delta_tree tree;
    const int32_t *parents; /* the tree's own */
    int32_t number;
    bool exists; /* whether the operation takes the row */

    template <class Op> PS_INLINE Branch(const Op &op, uint32_t row)
    {
        tree = op.trees[last_at_most(row, op.n_trees,
                                     [&](uint32_t t) { return __ldg(&op.trees[t].first_row); })];
        parents = op.parents + tree.parents;
        number = (int32_t)(tree.first_branch + (row - tree.first_row));
        exists = row - tree.first_row < tree.n_rows;
    }

    /* Whether an ancestor is a row of this operation, whose note is not complete yet. */
    PS_INLINE bool is_new(int32_t ancestor) const
    {
        return (uint32_t)ancestor >= tree.first_branch;
    }

    PS_INLINE size_t row_of(int32_t ancestor) const
    {
        return tree.first_row + (ancestor - tree.first_branch);
    }
};
