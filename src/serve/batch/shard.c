#include "serve/batch/shard.h"

#include <stdio.h>
#include <string.h>

enum { ROUNDS = 32, LONGEST_RUN = 256 };

ps_status ps_shard_parse(ps_shard *shard, const char *text, ps_error *err)
{
    *shard = (ps_shard){0, 1};
    if (!text)
        return PS_OK;
    unsigned long long index, count;
    if (text[strspn(text, "0123456789/")] ||
        sscanf(text, "%llu/%llu%c", &index, &count, &(char){0}) != 2 || count < 1 ||
        count > PS_MAX_SHARDS)
        return ps_fail(err, PS_USAGE,
                       "--shard takes I/N, such as 0/4, with N from 1 to %d; not '%s'",
                       PS_MAX_SHARDS, text);
    if (index >= count)
        return ps_fail(err, PS_USAGE, "--shard counts from 0, so %s must be 0/%llu to %llu/%llu",
                       text, count, count - 1, count);
    *shard = (ps_shard){(uint32_t)index, (uint32_t)count};
    return PS_OK;
}

/* Requests are dealt in rounds, a run of neighbours to each shard. Runs start at one request, and
 * double whenever that leaves them at 1/32 of what each shard has had, which bounds the imbalance.
 * Every other round goes backwards, which evens out a file that is sorted by length. */
uint32_t ps_shard_of(uint64_t place, uint32_t n_shards)
{
    uint64_t run = 1;
    while (run < LONGEST_RUN && place / n_shards >= 2 * run * ROUNDS)
        run *= 2;
    const uint64_t turn = place / run;
    const uint32_t slot = (uint32_t)(turn % n_shards);
    return turn / n_shards % 2 ? n_shards - 1 - slot : slot;
}
