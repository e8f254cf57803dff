/* Finds a model's files, and joins the headers of its shards. */
#include "model/gguf/header.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/pieces.h"
#include "base/size.h"

#define SHARD_SUFFIX "-%05u-of-%05u.gguf"
#define ONE_SOURCE "download all the shards again from one source"

enum { SUFFIX_BYTES = sizeof "-00001-of-00002.gguf" };

/* What a file says of its place among the shards. */
typedef struct {
    uint32_t index, count;
    uint32_t n_tensors; /* of all shards; 0 if not stated */
} split;

static ps_status read_split(const ps_gguf *gguf, split *out, ps_error *err)
{
    *out = (split){0};
    PS_TRY(ps_gguf_get_u32(gguf, "split.count", &out->count, err));
    if (out->count <= 1) {
        out->count = 1;
        return PS_OK;
    }
    PS_TRY(ps_gguf_get_u32(gguf, "split.no", &out->index, err));
    PS_TRY(ps_gguf_get_u32(gguf, "split.tensors.count", &out->n_tensors, err));
    if (out->index >= out->count || out->count > PS_GGUF_MAX_SHARDS)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: it claims to be shard %zu of %u (the limit is %d); " PS_GGUF_DAMAGED,
                       gguf->path, (size_t)out->index + 1, out->count, PS_GGUF_MAX_SHARDS);
    return PS_OK;
}

static bool has_magic_at(int fd, uint64_t offset)
{
    char magic[4];
    return pread(fd, magic, sizeof magic, (off_t)offset) == sizeof magic &&
           memcmp(magic, "GGUF", sizeof magic) == 0;
}

/* Some writers pad the end of a file and some do not. */
static bool is_followed_by_another(const ps_gguf *gguf, int fd)
{
    const ps_gguf_header *header = (const ps_gguf_header *)gguf;
    return has_magic_at(fd, header->end) ||
           has_magic_at(fd, ps_round_up(header->end, header->alignment));
}

static ps_status read_stream(ps_gguf **out, split *place, FILE *stream, const char *path,
                             ps_error *err)
{
    struct stat info;
    if (fstat(fileno(stream), &info) != 0)
        return ps_fail(err, PS_IO, "%s: cannot examine it (%s)", path, strerror(errno));
    if (S_ISDIR(info.st_mode))
        return ps_fail(err, PS_BAD_INPUT, "%s: it is a folder; name a .gguf file in it", path);
    if (!S_ISREG(info.st_mode))
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: it is a pipe or a device, and weights are read in place; save the "
                       "model as a file",
                       path);

    const ps_status status = ps_gguf_parse(out, stream, (uint64_t)info.st_size, path, err);
    if (status == PS_BAD_INPUT && ps_is_named_as_piece(path))
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: it is one piece of a file that was cut up for upload; download every "
                       "piece and join them in order, as in `cat PIECES > model.gguf`",
                       path);
    PS_TRY(status);
    PS_TRY(read_split(*out, place, err));
    if (place->count > 1 && is_followed_by_another(*out, fileno(stream)))
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: it is several shards joined with `cat`, which does not merge them; "
                       "keep the %u shards as they were downloaded, and name any one",
                       path, place->count);
    return PS_OK;
}

static ps_status refuse_open(const char *path, int cause, ps_error *err)
{
    struct stat info;
    if (cause == ENOENT && lstat(path, &info) == 0)
        return ps_fail(err, PS_IO, "%s: it links to a file that is gone; download it again", path);
    if (cause == ENOENT)
        return ps_fail(err, PS_IO,
                       "%s: no such file; check the path, or download a model with `penstock pull`",
                       path);
    return ps_fail(err, PS_IO, "%s: cannot open it (%s); check the path and its permissions", path,
                   strerror(cause));
}

/* Where headers come from: a reader, or else this machine's files, which are then kept open. */
typedef struct {
    const ps_gguf_reader *reader;
    ps_held *held;
} origin;

/* The caller closes *out, also after a failure. */
static ps_status read_file(ps_gguf **out, split *place, const char *path, const origin *from,
                           ps_error *err)
{
    if (from->reader) {
        PS_TRY(from->reader->read(from->reader->context, out, path, err));
        return read_split(*out, place, err);
    }
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return refuse_open(path, errno, err);
    fcntl(fd, F_SETFL, 0); /* or io_uring would not wait for the disk */
    FILE *stream = fdopen(fd, "rb");
    if (!stream) {
        close(fd);
        return ps_fail_memory(err, "reading a GGUF header");
    }
    ps_status status = ps_held_add(from->held, fd, path, err);
    if (status == PS_OK)
        status = read_stream(out, place, stream, path, err);
    fclose(stream);
    return status;
}

/* Shards are found by name beside the one that was given. Links are not followed first, because
 * in a Hugging Face cache only the links have these names. */
typedef struct {
    char *path;   /* of one shard after another */
    char *suffix; /* within path */
    split given;
    origin *from;
} shard_set;

