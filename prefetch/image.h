/* How the bytes of one unit lie in memory: the same in every tier.
 *
 * Direct reads move whole, aligned pages. So each run of bytes (an extent) keeps its place within
 * its file's pages, and the disk can write an image with no copy after it:
 *
 *     file     |..AAAA|AAA...|  ...  |...BBB|BBBBBB|B.....|
 *     image    |..AAAA|AAA...|...BBB|BBBBBB|B.....|
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PS_PAGE_BYTES = 4096 };

typedef struct {
    uint32_t file;
    uint64_t offset; /* in the file */
    size_t bytes;
    size_t at; /* in the image */
} ps_extent;

/* Starts zeroed but for `extents`, which is borrowed, with room for one for each ps_image_add. */
typedef struct {
    ps_extent *extents; /* in file order */
    uint32_t n_extents;
    size_t bytes; /* in the extents */
    size_t span;  /* the memory it takes: whole pages */
} ps_image;

/* Adds bytes that it does not hold yet. Joins neighbours, and may move what it held. */
void ps_image_add(ps_image *image, uint32_t file, uint64_t offset, size_t bytes);

bool ps_image_holds(const ps_image *image, uint32_t file, uint64_t offset);

/* Moves the extent that holds that byte behind the others, until more bytes are added. */
void ps_image_put_last(ps_image *image, uint32_t file, uint64_t offset);

/* Where a byte that was added lies in the image. */
size_t ps_image_locate(const ps_image *image, uint32_t file, uint64_t offset);

/* The part of `extent` in [begin, end) of its image. False if there is none. */
bool ps_extent_clip(const ps_extent *extent, size_t begin, size_t end, ps_extent *part);
