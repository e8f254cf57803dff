#include "prefetch/cache/milestones.h"

ps_status ps_milestones_open(ps_milestones *m, ps_device *device, ps_queue *queue, ps_error *err)
{
    m->api = device->api;
    m->queue = queue;
    for (size_t i = 0; i < PS_MILESTONE_EVENTS; i++)
        PS_TRY(m->api->event_create(device, &m->events[i], false, err));
    return PS_OK;
}

void ps_milestones_close(ps_milestones *m)
{
    for (size_t i = 0; m->api && i < PS_MILESTONE_EVENTS; i++)
        m->api->event_destroy(m->events[i]);
}

ps_status ps_milestones_mark(ps_milestones *m, ps_error *err)
{
    return m->api->record(m->queue, m->events[++m->latest % PS_MILESTONE_EVENTS], err);
}

/* The point itself, or the oldest that still has its event. */
static uint64_t stand_in(const ps_milestones *m, uint64_t point)
{
    return m->latest - point < PS_MILESTONE_EVENTS ? point : m->latest - PS_MILESTONE_EVENTS + 1;
}

ps_status ps_milestones_await(ps_milestones *m, ps_queue *other, uint64_t point, ps_error *err)
{
    if (point <= m->awaited || point <= m->passed)
        return PS_OK;
    m->awaited = stand_in(m, point);
    return m->api->wait(other, m->events[m->awaited % PS_MILESTONE_EVENTS], err);
}

ps_status ps_milestones_sync(ps_milestones *m, uint64_t point, ps_error *err)
{
    if (point <= m->passed)
        return PS_OK;
    m->passed = stand_in(m, point);
    return m->api->event_sync(m->events[m->passed % PS_MILESTONE_EVENTS], err);
}
