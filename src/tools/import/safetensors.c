/* A file is:  u64 n | n bytes of JSON | data, from whose start each data_offsets pair counts. */
#include "tools/import/safetensors.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/infile.h"
#include "base/json.h"
#include "base/json_limits.h"
#include "base/size.h"

#define WHOLE "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define MAX_HEADER_BYTES (16 * PS_MIB)
#define MAX_EXACT ((uint64_t)1 << 53) /* JSON numbers are doubles */

/* What a folder with neither WHOLE nor INDEX may hold instead; the first match is reported. */
#define PICKLES "only pickled weights: load them with transformers and call save_pretrained"
static const struct {
    const char *suffix, *verdict;
} substitutes[] = {
    {".safetensors", "safetensors files, but neither " WHOLE " nor " INDEX ": download the index"},
    {".gguf", "a GGUF, which needs no import: name that file"},
    {".bin", PICKLES " to get safetensors"},
    {".pth", PICKLES " to get safetensors"},
};

static ps_status fail_no_weights(const char *folder, ps_error *err)
{
    size_t best = PS_COUNT(substitutes);
    DIR *dir = opendir(folder);
    for (const struct dirent *entry; dir && (entry = readdir(dir));)
        for (size_t i = 0; i < best; i++)
            if (ps_infile_ends_with(entry->d_name, substitutes[i].suffix))
                best = i;
    if (dir)
        closedir(dir);
    if (best == PS_COUNT(substitutes))
        return ps_fail(err, PS_BAD_INPUT, "%s has no " WHOLE ": download the weights", folder);
    return ps_fail(err, PS_UNSUPPORTED, "%s has %s (*%s)", folder, substitutes[best].verdict,
                   substitutes[best].suffix);
}

static bool parse_entry(ps_safetensor *tensor, const json_t *entry)
{
    const json_t *shape = json_object_get(entry, "shape");
    const json_t *extent = json_object_get(entry, "data_offsets");
    const char *dtype = ps_json_text(entry, "dtype", NULL);
    uint64_t end;
    if (!dtype || !json_is_array(shape) ||
        !ps_json_index(json_array_get(extent, 0), MAX_EXACT, &tensor->offset) ||
        !ps_json_index(json_array_get(extent, 1), MAX_EXACT, &end) || end < tensor->offset)
        return false;
    snprintf(tensor->dtype, sizeof tensor->dtype, "%s", dtype);
    tensor->bytes = end - tensor->offset;
    tensor->rank = json_array_size(shape);
    for (size_t i = 0; i < PS_MIN(tensor->rank, PS_COUNT(tensor->shape)); i++)
        if (!ps_json_index(json_array_get(shape, i), MAX_EXACT, &tensor->shape[i]))
            return false;
    return true;
}

static ps_status fail_truncated(const char *path, uint64_t bytes, uint64_t needed, ps_error *err)
{
    return ps_fail(err, PS_BAD_INPUT,
                   "%s is truncated: it has %" PRIu64 " bytes and needs %" PRIu64
                   "; download it again",
                   path, bytes, needed);
}

static ps_status add_tensors(ps_safetensors *set, const ps_safetensors_shard *shard, json_t *header,
                             uint64_t data_start, uint64_t file_bytes, ps_error *err)
{
    const size_t room = set->n_tensors + json_object_size(header) + 1;
    ps_safetensor *grown = reallocarray(set->tensors, room, sizeof *grown);
    if (!grown)
        return ps_fail_memory(err, "the list of tensors");
    set->tensors = grown;

    uint64_t needed = 0;
    json_object_del(header, "__metadata__");
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        ps_safetensor tensor = {.shard = shard};
        if (!parse_entry(&tensor, json_object_iter_value(at)))
            return ps_fail(err, PS_BAD_INPUT, "%s has a damaged entry for %s: download it again",
                           shard->path, name);
        tensor.offset += data_start;
        needed = PS_MAX(needed, tensor.offset + tensor.bytes);
        if (!(tensor.name = strdup(name)))
            return ps_fail_memory(err, "the list of tensors");
        set->tensors[set->n_tensors++] = tensor;
    }
    return needed <= file_bytes ? PS_OK : fail_truncated(shard->path, file_bytes, needed, err);
}

static ps_status read_next(FILE *stream, const char *path, void *out, size_t bytes, ps_error *err)
{
    if (fread(out, 1, bytes, stream) == bytes)
        return PS_OK;
    return ps_fail(err, PS_IO, "cannot read %s: %s", path,
                   ferror(stream) ? strerror(errno) : "it was truncated meanwhile");
}

