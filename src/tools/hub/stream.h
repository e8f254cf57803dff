/* A repository's file as a stream, for reading its header: from the cache if all of it is there,
 * and otherwise by ranges that grow. It stores nothing. */
#pragma once

#include <stdio.h>

#include "tools/hub/download.h"

enum { PS_HUB_FIRST_RANGE_KIB = 128 };

/* Reads what it needs of `stream`, which can seek. `path` is OWNER/REPO/FILE, for messages. */
typedef ps_status ps_hub_stream_fn(void *context, FILE *stream, uint64_t file_bytes,
                                   const char *path, ps_error *err);

/* A failure to fetch takes the place of whatever `read` made of the short stream. */
ps_status ps_hub_stream(const ps_hub_source *source, const ps_hub_file *file,
                        ps_hub_stream_fn *read, void *context, ps_error *err);
