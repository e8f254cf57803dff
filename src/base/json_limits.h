/* Limits on JSON that is built whole. jansson takes over 200 bytes for "{}", so a limit on the
 * text's length alone would let 16 MiB take gigabytes. */
#pragma once

#include <stddef.h>

enum { PS_JSON_MAX_NESTING = 64, PS_JSON_MAX_CONTAINERS = 1 << 19 };

/* NULL, or what the text does beyond a limit, such as "nests deeper than the limit of 64". It need
 * not be valid JSON. Adds its lists and objects to *n_containers, which texts may share. */
const char *ps_json_excess(const char *text, size_t length, size_t *n_containers);
