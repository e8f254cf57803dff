/* TODO. Plain C without CUDA's headers, since the forecast includes it too. */
#pragma once

#include "base/op.h"

static inline size_t ps_cuda_head_matmul_workspace_bytes(const ps_op_limits *limits)
{
    (void)limits;
    return 0;
}
