/* Products of bytes: by dp4a, or on the P100, which lacks it, one at a time. */
#pragma once

#include "kernels/cuda/arch.cuh"
#include "kernels/cuda/common.cuh"

#ifdef __CUDACC__ /* the emulator has its own */
/* Adds the product of two signed bytes. Plain C takes four more instructions to pick them out. */
template <int BYTE> PS_INLINE int vmad(int a, int b, int sum)
{
    asm("vmad.s32.s32.s32 %0, %1.b%3, %2.b%3, %0;" : "+r"(sum) : "r"(a), "r"(b), "n"(BYTE));
    return sum;
}
#endif

PS_INLINE int add_four_products(int a, int b, int sum)
{
    return vmad<3>(a, b, vmad<2>(a, b, vmad<1>(a, b, vmad<0>(a, b, sum))));
}

/* Not forced inline, which keeps the emulator to one copy. */
static __device__ int add_without_dp4a(int sum, uint4 a, uint4 b)
{
    sum = add_four_products(a.y, b.y, add_four_products(a.x, b.x, sum));
    return add_four_products(a.w, b.w, add_four_products(a.z, b.z, sum));
}

/* Of sixteen signed bytes. */
PS_INLINE int add_byte_products(int sum, const uint32_t *a, uint4 b)
{
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 610
    if (PS_CODE_ARCH >= 61) {
        sum = __dp4a((int)a[1], (int)b.y, __dp4a((int)a[0], (int)b.x, sum));
        return __dp4a((int)a[3], (int)b.w, __dp4a((int)a[2], (int)b.z, sum));
    }
#endif
    return add_without_dp4a(sum, make_uint4(a[0], a[1], a[2], a[3]), b);
}
