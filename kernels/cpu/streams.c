#include "kernels/cpu/kernels.h"

void ISA(streams_write)(const ps_cpu_context *context, const ps_op *any)
{
    (void)context, (void)any; /* TODO */
}

void ISA(streams_read)(const ps_cpu_context *context, const ps_op *any)
{
    (void)context, (void)any; /* TODO */
}

void ISA(streams_match)(const ps_cpu_context *context, const ps_op *any)
{
    (void)context, (void)any; /* TODO */
}
