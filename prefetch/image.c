#include "prefetch/image.h"

#include <string.h>

#include "base/size.h"

static bool is_before(const ps_extent *extent, uint32_t file, uint64_t offset)
{
    return extent->file < file ||
           (extent->file == file && extent->offset + extent->bytes <= offset);
}

static uint32_t find_extent(const ps_image *image, uint32_t file, uint64_t offset)
{
    uint32_t i = 0;
    while (i < image->n_extents && is_before(&image->extents[i], file, offset))
        i++;
    return i;
}

/* In file order, but for extent `last`. */
static void lay_out(ps_image *image, uint32_t last)
{
    image->span = 0;
    for (uint32_t i = 0; i < image->n_extents; i++) {
        ps_extent *extent = &image->extents[i + 1 == image->n_extents ? last : i + (i >= last)];
        extent->at = image->span + extent->offset % PS_PAGE_BYTES;
        image->span = ps_round_up(extent->at + extent->bytes, PS_PAGE_BYTES);
    }
}

static void join_and_lay_out(ps_image *image)
{
    uint32_t n_kept = 0;
    for (uint32_t i = 0; i < image->n_extents; i++) {
        const ps_extent next = image->extents[i];
        ps_extent *last = n_kept ? &image->extents[n_kept - 1] : NULL;
        if (last && last->file == next.file && last->offset + last->bytes == next.offset)
            last->bytes += next.bytes;
        else
            image->extents[n_kept++] = next;
    }
    image->n_extents = n_kept;
    lay_out(image, n_kept - 1);
}

void ps_image_add(ps_image *image, uint32_t file, uint64_t offset, size_t bytes)
{
    const uint32_t i = find_extent(image, file, offset);
    ps_extent *place = &image->extents[i];
    memmove(place + 1, place, (image->n_extents++ - i) * sizeof *place);
    *place = (ps_extent){.file = file, .offset = offset, .bytes = bytes};
    image->bytes += bytes;
    join_and_lay_out(image);
}

bool ps_image_holds(const ps_image *image, uint32_t file, uint64_t offset)
{
    const uint32_t i = find_extent(image, file, offset);
    return i < image->n_extents && image->extents[i].file == file &&
           image->extents[i].offset <= offset;
}

void ps_image_put_last(ps_image *image, uint32_t file, uint64_t offset)
{
    lay_out(image, find_extent(image, file, offset));
}

size_t ps_image_locate(const ps_image *image, uint32_t file, uint64_t offset)
{
    const ps_extent *extent = &image->extents[find_extent(image, file, offset)];
    return extent->at + (offset - extent->offset);
}

bool ps_extent_clip(const ps_extent *extent, size_t begin, size_t end, ps_extent *part)
{
    begin = PS_MAX(begin, extent->at);
    end = PS_MIN(end, extent->at + extent->bytes);
    if (begin >= end)
        return false;
    *part = (ps_extent){extent->file, extent->offset + (begin - extent->at), end - begin, begin};
    return true;
}
