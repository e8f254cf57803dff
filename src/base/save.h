/* Saving small files. These give false with errno set, since each caller has its own advice. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Creates each folder in `path` that ends at a slash. */
bool ps_save_folders(const char *path);

/* Readers see the old contents or the new, never a part: a hidden draft is written, and renamed
 * onto the file or what it links to. The draft lies in `draft_folder`, or if that is NULL beside
 * the file. What cannot be renamed onto, such as a pipe or /dev/stdout, is written in place. */
bool ps_save_file(const char *path, const char *draft_folder, const void *bytes, size_t length);
