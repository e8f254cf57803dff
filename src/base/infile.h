/* Opens and reads input files, with messages that say what is wrong with a bad one. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    char text[PATH_MAX + NAME_MAX + 2];
} ps_infile_path;

/* A path that does not fit is cut to one that is still too long for any system call. */
ps_infile_path ps_infile_join(const char *folder, const char *name);

/* True also for a broken link, so that it is reported rather than taken for an absent file. */
bool ps_infile_exists(const char *folder, const char *name);

bool ps_infile_ends_with(const char *name, const char *suffix);

/* Refuses what a failed download leaves in a file's place. *fd is -1 after a failure. */
ps_status ps_infile_open(int *fd, uint64_t *bytes, const char *path, ps_error *err);
ps_status ps_infile_read(int fd, const char *path, void *out, size_t bytes, uint64_t offset,
                         ps_error *err);

/* A whole file of at most 64 MiB, with a NUL after it. The caller frees *out. */
ps_status ps_infile_load(char **out, size_t *length, const char *path, ps_error *err);
/* Likewise, less a byte order mark, and with CRLF as LF. */
ps_status ps_infile_load_text(char **out, size_t *length, const char *path, ps_error *err);
