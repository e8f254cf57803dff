#include "base/store.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/save.h"
#include "base/size.h"

/* The first variable that is set decides. */
static const struct {
    const char *variable, *rest;
} cache_homes[] = {
    {"PENSTOCK_CACHE", ""},
    {"XDG_CACHE_HOME", "/penstock"},
    {"HOME", "/.cache/penstock"},
};

ps_status ps_store_path(char path[PATH_MAX], const char *name, ps_error *err)
{
    for (size_t i = 0; i < PS_COUNT(cache_homes); i++) {
        const char *home = getenv(cache_homes[i].variable);
        if (!home || !*home)
            continue;
        if (snprintf(path, PATH_MAX, "%s%s/%s", home, cache_homes[i].rest, name) >= PATH_MAX)
            return ps_fail(err, PS_IO,
                           "the cache's path is too long; set PENSTOCK_CACHE to another folder");
        return PS_OK;
    }
    return ps_fail(err, PS_USAGE, "HOME is not set: set PENSTOCK_CACHE to a folder for the cache");
}

ps_status ps_store_prepare(const char *path, ps_error *err)
{
    if (ps_save_folders(path))
        return PS_OK;
    return ps_fail(err, PS_IO,
                   "cannot create the folder of %s: %s; set PENSTOCK_CACHE to another folder", path,
                   strerror(errno));
}
