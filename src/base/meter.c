#include "base/meter.h"

static _Thread_local ps_meter current;

void ps_meter_set(ps_meter meter)
{
    current = meter;
}

bool ps_meter_take(size_t bytes)
{
    return !current.take || current.take(current.context, bytes);
}

void ps_meter_give(size_t bytes)
{
    if (current.give)
        current.give(current.context, bytes);
}