static ps_status read_shard(ps_gguf **out, shard_set *set, uint32_t index, ps_error *err)
{
    const split *given = &set->given;
    snprintf(set->suffix, SUFFIX_BYTES, SHARD_SUFFIX, (uint16_t)(index + 1),
             (uint16_t)given->count);
    if (!set->from->reader && access(set->path, F_OK) != 0 && errno == ENOENT)
        return ps_fail(err, PS_IO,
                       "%s: shard %u of %u is missing; download it into the same folder as the "
                       "others",
                       set->path, index + 1, given->count);
    split place = {0};
    PS_TRY(read_file(out, &place, set->path, set->from, err));
    if (place.index != index || place.count != given->count)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: it holds shard %u of %u, not %u of %u; give the shards their original "
                       "names, or " ONE_SOURCE,
                       set->path, place.index + 1, place.count, index + 1, given->count);
    if (place.n_tensors && given->n_tensors && place.n_tensors != given->n_tensors)
        return ps_fail(
            err, PS_BAD_INPUT,
            "%s: it belongs to a model of %u tensors, and shard %u to one of %u; " ONE_SOURCE,
            set->path, place.n_tensors, given->index + 1, given->n_tensors);
    return PS_OK;
}

static ps_status absorb(ps_gguf_header *header, ps_gguf_shard *shards, const ps_gguf *part,
                        ps_error *err)
{
    const size_t index = header->gguf.n_shards++;
    shards[index].bytes = part->shards[0].bytes;
    PS_TRY(ps_gguf_header_copy(header, &shards[index].path, part->path, err));
    ps_gguf_tensor *added;
    PS_TRY(ps_gguf_header_grow(header, &added, part->n_tensors, err));
    for (size_t i = 0; i < part->n_tensors; i++) {
        added[i] = part->tensors[i];
        added[i].shard = (uint32_t)index;
        PS_TRY(ps_gguf_header_copy(header, &added[i].name, part->tensors[i].name, err));
    }
    return PS_OK;
}

static ps_status join_shards(ps_gguf **gguf, shard_set *set, ps_error *err)
{
    if (set->given.index != 0) {
        ps_gguf_close(*gguf);
        *gguf = NULL;
        if (set->from->held) { /* files are held in the order of the shards */
            ps_held_destroy(set->from->held);
            PS_TRY(ps_held_create(&set->from->held, err));
        }
        PS_TRY(read_shard(gguf, set, 0, err));
    }
    ps_gguf_header *header = (ps_gguf_header *)*gguf;
    void *memory;
    PS_TRY(ps_gguf_header_alloc(header, &memory, set->given.count * sizeof(ps_gguf_shard), 8, err));
    ps_gguf_shard *shards = memory;
    shards[0] = header->gguf.shards[0];
    header->gguf.shards = shards;

    for (uint32_t index = 1; index < set->given.count; index++) {
        ps_gguf *part = NULL;
        ps_status status = read_shard(&part, set, index, err);
        if (status == PS_OK)
            status = absorb(header, shards, part, err);
        ps_gguf_close(part);
        PS_TRY(status);
    }
    if (set->given.n_tensors && header->gguf.n_tensors != set->given.n_tensors)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: its %u shards hold %zu tensors, but the model has %u; " ONE_SOURCE,
                       header->gguf.path, set->given.count, header->gguf.n_tensors,
                       set->given.n_tensors);
    return ps_gguf_header_index_tensors(header, err);
}

static ps_status read_others(ps_gguf **gguf, split given, const char *path, origin *from,
                             ps_error *err)
{
    char suffix[SUFFIX_BYTES];
    snprintf(suffix, sizeof suffix, SHARD_SUFFIX, (uint16_t)(given.index + 1),
             (uint16_t)given.count);
    const size_t length = strlen(path);
    if (length < strlen(suffix) || strcmp(path + length - strlen(suffix), suffix) != 0)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: it is shard %u of %u under another name, so the others cannot be "
                       "found; give it back its name, which ends in %s, beside the other shards",
                       path, given.index + 1, given.count, suffix);

    shard_set set = {.path = strdup(path), .given = given, .from = from};
    if (!set.path)
        return ps_fail_memory(err, "a shard's path");
    set.suffix = set.path + length - strlen(suffix);
    const ps_status status = join_shards(gguf, &set, err);
    free(set.path);
    return status;
}

ps_status ps_gguf_open_with(ps_gguf **out, const char *path, const ps_gguf_reader *reader,
                            ps_error *err)
{
    *out = NULL;
    ps_gguf *gguf = NULL;
    split given = {0};
    origin from = {.reader = reader};
    ps_status status = reader ? PS_OK : ps_held_create(&from.held, err);
    if (status == PS_OK)
        status = read_file(&gguf, &given, path, &from, err);
    if (status == PS_OK && given.count > 1)
        status = read_others(&gguf, given, path, &from, err);
    if (status == PS_OK)
        status = ps_held_check(from.held, err);
    if (status != PS_OK) {
        ps_held_destroy(from.held);
        ps_gguf_close(gguf);
        return status;
    }
    gguf->held = from.held;
    *out = gguf;
    return PS_OK;
}

ps_status ps_gguf_open(ps_gguf **out, const char *path, ps_error *err)
{
    return ps_gguf_open_with(out, path, NULL, err);
}
