/* The instructions of int8 tensor cores. Lane 4g + t of a warp holds, in each register:
 *
 *     a[i]   four values of row g + 8 (i % 2), from 4t + 16 (i / 2)
 *     b[i]   four values of column g, from 4t + 16 i
 *     d[i]   the sum of row g + 8 (i / 2) and column 2t + i % 2
 *
 * The sums start from c, which is laid out as d. The emulator has its own of these. */
#pragma once

#include "kernels/cuda/arch.cuh"
#include "kernels/cuda/common.cuh"

#ifdef __CUDACC__
PS_INLINE void mma_m8n8k16(int *d, uint32_t a, uint32_t b, int c0, int c1)
{
#if __CUDA_ARCH__ >= 750
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%4, %5};"
                 : "=r"(d[0]), "=r"(d[1])
                 : "r"(a), "r"(b), "r"(c0), "r"(c1));
#else
    __trap();
#endif
}

PS_INLINE void mma_m16n8k16(int *d, uint32_t a0, uint32_t a1, uint32_t b, int4 c)
{
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%7, %8, %9, %10};"
        : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3])
        : "r"(a0), "r"(a1), "r"(b), "r"(c.x), "r"(c.y), "r"(c.z), "r"(c.w));
#else
    __trap();
#endif
}

PS_INLINE void mma_m16n8k32(int *d, uint4 a, uint2 b, int4 c)
{
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%10, %11, %12, %13};"
        : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "r"(c.x), "r"(c.y), "r"(c.z),
          "r"(c.w));
#else
    __trap();
#endif
}

/* Each lane names 16 bytes of shared memory. Word i of the result is word t of those that lane
 * 8i + g named. */
PS_INLINE uint4 load_matrices(const uint4 *row)
{
    uint4 words = {};
#if __CUDA_ARCH__ >= 750
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"((uint32_t)__cvta_generic_to_shared(row))
                 : "memory");
#else
    __trap();
#endif
    return words;
}
#endif
