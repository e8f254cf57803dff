/* What differs between cards. meson.build compiles one PTX for each of these families, by the
 * compute capability at which it starts:
 *
 *     6.0  the P100
 *     6.1  adds dp4a
 *     7.0  adds tensor cores and grid constants
 *     7.5  halves the registers of a tensor-core tile, and adds int8 to them
 *     8.0  has larger int8 tiles, which only the fused matmul tells apart */
#pragma once

/* The emulator has its own PS_CODE_ARCH, which is a variable. */
#if defined(__CUDA_ARCH__)
#define PS_CODE_ARCH (__CUDA_ARCH__ / 10)
#elif defined(__CUDACC__)
#define PS_CODE_ARCH 0 /* nvcc's pass for the host */
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define PS_HAS_WMMA 0
#define PS_GRID_CONSTANT
#else
#define PS_HAS_WMMA 1
#define PS_GRID_CONSTANT __grid_constant__
#endif
