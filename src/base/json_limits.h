/* Limits on JSON that is built whole. jansson takes over 200 bytes for "{}" and about 100 for an
 * empty string, so a limit on the text's length alone would let 16 MiB take gigabytes. */
#pragma once

#include <stddef.h>

typedef enum { PS_JSON_CONTAINERS, PS_JSON_STRINGS, PS_JSON_NUMBERS, PS_JSON_KINDS } ps_json_kind;

/* Starts zeroed. */
typedef struct {
    size_t n[PS_JSON_KINDS];
    size_t string_bytes, n_commas;
} ps_json_counts;

/* NULL, or what the text does beyond a limit, such as "nests deeper than the limit of 64". It need
 * not be valid JSON. Adds its values to *counts, which texts may share. */
const char *ps_json_excess(const char *text, size_t length, ps_json_counts *counts);

/* About the most that jansson takes for those values. */
size_t ps_json_tree_bytes(const ps_json_counts *counts);
