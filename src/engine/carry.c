#include "engine/carry.h"

#include <string.h>

static ps_status copy(const ps_carrier *carrier, ps_tier to, void *pinned, void *device,
                      size_t bytes, ps_error *err)
{
    return to == PS_VRAM
               ? carrier->api->copy(carrier->queue, PS_UPLOAD_URGENT, device, pinned, bytes, err)
               : carrier->api->copy(carrier->queue, PS_DOWNLOAD, pinned, device, bytes, err);
}

ps_status ps_carry(const ps_carrier *carrier, ps_tier to, void *host, void *device, size_t bytes,
                   ps_error *err)
{
    if (!carrier->bounce && bytes)
        return copy(carrier, to, host, device, bytes, err);
    for (size_t at = 0; at < bytes; at += carrier->bounce_bytes) {
        const size_t piece = PS_MIN(carrier->bounce_bytes, bytes - at);
        if (to == PS_VRAM)
            memcpy(carrier->bounce, (uint8_t *)host + at, piece);
        PS_TRY(copy(carrier, to, carrier->bounce, (uint8_t *)device + at, piece, err));
        PS_TRY(ps_carry_wait(carrier, err));
        if (to == PS_RAM)
            memcpy((uint8_t *)host + at, carrier->bounce, piece);
    }
    return PS_OK;
}

ps_status ps_carry_wait(const ps_carrier *carrier, ps_error *err)
{
    PS_TRY(carrier->api->record(carrier->queue, carrier->awaited, err));
    return carrier->api->event_sync(carrier->awaited, err);
}
