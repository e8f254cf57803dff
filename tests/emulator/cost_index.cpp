#include "cost.h"

void ps_emu::add_index_store(Work &work, const ps_index_store_op &op)
{
    /* TODO */
}

void ps_emu::add_index_select(Work &work, const ps_index_select_op &op)
{
    /* TODO */
}
