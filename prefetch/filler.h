/* The first hop: fills a ring in RAM, from the disk or from memory that could not be pinned.
 *
 * A request that ends in RAM takes one slot. One on its way to a GPU takes a slot for each chunk
 * of its image, a chunk being the size of the ring's slots. */
#pragma once

#include "base/monitor.h"
#include "base/trace.h"
#include "prefetch/files.h"
#include "prefetch/hop.h"

typedef struct ps_filler ps_filler;

ps_status ps_filler_create(ps_filler **out, const ps_hop_config *config, ps_file *files,
                           ps_trace *trace, const ps_monitor *monitor, ps_error *err);
void ps_filler_destroy(ps_filler *filler);

ps_hop *ps_filler_hop(ps_filler *filler);
