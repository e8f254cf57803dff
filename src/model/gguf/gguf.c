/* A GGUF header in memory: its storage and its lookups. */
#include "model/gguf/header.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"

/* A vocabulary is some 300,000 short strings, which malloc would each pad to 32 bytes. */
struct ps_gguf_chunk {
    ps_gguf_chunk *next;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
};

enum { CHUNK_BYTES = 32 << 10 };

ps_status ps_gguf_header_charge(ps_gguf_header *header, size_t bytes, ps_error *err)
{
    if (bytes > PS_GGUF_MAX_MEMORY_BYTES - header->gguf.memory_bytes)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: its header needs more memory than the limit of %s; " PS_GGUF_DAMAGED,
                       header->gguf.path, ps_size_format(PS_GGUF_MAX_MEMORY_BYTES).text);
    header->gguf.memory_bytes += bytes;
    return PS_OK;
}

ps_status ps_gguf_header_alloc(ps_gguf_header *header, void **out, size_t bytes, size_t alignment,
                               ps_error *err)
{
    ps_gguf_chunk *chunk = header->chunks;
    if (!chunk || ps_round_up(chunk->used, alignment) + bytes > chunk->capacity) {
        /* A large request gets a chunk of its own, behind the one that is being filled. */
        const bool alone = chunk && bytes > CHUNK_BYTES / 8;
        ps_gguf_chunk **link = alone ? &chunk->next : &header->chunks;
        const size_t capacity = alone ? bytes : PS_MAX(bytes, CHUNK_BYTES);
        PS_TRY(ps_gguf_header_charge(header, sizeof *chunk + capacity, err));
        chunk = malloc(sizeof *chunk + capacity);
        if (!chunk)
            return ps_fail_memory(err, "a GGUF header");
        *chunk = (ps_gguf_chunk){.next = *link, .capacity = capacity};
        *link = chunk;
    }
    const size_t start = ps_round_up(chunk->used, alignment);
    chunk->used = start + bytes;
    *out = chunk->bytes + start;
    return PS_OK;
}

ps_status ps_gguf_header_copy(ps_gguf_header *header, const char **out, const char *text,
                              ps_error *err)
{
    const size_t bytes = strlen(text) + 1;
    void *copy;
    PS_TRY(ps_gguf_header_alloc(header, &copy, bytes, 1, err));
    *out = memcpy(copy, text, bytes);
    return PS_OK;
}

static ps_status name_header(ps_gguf_header *header, const char *path, uint64_t file_bytes,
                             ps_error *err)
{
    void *memory;
    header->gguf.path = path;
    PS_TRY(ps_gguf_header_copy(header, &header->gguf.path, path, err));
    PS_TRY(ps_gguf_header_alloc(header, &memory, sizeof(ps_gguf_shard), 8, err));
    ps_gguf_shard *shard = memory;
    *shard = (ps_gguf_shard){header->gguf.path, file_bytes};
    header->gguf.shards = shard;
    header->gguf.n_shards = 1;
    return PS_OK;
}

ps_status ps_gguf_header_create(ps_gguf_header **out, const char *path, uint64_t file_bytes,
                                ps_error *err)
{
    *out = NULL;
    ps_gguf_header *header = calloc(1, sizeof *header);
    if (!header)
        return ps_fail_memory(err, "a GGUF header");
    header->gguf.memory_bytes = sizeof *header;
    const ps_status status = name_header(header, path, file_bytes, err);
    if (status == PS_OK)
        *out = header;
    else
        ps_gguf_close(&header->gguf);
    return status;
}

void ps_gguf_close(ps_gguf *gguf)
{
    ps_gguf_header *header = (ps_gguf_header *)gguf;
    if (!header)
        return;
    for (ps_gguf_chunk *chunk = header->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    ps_held_destroy(gguf->held);
    free(header->tensors);
    free(header);
}

ps_status ps_gguf_header_grow(ps_gguf_header *header, ps_gguf_tensor **added, uint64_t n,
                              ps_error *err)
{
    const size_t before = header->gguf.n_tensors;
    if (n > PS_GGUF_MAX_TENSORS - before)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: it lists more tensors than the limit of %d; " PS_GGUF_DAMAGED,
                       header->gguf.path, PS_GGUF_MAX_TENSORS);
    PS_TRY(ps_gguf_header_charge(header, n * sizeof **added, err));
    ps_gguf_tensor *tensors = reallocarray(header->tensors, PS_MAX(before + n, 1), sizeof *tensors);
    if (!tensors)
        return ps_fail_memory(err, "a GGUF header");
    header->gguf.tensors = header->tensors = tensors;
    header->gguf.n_tensors += n;
    *added = tensors + before;
    return PS_OK;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const ps_gguf_value *)a)->key, ((const ps_gguf_value *)b)->key);
}

ps_status ps_gguf_header_index_values(ps_gguf_header *header, ps_error *err)
{
    ps_gguf_value *values = header->values;
    qsort(values, header->n_values, sizeof *values, compare_keys);
    for (size_t i = 1; i < header->n_values; i++)
        if (compare_keys(&values[i - 1], &values[i]) == 0)
            return ps_fail(err, PS_BAD_INPUT, "%s: key %s occurs twice; " PS_GGUF_DAMAGED,
                           header->gguf.path, values[i].key);
    return PS_OK;
}

const ps_gguf_value *ps_gguf_find(const ps_gguf *gguf, const char *key)
{
    const ps_gguf_header *header = (const ps_gguf_header *)gguf;
    const ps_gguf_value wanted = {.key = key};
    return bsearch(&wanted, header->values, header->n_values, sizeof wanted, compare_keys);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(const ps_gguf_tensor *const *)a)->name,
                  (*(const ps_gguf_tensor *const *)b)->name);
}

ps_status ps_gguf_header_index_tensors(ps_gguf_header *header, ps_error *err)
{
    const ps_gguf *gguf = &header->gguf;
    void *memory;
    PS_TRY(ps_gguf_header_alloc(header, &memory, gguf->n_tensors * sizeof(void *), 8, err));
    const ps_gguf_tensor **by_name = header->by_name = memory;
    for (size_t i = 0; i < gguf->n_tensors; i++)
        by_name[i] = &gguf->tensors[i];
    qsort(by_name, gguf->n_tensors, sizeof(void *), compare_names);

    for (size_t i = 1; i < gguf->n_tensors; i++) {
        const ps_gguf_tensor *a = by_name[i - 1], *b = by_name[i];
        if (strcmp(a->name, b->name) != 0)
            continue;
        if (a->shard == b->shard)
            return ps_fail(err, PS_BAD_INPUT, "%s: tensor %s occurs twice; " PS_GGUF_DAMAGED,
                           gguf->shards[a->shard].path, a->name);
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: tensor %s is also in %s, so they are not shards of one model; "
                       "download all the shards again from one source",
                       gguf->shards[b->shard].path, a->name, gguf->shards[a->shard].path);
    }
    return PS_OK;
}

const ps_gguf_tensor *ps_gguf_find_tensor(const ps_gguf *gguf, const char *name)
{
    const ps_gguf_header *header = (const ps_gguf_header *)gguf;
    const ps_gguf_tensor *wanted = &(ps_gguf_tensor){.name = name};
    const ps_gguf_tensor **found =
        bsearch(&wanted, header->by_name, gguf->n_tensors, sizeof(void *), compare_names);
    return found ? *found : NULL;
}
