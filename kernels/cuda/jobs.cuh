/* How the blocks of a matmul's grid find their job, and their rows of it. */
#pragma once

#include "kernels/cuda/arch.cuh"
#include "kernels/cuda/common.cuh"

static_assert(sizeof(ps_cuda_jobs) <= 4000, "a kernel's parameters must fit");

PS_INLINE const ps_cuda_job &find_job(const ps_cuda_jobs &op)
{
    uint32_t job = 0;
#pragma unroll 1
    for (uint32_t n = op.n_jobs; n > 1; n -= n / 2)
        if (op.jobs[job + n / 2].first_block <= blockIdx.x)
            job += n / 2;
    return op.jobs[job];
}

/* The job's first row of the input, for this block's head. */
PS_INLINE uint32_t first_row_of(const ps_cuda_jobs &op, const ps_cuda_job &job)
{
    return job.first_row + blockIdx.z * op.heads.coded_rows;
}

/* Where the results of a row of the input go. The row may be the one before the job's first. */
PS_INLINE float *results_of(const ps_cuda_jobs &op, const ps_cuda_job &job, uint32_t row)
{
    return job.matmul.y + blockIdx.z * op.heads.y_values +
           (int64_t)(int)(row - first_row_of(op, job)) * job.matmul.y_stride;
}

PS_INLINE float scale_of(const ps_matmul &matmul, uint32_t matrix)
{
    return matmul.scale ? __ldg(matmul.scale + matrix) : 1;
}

/* Rows of the input that one matrix multiplies. A block takes them from `first` on, and stores the
 * results of those from `least`, which may be the next, to `end`. */
struct Rows {
    uint32_t first, least, end;
    float scale;
    const uint8_t *weights;
    const float *bias;

    PS_INLINE bool is_empty() const
    {
        return max(first, least) >= end;
    }
};

/* Cuts a job's rows into tiles of 2^shift, each of which starts on a multiple of STEP. */
template <uint32_t STEP> struct RowTiles {
    uint32_t shift;

    /* Experts' rows are unknown here. Expert e's tiles are numbered from e plus the whole tiles in
     * all the rows before it, which leaves each enough numbers, and some to spare. */
    __host__ __device__ uint32_t count(const ps_cuda_jobs &op, const ps_cuda_job &job) const
    {
        return job.matrices ? (job.n_rows >> shift) + op.n_experts
                            : ((job.first_row % STEP + job.n_rows - 1) >> shift) + 1;
    }

    /* The whole warp calls. */
    PS_INLINE Rows find(const ps_cuda_jobs &op, const ps_cuda_job &job, uint32_t tile) const
    {
        const uint8_t *weights = (const uint8_t *)job.matmul.weights;
        if (!job.matrices) {
            const uint32_t least = first_row_of(op, job);
            return {least / STEP * STEP + (tile << shift),
                    least,
                    least + job.n_rows,
                    scale_of(job.matmul, 0),
                    weights + blockIdx.z * op.heads.weight_bytes,
                    job.matmul.bias};
        }

        const auto end_of = [&](uint32_t expert) {
            return min(max(__ldg(op.ends + expert), op.first_pick) - op.first_pick, job.n_rows);
        };
        uint32_t expert = 0; /* as many as come wholly before the tile */
#pragma unroll 1
        for (uint32_t first = 0; first < op.n_experts; first += 8 * WARP) {
#pragma unroll
            for (uint32_t i = 0; i < 8; i++) { /* with no branch between the loads */
                const uint32_t e = first + i * WARP + threadIdx.x % WARP, last = op.n_experts - 1;
                expert += ((end_of(min(e, last)) >> shift) + e < tile) & (e < last);
            }
        }
#pragma unroll
        for (int step = WARP / 2; step > 0; step /= 2)
            expert += __shfl_xor_sync(ALL_LANES, expert, step);

        const uint32_t least = expert ? end_of(expert - 1) : 0;
        const ulonglong2 at = __ldg((const ulonglong2 *)job.matrices + expert);
        return {least / STEP * STEP + ((tile - expert - (least >> shift)) << shift),
                least,
                at.x == PS_ABSENT ? 0 : end_of(expert),
                scale_of(job.matmul, expert),
                weights + (at.x == PS_ABSENT ? 0 : at.x),
                at.y == PS_ABSENT ? nullptr : (const float *)(weights + at.y)};
    }
};

template <uint32_t N> constexpr uint32_t LOG2 = 1 + LOG2<N / 2>;
template <> inline constexpr uint32_t LOG2<1> = 0;
