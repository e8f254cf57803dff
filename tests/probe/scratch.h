/* A folder for one test: a cmocka fixture whose state is its path. */
#pragma once

#include "tests/support/unit.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>

static int make_scratch(void **state)
{
    static char folder[32];
    snprintf(folder, sizeof folder, "/tmp/probe-XXXXXX");
    *state = mkdtemp(folder);
    return !*state;
}

static int discard(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static int remove_scratch(void **state)
{
    return nftw(*state, discard, 8, FTW_DEPTH | FTW_PHYS);
}

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, make_scratch, remove_scratch)

static void write_text(const char *folder, const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "we");
    require(file && fputs(text, file) >= 0 && fclose(file) == 0, "%s", path);
}
