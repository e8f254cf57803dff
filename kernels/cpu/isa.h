/* What the device needs of the kernels, which are compiled once for each instruction set. */
#pragma once

#include "base/device.h"
#include "kernels/cpu/pool.h"

typedef struct {
    ps_pool *pool;
    uint32_t n_threads;
    void *workspace;
} ps_cpu_context;

typedef void ps_cpu_op_fn(const ps_cpu_context *context, const ps_op *op);

typedef struct {
    const char *name;
    bool has_fma;
    size_t (*workspace_bytes)(const ps_op_limits *limits, uint32_t n_threads);
    ps_cpu_op_fn *run[PS_OP_KINDS];
} ps_cpu_kernels;

extern const ps_cpu_kernels ps_portable_kernels, ps_avx2_kernels, ps_avx512_kernels;

/* As ps_cpu_open, without asking the processor whether it can run them. */
ps_status ps_cpu_open_kernels(ps_device **out, uint32_t n_threads, const ps_cpu_kernels *kernels,
                              ps_error *err);
