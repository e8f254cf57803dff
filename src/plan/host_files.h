/* Reads the kernel's text files. It allocates nothing, or a lack of memory would pass for a lack of
 * limits. A file that cannot be read counts as empty. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* May change `line`. Returns false to read no further. */
typedef bool ps_host_line_fn(void *context, char *line);

/* Leaves out lines of over 8 KiB. `name` may be NULL. */
void ps_host_file_lines(const char *folder, const char *name, ps_host_line_fn *visit,
                        void *context);

/* Up to two numbers after `key`, on the first line that starts with it. Returns how many: none for
 * "max", "unlimited" or -1, which mean no limit. */
int ps_host_file_numbers(uint64_t numbers[2], const char *folder, const char *name,
                         const char *key);

/* The first of those, or 0. */
uint64_t ps_host_file_number(const char *folder, const char *name, const char *key);
