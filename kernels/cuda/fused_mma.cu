/* The fused matmul on int8 tensor cores. Rows 2g and 2g + 1 of x are their rows g and g + 8. */
#include "kernels/cuda/fused.cuh"
#include "kernels/cuda/mma.cuh"

namespace
{

struct TensorCores {
    using Rows = uint4;
    using Weights = uint2;
    static constexpr bool IS_TENSOR = true;
    static constexpr int TILES = 2; /* of eight outputs, in each load */

    /* Where a lane's loads begin: in its pair of rows, and in the weights. */
    static PS_INLINE uint32_t lane_quad()
    {
        return threadIdx.x % 4;
    }

    static PS_INLINE uint32_t lane_out()
    {
        return threadIdx.x % WARP / 16 * 8 + threadIdx.x % 8;
    }

    static PS_INLINE uint32_t lane_half()
    {
        return threadIdx.x / 8 % 2;
    }

    static PS_INLINE Rows load_rows(const uint4 *quad)
    {
        return __ldg(quad);
    }

    static PS_INLINE void load_weights(Weights *to, const uint4 *run, uint32_t)
    {
        const uint4 words = load_matrices(run);
        to[0] = make_uint2(words.x, words.y);
        to[1] = make_uint2(words.z, words.w);
    }

    static PS_INLINE void multiply_half(int *dots, Rows x, Weights w, int half, int4 start)
    {
        const uint32_t even = half ? x.z : x.x, odd = half ? x.w : x.y, b = half ? w.y : w.x;
        if (PS_CODE_ARCH >= 80) {
            mma_m16n8k16(dots, even, odd, b, start);
        } else {
            mma_m8n8k16(dots, even, b, start.x, start.y);
            mma_m8n8k16(dots + 2, odd, b, start.z, start.w);
        }
    }

    static PS_INLINE void multiply_group(int *dots, Rows x, Weights w, int4 start)
    {
        if (PS_CODE_ARCH >= 80) {
            mma_m16n8k32(dots, x, w, start);
        } else {
            multiply_half(dots, x, w, 0, start);
            mma_m8n8k16(dots, x.z, w.y, dots[0], dots[1]);
            mma_m8n8k16(dots + 2, x.w, w.y, dots[2], dots[3]);
        }
    }
};

} // namespace

cudaError_t ps_cuda_launch_fused_mma(cudaStream_t stream, const ps_cuda_jobs *op)
{
    return QuantisedTypes::dispatch(op->jobs[0].matmul.type, [&](auto type) {
        using Type = decltype(type);
        return op->tile_outs == PS_CUDA_WIDE_TILE
                   ? launch_fused<Type, TensorCores, 4, 8>(stream, *op)
                   : launch_fused<Type, TensorCores, 2, 4>(stream, *op);
    });
}
