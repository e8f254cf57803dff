#include "cost.h"

void ps_emu::add_cap(Work &work, const ps_cap_op &op)
{
    /* TODO */
}

void ps_emu::add_streams_write(Work &work, const ps_streams_write_op &op)
{
    /* TODO */
}

void ps_emu::add_streams_read(Work &work, const ps_streams_read_op &op)
{
    /* TODO */
}

void ps_emu::add_streams_match(Work &work, const ps_streams_match_op &op)
{
    /* TODO */
}

void ps_emu::add_convolve(Work &work, const ps_convolve_op &op)
{
    /* TODO */
}
