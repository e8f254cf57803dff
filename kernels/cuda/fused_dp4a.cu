/* The fused matmul on cards without int8 tensor cores. A lane holds whole groups of its rows and of
 * its outputs. */
#include "kernels/cuda/dot_bytes.cuh"
#include "kernels/cuda/fused.cuh"

namespace
{

struct Dp4a {
    struct Rows {
        uint32_t words[2][2][4]; /* by row and half */
    };
    struct Weights {
        uint4 runs[2][2]; /* by output and half */
    };
    static constexpr bool IS_TENSOR = false;
    static constexpr int TILES = 1;

    static PS_INLINE uint32_t lane_quad()
    {
        return 0;
    }

    static PS_INLINE uint32_t lane_out()
    {
        return threadIdx.x % 4 * 2;
    }

    static PS_INLINE uint32_t lane_half()
    {
        return 0;
    }

    static PS_INLINE Rows load_rows(const uint4 *pair)
    {
        Rows rows;
#pragma unroll
        for (int t = 0; t < 4; t++) {
            const uint4 words = __ldg(pair + t);
            rows.words[0][0][t] = words.x;
            rows.words[1][0][t] = words.y;
            rows.words[0][1][t] = words.z;
            rows.words[1][1][t] = words.w;
        }
        return rows;
    }

    static PS_INLINE void load_weights(Weights *to, const uint4 *run, uint32_t half_step)
    {
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            to->runs[i / 2][i % 2] = run[i / 2 * SPAN_STRIDE + i % 2 * half_step];
    }

    static PS_INLINE void multiply_half(int *dots, const Rows &x, const Weights &w, int half,
                                        int4 start)
    {
#pragma unroll
        for (int i = 0; i < 4; i++)
            dots[i] = add_byte_products(start.x, x.words[i / 2][half], w.runs[i % 2][half]);
    }

    static PS_INLINE void multiply_group(int *dots, const Rows &x, const Weights &w, int4 start)
    {
        multiply_half(dots, x, w, 0, start);
#pragma unroll
        for (int i = 0; i < 4; i++)
            dots[i] = add_byte_products(dots[i], x.words[i / 2][1], w.runs[i % 2][1]);
    }
};

} // namespace

cudaError_t ps_cuda_launch_fused_dp4a(cudaStream_t stream, const ps_cuda_jobs *op)
{
    return QuantisedTypes::dispatch(op->jobs[0].matmul.type, [&](auto type) {
        using Type = decltype(type);
        /* Q2_K has too many scales and sums for the registers of a whole tile. */
        return launch_fused < Type, Dp4a, 2, NEEDS_FIRST_SUMS<Type> ? 2 : 4 > (stream, *op);
    });
}
