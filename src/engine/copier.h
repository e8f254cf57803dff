/* Moves activations between the host and a GPU, on the queue that computes with them. */
#pragma once

#include "base/size.h"
#include "prefetch/stream/streamer.h"

typedef struct {
    const ps_device_api *api;
    ps_queue *queue;
    ps_event *awaited;
    /* Where the host's activations could not be pinned: a small pinned buffer, through which they
     * go piece by piece, waiting for each. Otherwise NULL. */
    uint8_t *bounce;
    size_t bounce_bytes;
} ps_copier;

/* A row of logits, so that decoding takes one piece. */
static inline size_t ps_copier_bounce_bytes(uint32_t n_vocab)
{
    return ps_round_up(n_vocab * sizeof(float), PS_PAGE_BYTES);
}

/* An upload's addresses and length are multiples of 16. The host leaves its memory alone until it
 * has waited. */
ps_status ps_copier_copy(const ps_copier *copier, ps_tier to, void *host, void *device,
                         size_t bytes, ps_error *err);

/* For all the queue's work so far. */
ps_status ps_copier_wait(const ps_copier *copier, ps_error *err);
