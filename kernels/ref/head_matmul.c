#include "kernels/ref/ref.h"

void ps_ref_head_matmul(const ps_head_matmul_op *op)
{
    (void)op; /* TODO */
}
