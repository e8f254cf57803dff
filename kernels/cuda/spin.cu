/* A kernel that only keeps the card busy. */
#include "kernels/cuda/common.cuh"

namespace
{

/* Unlike the count of cycles, this does not depend on the card's clock rate. */
PS_INLINE uint64_t nanoseconds_now()
{
    uint64_t now = 0;
#ifdef __CUDACC__ /* the emulator charges the time, and never runs the kernel */
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
#endif
    return now;
}

__global__ void __launch_bounds__(WARP) spin(uint32_t nanoseconds)
{
    const uint64_t began = nanoseconds_now();
    while (nanoseconds_now() - began < nanoseconds)
        continue;
}

} // namespace

cudaError_t ps_cuda_launch_spin(cudaStream_t stream, uint32_t nanoseconds)
{
    return launch(stream, spin, 1, WARP, nanoseconds);
}
