#include "kernels/ref/ref.h"

void ps_ref_convolve(const ps_convolve_op *op)
{
    (void)op; /* TODO */
}
