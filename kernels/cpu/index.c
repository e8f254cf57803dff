#include "kernels/cpu/kernels.h"

void ISA(index_store)(const ps_cpu_context *context, const ps_op *any)
{
    (void)context, (void)any; /* TODO */
}

void ISA(index_select)(const ps_cpu_context *context, const ps_op *any)
{
    (void)context, (void)any; /* TODO */
}

size_t ISA(index_workspace_bytes)(const ps_op_limits *limits, uint32_t n_threads)
{
    (void)limits, (void)n_threads;
    return 0; /* TODO */
}
