/* The first stage of streaming: fills a ring in RAM, from the disk or from memory that could not be
 * pinned.
 *
 * A transfer that ends in RAM takes one slot. One on its way to a GPU takes a slot for each chunk
 * of its image, a chunk being the size of the ring's slots. */
#pragma once

#include "base/monitor.h"
#include "base/trace.h"
#include "prefetch/files.h"
#include "prefetch/stream/stage_thread.h"

typedef struct ps_disk_stage ps_disk_stage;

ps_status ps_disk_stage_create(ps_disk_stage **out, const ps_stage_config *config, ps_file *files,
                               ps_trace *trace, const ps_monitor *monitor, ps_error *err);
void ps_disk_stage_destroy(ps_disk_stage *stage);

ps_stage_thread *ps_disk_stage_thread(ps_disk_stage *stage);
