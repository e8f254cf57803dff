/* What nvcc gives a .cu file, for a host compiler. Include it first. */
#pragma once

/* The tag lets shared_memory.ld find these variables. A section attribute would not do: GCC
 * ignores it in templates, and AddressSanitizer gives no red zones to variables that have one. */
#define __shared__ static __attribute__((abi_tag("cuda_shared")))
#define __launch_bounds__(...)

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "block.h"
#include "integer_mma.h"
#include "intrinsics.h"
#include "launch.h"

#define cudaLaunchKernelEx ps_emu::launch
