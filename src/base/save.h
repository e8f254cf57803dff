/* Saving small files. These give false with errno set, since each caller has its own advice. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

/* Creates each folder in `path` that ends at a slash. */
bool ps_save_folders(const char *path);

/* The descriptor that an output's name stands for, as "-", /dev/stderr and /dev/fd/3 do; or -1. */
int ps_save_descriptor(const char *path);

/* For writing in place. A file is emptied, but a descriptor goes on from where it is: opening it
 * anew would empty what the shell redirected it to. NULL on failure. */
FILE *ps_save_open(const char *path);

bool ps_path_is_folder(const char *path);
/* Whether `path` leads to that file, and to the one that is open as `fd`. */
bool ps_path_leads_to(const char *path, const struct stat *file);
bool ps_path_leads_to_fd(const char *path, int fd);

/* Gives a draft the mode and owner of the file that it will replace, as far as that is allowed. */
void ps_save_inherit(int fd, const struct stat *old);

/* Readers see the old contents or the new, never a part: a hidden draft is written, and renamed
 * onto the file or what it links to. The draft lies in `draft_folder`, or if that is NULL beside
 * the file. Written in place instead are a descriptor, a pipe, a file with hard links, and a link
 * to no file yet. */
bool ps_save_file(const char *path, const char *draft_folder, const void *bytes, size_t length);
