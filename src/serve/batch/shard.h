/* One machine's part of a job. */
#pragma once

#include <stdint.h>

#include "base/error.h"

enum { PS_MAX_SHARDS = 1000000 };

typedef struct {
    uint32_t index, count;
} ps_shard;

/* "I/N". NULL is the whole job. */
ps_status ps_shard_parse(ps_shard *shard, const char *text, ps_error *err);

/* The shard of the request at `place`, from 0. It does not depend on how many follow, so a job can
 * grow. Outputs rely on it, so a change is a new version of their format. */
uint32_t ps_shard_of(uint64_t place, uint32_t n_shards);
