/* Lets a thread bound the memory that work on a client's input takes. Code whose memory depends on
 * such input asks before it allocates. In a thread with no meter the answer is always yes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    bool (*take)(void *context, size_t bytes);
    void (*give)(void *context, size_t bytes);
    void *context;
} ps_meter;

/* For the calling thread. A zeroed one removes it. */
void ps_meter_set(ps_meter meter);

/* False if the memory may not be had. Then fail as if the allocation had. */
bool ps_meter_take(size_t bytes);
/* Whatever is not given back counts until the meter is removed. */
void ps_meter_give(size_t bytes);
