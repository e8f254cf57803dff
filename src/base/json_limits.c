#include "base/json_limits.h"

#include <ctype.h>
#include <stdbool.h>

enum { MAX_NESTING = 64 };

#define LIMIT(most, what) most, "has more " what " than the limit of " #most

/* A tensor in a safetensors header has three containers, five strings and a few numbers. Token ids
 * of three digits or more reach 16 MiB before they reach their limit. */
static const struct {
    size_t most;
    const char *excess;
} limits[PS_JSON_KINDS] = {
    [PS_JSON_CONTAINERS] = {LIMIT(524288, "lists and objects")},
    [PS_JSON_STRINGS] = {LIMIT(1048576, "strings and keys")},
    [PS_JSON_NUMBERS] = {LIMIT(4194304, "numbers")},
};

static bool is_in_number(char c)
{
    return isdigit((unsigned char)c) || c == '.' || c == 'e' || c == 'E' || c == '+' || c == '-';
}

const char *ps_json_excess(const char *text, size_t length, ps_json_counts *counts)
{
    ptrdiff_t depth = 0;
    for (size_t i = 0; i < length; i++) {
        ps_json_kind kind;
        if (text[i] == '[' || text[i] == '{') {
            kind = PS_JSON_CONTAINERS;
            if (++depth > MAX_NESTING)
                return "nests deeper than the limit of 64";
        } else if (text[i] == '"') {
            kind = PS_JSON_STRINGS;
            const size_t start = i;
            for (i++; i < length && text[i] != '"'; i++)
                i += text[i] == '\\';
            counts->string_bytes += i - start;
        } else if (isdigit((unsigned char)text[i])) {
            kind = PS_JSON_NUMBERS;
            while (i + 1 < length && is_in_number(text[i + 1]))
                i++;
        } else {
            depth -= text[i] == ']' || text[i] == '}';
            counts->n_commas += text[i] == ',';
            continue;
        }
        if (++counts->n[kind] > limits[kind].most)
            return limits[kind].excess;
    }
    return NULL;
}

/* A list's table is copied when it doubles, so each item may have three pointers at once. A string
 * is held by the lexer too. */
size_t ps_json_tree_bytes(const ps_json_counts *counts)
{
    return 240 * counts->n[PS_JSON_CONTAINERS] + 96 * counts->n[PS_JSON_STRINGS] +
           32 * counts->n[PS_JSON_NUMBERS] + 3 * sizeof(void *) * counts->n_commas +
           3 * counts->string_bytes;
}
