/* The socket that a server listens on. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    int socket;
    bool is_local;
    char url[96];
} ps_listener;

/* `host` is an address or a name. Of a name's addresses, it takes the first in IPv4 if there is
 * one. */
ps_status ps_listener_open(ps_listener *listener, const char *host, uint16_t port, ps_error *err);
