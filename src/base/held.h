/* Keeps files open for reading, and detects whether their contents change. Renaming, deleting,
 * replacing or linking one, or changing its mode or owner, changes nothing that is read through its
 * descriptor, and is allowed. One thread checks them at a time. */
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct ps_held ps_held;

ps_status ps_held_create(ps_held **out, ps_error *err);
void ps_held_destroy(ps_held *held);

/* Keeps copies of `fd` and `path`. Add a file before reading from it. */
ps_status ps_held_add(ps_held *held, int fd, const char *path, ps_error *err);

/* Of the file that was added nth, from 0. It lasts as long as `held`. */
int ps_held_fd(const ps_held *held, size_t nth);

/* Success vouches for all that was read before the call. After a failure, which names the file,
 * every later call fails too. NULL holds no files. */
ps_status ps_held_check(ps_held *held, ps_error *err);
