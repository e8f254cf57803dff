/* Log-probabilities. A block takes one row, and reads it twice: for its peak, and then to sum
 * against that.
 *
 * Thread t reads the logits t, t + blockDim.x and so on, which are its column, and notes the best.
 * The first warp then draws the top from the columns' best, looking again only at the column that
 * it has drawn from. So the top takes at most n_top draws, however the logits are ordered. */
#include <math.h>

#include "kernels/cuda/common.cuh"

namespace
{

static_assert(PS_MAX_TOP <= WARP, "a lane holds each of the top");

constexpr uint32_t BATCH = 8; /* loads that a thread has in flight */

struct Candidate {
    float logit;
    uint32_t index; /* in the stretch */
};

/* It ranks after every logit but NaN and -infinity, which it keeps out. */
PS_INLINE Candidate nobody()
{
    return {-INFINITY, 0};
}

PS_INLINE bool ranks_before(Candidate a, Candidate b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.index < b.index);
}

PS_INLINE Candidate better(Candidate best, Candidate other)
{
    return ranks_before(other, best) ? other : best;
}

PS_INLINE Candidate warp_best(Candidate best)
{
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2)
        best = better(best, {__shfl_xor_sync(ALL_LANES, best.logit, step),
                             __shfl_xor_sync(ALL_LANES, best.index, step)});
    return best;
}

/* Rows are aligned to 4 bytes only, and the order of sums may not depend on that: no wide loads. */
PS_INLINE void load_batch(float (&batch)[BATCH], const float *logits, uint32_t n, uint32_t first,
                          uint32_t step)
{
#pragma unroll
    for (uint32_t i = 0; i < BATCH; i++)
        batch[i] = first + i * step < n ? __ldg(logits + (first + i * step)) : -INFINITY;
}

/* The best of the logits first, first + step and so on that `admits` accepts. */
template <class Test>
PS_INLINE Candidate find_best(const float *logits, uint32_t n, uint32_t first, uint32_t step,
                              Test admits)
{
    Candidate best = nobody();
#pragma unroll 1
    for (; first < n; first += BATCH * step) {
        float batch[BATCH];
        load_batch(batch, logits, n, first, step);
#pragma unroll
        for (uint32_t i = 0; i < BATCH; i++) {
            const Candidate next = {batch[i], first + i * step};
            if (next.logit > best.logit && admits(next))
                best = next;
        }
    }
    return best;
}

/* Over this thread's column, in pairs and then with Kahan's compensation. */
PS_INLINE float sum_weights(const float *logits, uint32_t n, float peak)
{
    float sum = 0;
    float excess = 0;
#pragma unroll 1
    for (uint32_t first = threadIdx.x; first < n; first += BATCH * blockDim.x) {
        float w[BATCH];
        load_batch(w, logits, n, first, blockDim.x);
#pragma unroll
        for (uint32_t i = 0; i < BATCH; i++)
            w[i] = expf(w[i] - peak);
        const float term =
            (((w[0] + w[1]) + (w[2] + w[3])) + ((w[4] + w[5]) + (w[6] + w[7]))) - excess;
        const float next = sum + term;
        excess = (next - sum) - term;
        sum = next;
    }
    return sum;
}

/* total e^shift + sum. A peak that creeps up through many stretches would compound expf's error. */
PS_INLINE float carry_on(float total, float shift, float sum)
{
    return shift > -0.5F ? total + fmaf(total, expm1f(shift), sum) : fmaf(total, expf(shift), sum);
}

/* For the first warp. Lane i holds entry i of the top, and alone uses columns i, i + WARP... */
PS_INLINE void draw_top(ps_logprobs &summary, const ps_logprobs_op &op, const float *logits,
                        Candidate *columns)
{
    const uint32_t lane = threadIdx.x;
    const bool has_entry = op.first_token > 0 && lane < op.n_top;
    int32_t token = has_entry ? summary.top[lane].token : -1;
    float logit = has_entry ? summary.top[lane].logit : -INFINITY;

#pragma unroll 1
    for (uint32_t draw = 0; draw < op.n_top; draw++) {
        Candidate drawn = nobody();
#pragma unroll 4
        for (uint32_t column = lane; column < blockDim.x; column += WARP)
            drawn = better(drawn, columns[column]);
        drawn = warp_best(drawn);

        /* Its equals in the top all have lower tokens. */
        const uint32_t place = __popc(__ballot_sync(ALL_LANES, logit >= drawn.logit));
        if (place >= op.n_top)
            break;
        const int32_t token_above = __shfl_up_sync(ALL_LANES, token, 1);
        const float logit_above = __shfl_up_sync(ALL_LANES, logit, 1);
        if (lane >= place && lane < op.n_top) {
            token = lane == place ? (int32_t)(op.first_token + drawn.index) : token_above;
            logit = lane == place ? drawn.logit : logit_above;
        }

        const uint32_t column = drawn.index % blockDim.x;
        const Candidate successor =
            warp_best(find_best(logits, op.n_tokens, column + lane * blockDim.x, WARP * blockDim.x,
                                [&](Candidate other) { return ranks_before(drawn, other); }));
        if (lane == column % WARP)
            columns[column] = successor;
    }

    const uint32_t n_top = __popc(__ballot_sync(ALL_LANES, token >= 0));
    if (lane == 0)
        summary.n_top = n_top;
    if (lane < PS_MAX_TOP) {
        summary.top[lane].token = token;
        summary.top[lane].logit = logit;
    }
}

__global__ void __launch_bounds__(MAX_ROW_THREADS) score_rows(ps_logprobs_op op)
{
    __shared__ Candidate columns[MAX_ROW_THREADS];
    const float *logits = op.logits + (size_t)blockIdx.x * op.n_tokens;
    ps_logprobs &summary = op.logprobs[blockIdx.x];
    const bool is_fresh = op.first_token == 0;
    const float old_peak = is_fresh ? -INFINITY : summary.peak;

    const Candidate best =
        find_best(logits, op.n_tokens, threadIdx.x, blockDim.x, [](Candidate) { return true; });
    columns[threadIdx.x] = best;
    __syncthreads(); /* also, every thread has read the old peak */
    const float peak = fmaxf(old_peak, block_reduce<Max>(best.logit));
    const float offset = peak == -INFINITY ? 0 : peak; /* -infinity less itself would be NaN */
    const float sum = block_reduce<Sum>(sum_weights(logits, op.n_tokens, offset));

    if (threadIdx.x == 0) {
        summary.peak = peak;
        summary.total = is_fresh ? sum : carry_on(summary.total, old_peak - offset, sum);
        /* An earlier target wraps round. */
        const uint32_t target = __ldg(op.targets + blockIdx.x) - op.first_token;
        if (target < op.n_tokens)
            summary.target = __ldg(logits + target);
        else if (is_fresh)
            summary.target = NAN;
    }
    if (threadIdx.x < WARP)
        draw_top(summary, op, logits, columns);
}

} // namespace

cudaError_t ps_cuda_launch_logprobs(cudaStream_t stream, const ps_logprobs_op *op)
{
    return launch(stream, score_rows, op->n_rows, row_threads(op->n_tokens), *op);
}
