#include "tools/hub/stream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "tools/hub/api.h"

/* The first range holds a list of 2,000 tensors, and five hold the largest vocabularies. The last
 * bounds what is fetched beyond a header. */
enum { GROWTH = 4, MOST_KIB = 4096 };

typedef struct {
    const ps_hub_source *source;
    const ps_hub_file *file;
    uint64_t position;
    uint64_t first, end; /* of what `bytes` holds */
    ps_status status;
    ps_error err;
    char bytes[];
} window;

static ps_status take(void *context, uint64_t offset, const char *bytes, size_t n_bytes,
                      ps_error *err)
{
    (void)err;
    window *w = context;
    memcpy(w->bytes + (offset - w->first), bytes, n_bytes);
    return PS_OK;
}

static ps_status fetch(window *w)
{
    const uint64_t grown = w->position == w->end ? (w->end - w->first) * GROWTH : 0;
    const uint64_t length =
        PS_MIN(PS_MAX(grown, PS_HUB_FIRST_RANGE_KIB * PS_KIB), MOST_KIB * PS_KIB);
    w->first = w->position;
    w->end = PS_MIN(w->first + length, w->file->size);

    char target[PS_HTTP_MAX_TARGET];
    ps_hub_api_target(target, w->source->repo, w->source->listing, w->file);
    const ps_http_request request = {target, w->file->path, w->file->size, w->first, w->end, take,
                                     w};
    return ps_http_get(w->source->http, &request, &w->err);
}

static ssize_t on_read(void *context, char *out, size_t n_bytes)
{
    window *w = context;
    if (w->position >= w->file->size)
        return 0;
    if (w->status == PS_OK && (w->position < w->first || w->position >= w->end))
        w->status = fetch(w);
    if (w->status != PS_OK) {
        errno = EIO;
        return -1;
    }
    n_bytes = PS_MIN(n_bytes, w->end - w->position);
    memcpy(out, w->bytes + (w->position - w->first), n_bytes);
    w->position += n_bytes;
    return (ssize_t)n_bytes;
}

static int on_seek(void *context, off64_t *offset, int whence)
{
    window *w = context;
    const uint64_t origin = whence == SEEK_SET   ? 0
                            : whence == SEEK_CUR ? w->position
                                                 : w->file->size;
    w->position = origin + (uint64_t)*offset;
    *offset = (off64_t)w->position;
    return 0;
}

ps_status ps_hub_stream(const ps_hub_source *source, const ps_hub_file *file,
                        ps_hub_stream_fn *read, void *context, ps_error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", source->repo, file->path);
    /* A blob serves too: a later commit that leaves the file alone has no link to it yet. */
    ps_cache_path cached = ps_cache_entry(source->cache, source->listing, file->path);
    if (!ps_cache_holds(cached.text, file) && !source->listing->is_partial)
        cached = ps_cache_blob(source->cache, file, false);
    const bool is_cached = ps_cache_holds(cached.text, file);
    if (!is_cached && !source->http)
        return ps_fail(err, PS_IO, "%.900s is not in the cache", path);

    window *w = calloc(1, sizeof *w + (is_cached ? 0 : MOST_KIB * PS_KIB));
    if (!w)
        return ps_fail_memory(err, "a file's header");
    w->source = source;
    w->file = file;
    FILE *stream =
        is_cached ? fopen(cached.text, "rbe")
                  : fopencookie(w, "rb", (cookie_io_functions_t){.read = on_read, .seek = on_seek});
    ps_status status = stream ? read(context, stream, file->size, path, err)
                              : ps_cache_fail("read", cached.text, err);
    if (w->status != PS_OK && status != PS_OK) {
        status = w->status;
        *err = w->err;
    }
    if (stream)
        fclose(stream);
    free(w);
    return status;
}
