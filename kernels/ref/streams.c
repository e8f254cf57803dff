#include "kernels/ref/ref.h"

void ps_ref_streams_write(const ps_streams_write_op *op)
{
    (void)op; /* TODO */
}

void ps_ref_streams_read(const ps_streams_read_op *op)
{
    (void)op; /* TODO */
}

void ps_ref_streams_match(const ps_streams_match_op *op)
{
    (void)op; /* TODO */
}
