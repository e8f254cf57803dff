#include "base/json_limits.h"

#include <stdbool.h>

_Static_assert(PS_JSON_MAX_NESTING == 64 && PS_JSON_MAX_CONTAINERS == 524288,
               "the messages spell them out");

const char *ps_json_excess(const char *text, size_t length, size_t *n_containers)
{
    ptrdiff_t depth = 0;
    bool is_quoted = false;
    for (size_t i = 0; i < length; i++) {
        const char c = text[i];
        i += is_quoted && c == '\\';
        is_quoted ^= c == '"';
        depth -= !is_quoted && (c == ']' || c == '}');
        if (is_quoted || (c != '[' && c != '{'))
            continue;
        if (++depth > PS_JSON_MAX_NESTING)
            return "nests deeper than the limit of 64";
        if (++*n_containers > PS_JSON_MAX_CONTAINERS)
            return "has more lists and objects than the limit of 524288";
    }
    return NULL;
}
