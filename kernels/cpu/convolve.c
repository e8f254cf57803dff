#include "kernels/cpu/kernels.h"

void ISA(convolve)(const ps_cpu_context *context, const ps_op *any)
{
    (void)context, (void)any; /* TODO */
}