ps_status ps_safetensors_add(ps_safetensors *set, FILE *stream, uint64_t file_bytes,
                             const char *path, ps_error *err)
{
    ps_safetensors_shard *shard = &set->shards[set->n_shards++];
    *shard = (ps_safetensors_shard){strdup(path), -1};
    if (!shard->path)
        return ps_fail_memory(err, path);
    uint64_t length;
    if (file_bytes < sizeof length)
        return fail_truncated(path, file_bytes, sizeof length, err);
    PS_TRY(read_next(stream, path, &length, sizeof length, err));
    if (length == 0 || length > MAX_HEADER_BYTES)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s is not a safetensors file, or its header is over the limit of %zu MiB: "
                       "download it again",
                       path, MAX_HEADER_BYTES / PS_MIB);
    if (file_bytes < sizeof length + length)
        return fail_truncated(path, file_bytes, sizeof length + length, err);

    char *text = malloc(length);
    if (!text)
        return ps_fail_memory(err, path);
    ps_status status = read_next(stream, path, text, length, err);
    const char *excess =
        status == PS_OK ? ps_json_excess(text, length, &(ps_json_counts){0}) : NULL;
    if (excess)
        status = ps_fail(err, PS_BAD_INPUT, "the header of %s %s: download it again", path, excess);
    json_t *header = status == PS_OK ? json_loadb(text, length, 0, NULL) : NULL;
    free(text);
    if (json_is_object(header))
        status = add_tensors(set, shard, header, sizeof length + length, file_bytes, err);
    else if (status == PS_OK)
        status = ps_fail(err, PS_BAD_INPUT, "%s has a damaged header: download it again", path);
    json_decref(header);
    return status;
}

static ps_status add_shard(ps_safetensors *set, const char *path, ps_error *err)
{
    int fd;
    uint64_t file_bytes;
    PS_TRY(ps_infile_open(&fd, &file_bytes, path, err));
    FILE *stream = fdopen(fd, "rb");
    if (!stream) {
        close(fd);
        return ps_fail_memory(err, path);
    }
    ps_status status = ps_safetensors_add(set, stream, file_bytes, path, err);
    if (status == PS_OK && (set->shards[set->n_shards - 1].fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
        status = ps_fail(err, PS_IO, "cannot open %s: %s", path, strerror(errno));
    fclose(stream);
    return status;
}

ps_status ps_safetensors_reserve(ps_safetensors *set, size_t n_shards, ps_error *err)
{
    set->n_shards = 0;
    set->shards = calloc(n_shards, sizeof *set->shards);
    return set->shards ? PS_OK : ps_fail_memory(err, "the list of shards");
}

static bool has_shard(const ps_safetensors *set, const char *path)
{
    for (size_t i = 0; i < set->n_shards; i++)
        if (strcmp(set->shards[i].path, path) == 0)
            return true;
    return false;
}

/* `map` gives each tensor's file. */
static ps_status add_shards(ps_safetensors *set, const char *folder, json_t *map, ps_error *err)
{
    if (json_object_size(map) == 0)
        return ps_fail(err, PS_BAD_INPUT, INDEX " in %s has no weight_map", folder);
    PS_TRY(ps_safetensors_reserve(set, json_object_size(map), err));
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        if (!name || strchr(name, '/') || !ps_infile_ends_with(name, ".safetensors"))
            return ps_fail(err, PS_BAD_INPUT,
                           INDEX " in %s must put %s in a .safetensors file of that folder", folder,
                           json_object_iter_key(at));
        const ps_infile_path path = ps_infile_join(folder, name);
        if (has_shard(set, path.text))
            continue;
        if (!ps_infile_exists(folder, name))
            return ps_fail(err, PS_BAD_INPUT, "the shard %s is missing: download it", path.text);
        PS_TRY(add_shard(set, path.text, err));
    }
    return PS_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const ps_safetensor *)a)->name, ((const ps_safetensor *)b)->name);
}

ps_status ps_safetensors_open(ps_safetensors *set, const char *folder, ps_error *err)
{
    json_t *index;
    if (ps_infile_exists(folder, WHOLE)) { /* transformers too prefers it to an index */
        if (!(index = json_pack("{s{ss}}", "weight_map", "*", WHOLE)))
            return ps_fail_memory(err, "the list of shards");
    } else {
        PS_TRY(ps_json_load_optional(&index, folder, INDEX, err));
        if (!index)
            return fail_no_weights(folder, err);
    }
    const ps_status status = add_shards(set, folder, json_object_get(index, "weight_map"), err);
    json_decref(index);
    return status == PS_OK ? ps_safetensors_sort(set, err) : status;
}

ps_status ps_safetensors_sort(ps_safetensors *set, ps_error *err)
{
    qsort(set->tensors, set->n_tensors, sizeof *set->tensors, compare_names);
    for (size_t i = 1; i < set->n_tensors; i++) {
        const ps_safetensor *a = &set->tensors[i - 1], *b = &set->tensors[i];
        if (compare_names(a, b) == 0)
            return ps_fail(err, PS_BAD_INPUT, "%s is in both %s and %s: download them again",
                           a->name, a->shard->path, b->shard->path);
    }
    return PS_OK;
}

void ps_safetensors_close(ps_safetensors *set)
{
    for (size_t i = 0; i < set->n_shards; i++) {
        if (set->shards[i].fd >= 0)
            close(set->shards[i].fd);
        free(set->shards[i].path);
    }
    for (size_t i = 0; i < set->n_tensors; i++)
        free(set->tensors[i].name);
    free(set->shards);
    free(set->tensors);
}

ps_safetensor *ps_safetensors_find(const ps_safetensors *set, const char *name)
{
    const ps_safetensor key = {.name = (char *)name};
    return bsearch(&key, set->tensors, set->n_tensors, sizeof key, compare_names);
}
