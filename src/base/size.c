#include "base/size.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const struct {
    const char *name;
    double bytes;
} suffixes[] = {
    {"", 1},       {"B", 1},        {"K", 0x1p10},   {"KiB", 0x1p10}, {"KB", 1e3},
    {"M", 0x1p20}, {"MiB", 0x1p20}, {"MB", 1e6},     {"G", 0x1p30},   {"GiB", 0x1p30},
    {"GB", 1e9},   {"T", 0x1p40},   {"TiB", 0x1p40}, {"TB", 1e12},
};

bool ps_size_parse(const char *text, uint64_t *bytes)
{
    char *rest;
    const double number = strtod(text, &rest);
    if (rest == text || rest != text + strspn(text, "0123456789."))
        return false;
    rest += strspn(rest, " ");
    for (size_t i = 0; i < PS_COUNT(suffixes); i++) {
        if (strcasecmp(rest, suffixes[i].name) == 0 && number * suffixes[i].bytes < 0x1p62) {
            *bytes = (uint64_t)(number * suffixes[i].bytes);
            return true;
        }
    }
    return false;
}

ps_size_text ps_size_format(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < PS_COUNT(units); unit++)
        value /= 1024;
    const int decimals = unit == 0 || value >= 100 ? 0 : value >= 10 ? 1 : 2;
    ps_size_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", decimals, value, units[unit]);
    return out;
}

ps_size_text ps_size_format_flag(uint64_t bytes)
{
    const bool small = bytes < 32 * PS_MIB; /* where a whole MiB would overstate by over 3% */
    ps_size_text out;
    snprintf(out.text, sizeof out.text, "%" PRIu64 "%c", ps_div_up(bytes, small ? PS_KIB : PS_MIB),
             small ? 'K' : 'M');
    return out;
}
