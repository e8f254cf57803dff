/* SiLU and GELU, with or without a gate. */
#include "kernels/cuda/common.cuh"

namespace
{

constexpr uint32_t ACTIVATE_THREADS = 128;

/* Both are x times a sigmoid, since (1 + tanh u) / 2 is the sigmoid of 2u. */
PS_INLINE float activated(float x, ps_activation function)
{
    constexpr float twice_root_2_over_pi = 1.5957691216F;
    const float u = function == PS_GELU ? twice_root_2_over_pi * x * fmaf(0.044715F * x, x, 1) : x;
    return x / (1 + expf(-u));
}

/* Four values for each thread: every width is a multiple of that. */
__global__ void __launch_bounds__(ACTIVATE_THREADS) activate(ps_activate_op op)
{
    const size_t i = grid_thread();
    if (i >= op.n / 4)
        return;
    const float4 x = ((const float4 *)op.x)[i];
    const float4 up = op.up ? ((const float4 *)op.up)[i] : make_float4(1, 1, 1, 1);
    ((float4 *)op.x)[i] =
        make_float4(activated(x.x, op.function) * up.x, activated(x.y, op.function) * up.y,
                    activated(x.z, op.function) * up.z, activated(x.w, op.function) * up.w);
}

} // namespace

cudaError_t ps_cuda_launch_activate(cudaStream_t stream, const ps_activate_op *op)
{
    return launch(stream, activate, blocks_for(op->n / 4, ACTIVATE_THREADS), ACTIVATE_THREADS, *op);
}
