#include "kernels/ref/ref.h"

void ps_ref_index_store(const ps_index_store_op *op)
{
    (void)op; /* TODO */
}

void ps_ref_index_select(const ps_index_select_op *op)
{
    (void)op; /* TODO */
}
