#include "base/path_list.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static ps_paths all_paths(void)
{
    ps_paths all;
    for (ps_path path = 0; path < PS_PATHS; path++)
        all.steps[path] = ps_path_info_of(path)->steps;
    return all;
}

/* PS_PATHS if no path has that name. */
static ps_path find_path(const char *name, size_t length)
{
    for (ps_path path = 0; path < PS_PATHS; path++) {
        const char *known = ps_path_info_of(path)->name;
        if (strlen(known) == length && memcmp(known, name, length) == 0)
            return path;
    }
    return PS_PATHS;
}

ps_status ps_path_list_parse(ps_paths *paths, const char *text, const char *origin, ps_error *err)
{
    const ps_paths all = all_paths();
    const bool is_all = strcmp(text, "all") == 0;
    *paths = is_all ? all : (ps_paths){0};
    if (is_all || strcmp(text, "none") == 0)
        return PS_OK;
    for (const char *item = text; *item; item += *item == ',') {
        char *end = (char *)item + strcspn(item, ",=");
        const ps_path path = find_path(item, (size_t)(end - item));
        const unsigned long steps = *end == '=' ? strtoul(end + 1, &end, 16) : UINT16_MAX;
        if (path == PS_PATHS || (*end && *end != ','))
            return ps_fail(
                err, PS_USAGE,
                "%s has '%.*s', which is no fast path; it takes all, none, or some of %s", origin,
                (int)strcspn(item, ","), item, ps_path_list_format(&all).text);
        paths->steps[path] |= all.steps[path] & steps;
        item = end;
    }
    return PS_OK;
}

ps_path_list ps_path_list_format(const ps_paths *paths)
{
    ps_path_list list = {"none"};
    size_t at = 0;
    for (ps_path path = 0; path < PS_PATHS; path++) {
        const ps_path_info *info = ps_path_info_of(path);
        if (!paths->steps[path])
            continue;
        at += snprintf(list.text + at, sizeof list.text - at, "%s%s", at ? "," : "", info->name);
        if (paths->steps[path] != info->steps)
            at += snprintf(list.text + at, sizeof list.text - at, "=%x", paths->steps[path]);
    }
    return list;
}
