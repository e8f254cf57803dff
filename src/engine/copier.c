#include "engine/copier.h"

#include <string.h>

static ps_status copy(const ps_copier *copier, ps_tier to, void *pinned, void *device, size_t bytes,
                      ps_error *err)
{
    return to == PS_VRAM
               ? copier->api->copy(copier->queue, PS_UPLOAD_URGENT, device, pinned, bytes, err)
               : copier->api->copy(copier->queue, PS_DOWNLOAD, pinned, device, bytes, err);
}

ps_status ps_copier_copy(const ps_copier *copier, ps_tier to, void *host, void *device,
                         size_t bytes, ps_error *err)
{
    if (!copier->bounce && bytes)
        return copy(copier, to, host, device, bytes, err);
    for (size_t at = 0; at < bytes; at += copier->bounce_bytes) {
        const size_t piece = PS_MIN(copier->bounce_bytes, bytes - at);
        if (to == PS_VRAM)
            memcpy(copier->bounce, (uint8_t *)host + at, piece);
        PS_TRY(copy(copier, to, copier->bounce, (uint8_t *)device + at, piece, err));
        PS_TRY(ps_copier_wait(copier, err));
        if (to == PS_RAM)
            memcpy((uint8_t *)host + at, copier->bounce, piece);
    }
    return PS_OK;
}

ps_status ps_copier_wait(const ps_copier *copier, ps_error *err)
{
    PS_TRY(copier->api->record(copier->queue, copier->awaited, err));
    return copier->api->event_sync(copier->awaited, err);
}
