/* A model's open files, and what a failed read of one means. Safe to share between threads. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    const char *path; /* borrowed */
    int buffered_fd;
    int direct_fd;
    bool is_borrowed;      /* buffered_fd is someone else's to close */
    atomic_bool is_direct; /* until the file system refuses, at open or at a read */
} ps_file;

/* Sets every field, also on failure. */
ps_status ps_file_open(ps_file *file, const char *path, ps_error *err);
/* Reads the file that is open as `fd`, whatever `path` leads to by now. Borrows `fd`. */
void ps_file_borrow(ps_file *file, int fd, const char *path);
void ps_file_close(ps_file *file);

/* Says that a small read is coming, so that many of them can be under way at once. */
void ps_file_expect(const ps_file *file, uint64_t offset, size_t bytes);

/* Where reads are buffered, drops these bytes from the page cache. */
void ps_file_forget(const ps_file *file, uint64_t offset, size_t bytes);

/* A small read through the page cache, of all the bytes or none. */
ps_status ps_file_read(const ps_file *file, void *to, uint64_t offset, size_t bytes, ps_error *err);

/* Describes a read at `offset` that failed with `error`, or that met the file's end (0). */
ps_status ps_file_fail_read(const ps_file *file, uint64_t offset, int error, ps_error *err);
