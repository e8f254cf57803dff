#include "kernels/ref/ref.h"

void ps_ref_cap(const ps_cap_op *op)
{
    (void)op; /* TODO */
}
