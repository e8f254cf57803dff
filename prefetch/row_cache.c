/* A request that fits in the disk's queue is sent by its caller, who collects it in the wait. A
 * longer one gets a thread, which keeps the queue full meanwhile. */
#include "prefetch/row_cache.h"

#include <assert.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/random.h"
#include "prefetch/hot_rows.h"
#include "prefetch/image.h"
#include "prefetch/reader.h"

enum {
    DEPTH = 128,              /* about where an NVMe disk's rate of small reads levels off */
    THREAD_BYTES = 64 * 1024, /* more than the thread touches of its stack */
};

/* A read in flight, or room for one. */
typedef struct {
    ps_read read;
    uint32_t place; /* in the request */
} slot;

struct ps_row_cache {
    ps_row_cache_config config;
    ps_reader *reader; /* NULL after a failure, until the next request */
    ps_file buffered;  /* the same file, never read directly */
    ps_hot_rows hot;

    uint8_t *memory; /* one mapping for the arrays below, and for the hot rows */
    size_t memory_bytes;
    uint8_t *pages, *rows;
    slot slots[DEPTH];
    slot *free_slots[DEPTH];
    uint32_t depth, n_free;

    const uint32_t *numbers;
    uint32_t n_numbers, n_started;
    /* A hash table of the rows that this request reads: each one's place plus 1, or 0. */
    uint32_t *firsts;
    size_t n_buckets;
    uint32_t *repeats; /* the places that get a copy of an earlier one's row */
    uint32_t n_repeats;
    ps_row_traffic traffic;

    pthread_t thread;
    bool has_thread;
    atomic_bool is_closing;
    ps_status status;
    ps_error error;
};

static uint32_t depth_of(const ps_row_cache_config *config)
{
    return (uint32_t)PS_MIN(PS_MAX(config->most_rows, 1), DEPTH);
}

/* The most pages that one row touches, in bytes. */
static size_t span_of(const ps_row_cache_config *config)
{
    return ps_round_up(config->row_bytes + PS_PAGE_BYTES - 1, PS_PAGE_BYTES);
}

/* The pages come first, for their alignment. */
static size_t carve(ps_row_cache *cache, const ps_row_cache_config *config)
{
    ps_arena arena = {cache->memory, 0};
    cache->pages = ps_arena_take(&arena, depth_of(config) * span_of(config));
    cache->rows = ps_arena_take(&arena, config->most_rows * config->row_bytes);
    cache->firsts = ps_arena_take(&arena, 2 * config->most_rows * sizeof *cache->firsts);
    cache->repeats = ps_arena_take(&arena, config->most_rows * sizeof *cache->repeats);
    ps_hot_rows_carve(&cache->hot, &arena, config->n_rows, config->row_bytes, config->cached_rows);
    return ps_round_up(arena.used, PS_PAGE_BYTES);
}

size_t ps_row_cache_bytes(const ps_row_cache_config *config)
{
    ps_row_cache measured = {0};
    return sizeof measured + carve(&measured, config) + ps_reader_bytes(depth_of(config)) +
           (config->most_rows > DEPTH ? THREAD_BYTES : 0);
}

static ps_status check_config(const ps_row_cache_config *config, ps_error *err)
{
    const char *path = config->file->path;
    if (!config->row_bytes || span_of(config) > PS_READ_BYTES)
        return ps_fail(err, PS_UNSUPPORTED, "%s has a table with rows of %zu bytes", path,
                       config->row_bytes);
    struct stat file;
    if (fstat(config->file->buffered_fd, &file) != 0)
        return ps_file_fail_read(config->file, config->offset, 0, err);
    const uint64_t size = (uint64_t)file.st_size;
    if (config->offset > size || config->n_rows > (size - config->offset) / config->row_bytes)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s is truncated: it has a table of %" PRIu64
                       " rows of %zu bytes at byte %" PRIu64 " but is only %" PRIu64
                       " bytes long; download it again",
                       path, config->n_rows, config->row_bytes, config->offset, size);
    return PS_OK;
}

static ps_status open_reader(ps_row_cache *cache, ps_error *err)
{
    for (cache->n_free = 0; cache->n_free < cache->depth; cache->n_free++) {
        slot *s = &cache->slots[cache->n_free];
        s->read = (ps_read){.to = cache->pages + cache->n_free * span_of(&cache->config), .tag = s};
        cache->free_slots[cache->n_free] = s;
    }
    return ps_reader_create(&cache->reader, cache->depth, err);
}

static ps_status set_up(ps_row_cache *cache, const ps_row_cache_config *config, ps_error *err)
{
    cache->config = *config;
    cache->depth = depth_of(config);
    cache->buffered = (ps_file){.path = config->file->path,
                                .buffered_fd = config->file->buffered_fd,
                                .direct_fd = -1,
                                .is_borrowed = true};
    cache->memory_bytes = carve(cache, config);
    void *memory =
        mmap(NULL, cache->memory_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return ps_fail_memory(err, "the cache of a table's rows");
    cache->memory = memory;
    carve(cache, config);
    return open_reader(cache, err);
}

ps_status ps_row_cache_create(ps_row_cache **out, const ps_row_cache_config *config, ps_error *err)
{
    *out = NULL;
    assert(config->most_rows <= INT32_MAX);
    PS_TRY(check_config(config, err));
    ps_row_cache *cache = calloc(1, sizeof *cache);
    if (!cache)
        return ps_fail_memory(err, "the cache of a table's rows");
    const ps_status status = set_up(cache, config, err);
    if (status == PS_OK)
        *out = cache;
    else
        ps_row_cache_destroy(cache);
    return status;
}

void ps_row_cache_destroy(ps_row_cache *cache)
{
    if (!cache)
        return;
    atomic_store(&cache->is_closing, true);
    if (cache->has_thread)
        pthread_join(cache->thread, NULL);
    ps_reader_destroy(cache->reader);
    if (cache->memory)
        munmap(cache->memory, cache->memory_bytes);
    free(cache);
}

static uint8_t *row_at(const ps_row_cache *cache, uint32_t place)
{
    return cache->rows + place * cache->config.row_bytes;
}

static uint64_t offset_of(const ps_row_cache *cache, uint32_t place)
{
    return cache->config.offset + (uint64_t)cache->numbers[place] * cache->config.row_bytes;
}

/* The number's bucket, or the empty one where it belongs. The table is at most half full. */
static uint32_t *find_first(const ps_row_cache *cache, uint32_t number)
{
    size_t i = ps_random_below(&(ps_random){number}, (uint32_t)cache->n_buckets);
    while (cache->firsts[i] && cache->numbers[cache->firsts[i] - 1] != number)
        i = i + 1 < cache->n_buckets ? i + 1 : 0;
    return &cache->firsts[i];
}

/* Without io_uring, only the page cache can have many reads under way. A buffered read is announced
 * so that the kernel reads no further ahead, and its pages are dropped once it has landed. */
static void start_read(ps_row_cache *cache, uint32_t place)
{
    slot *s = cache->free_slots[--cache->n_free];
    const uint64_t offset = offset_of(cache, place);
    const bool is_direct =
        !ps_reader_uring_error(cache->reader) && atomic_load(&cache->config.file->is_direct);
    s->place = place;
    s->read.file = is_direct ? cache->config.file : &cache->buffered;
    s->read.offset = offset - offset % PS_PAGE_BYTES;
    s->read.bytes = offset % PS_PAGE_BYTES + cache->config.row_bytes;
    if (!is_direct)
        ps_file_expect(s->read.file, s->read.offset, s->read.bytes);
    ps_reader_queue(cache->reader, &s->read);
}

/* Goes on through the request until the queue is full. */
static void start_rows(ps_row_cache *cache)
{
    while (cache->n_started < cache->n_numbers && cache->n_free &&
           !atomic_load(&cache->is_closing)) {
        const uint32_t place = cache->n_started++;
        const uint8_t *kept = ps_hot_rows_find(&cache->hot, cache->numbers[place]);
        if (kept) {
            memcpy(row_at(cache, place), kept, cache->config.row_bytes);
            continue;
        }
        uint32_t *first = find_first(cache, cache->numbers[place]);
        if (*first) {
            cache->repeats[cache->n_repeats++] = place;
        } else {
            *first = place + 1;
            start_read(cache, place);
        }
    }
}

static void land(ps_row_cache *cache, slot *s)
{
    const size_t padded = ps_round_up(s->read.bytes, PS_PAGE_BYTES);
    uint8_t *row = row_at(cache, s->place);
    memcpy(row, s->read.to + offset_of(cache, s->place) % PS_PAGE_BYTES, cache->config.row_bytes);
    ps_hot_rows_offer(&cache->hot, cache->numbers[s->place], row);
    ps_file_forget(s->read.file, s->read.offset, padded);
    cache->traffic.n_read++;
    cache->traffic.disk_bytes += padded;
    cache->free_slots[cache->n_free++] = s;
}

static ps_status read_rows(ps_row_cache *cache, ps_error *err)
{
    for (start_rows(cache); ps_reader_in_flight(cache->reader); start_rows(cache)) {
        void *landed;
        PS_TRY(ps_reader_reap(cache->reader, &landed, err));
        land(cache, landed);
    }
    for (uint32_t i = 0; i < cache->n_repeats; i++) {
        const uint32_t place = cache->repeats[i], number = cache->numbers[place];
        uint8_t *row = row_at(cache, place);
        memcpy(row, row_at(cache, *find_first(cache, number) - 1), cache->config.row_bytes);
        if (!ps_hot_rows_find(&cache->hot, number))
            ps_hot_rows_offer(&cache->hot, number, row);
    }
    return PS_OK;
}

/* A failed reader may have reads in flight. The next request makes a new one. */
static ps_status drop_reader_on_failure(ps_row_cache *cache, ps_status status)
{
    if (status != PS_OK) {
        ps_reader_destroy(cache->reader);
        cache->reader = NULL;
    }
    return status;
}

static void *finish_request(void *argument)
{
    ps_row_cache *cache = argument;
    cache->status = drop_reader_on_failure(cache, read_rows(cache, &cache->error));
    return NULL;
}

ps_status ps_row_cache_request(ps_row_cache *cache, const uint32_t *numbers, size_t n_numbers,
                               ps_error *err)
{
    assert(!cache->has_thread && n_numbers <= cache->config.most_rows);
    for (size_t i = 0; i < n_numbers; i++)
        if (numbers[i] >= cache->config.n_rows)
            return ps_fail(err, PS_BAD_INPUT,
                           "row %" PRIu32 " is wanted of a table in %s that has only %" PRIu64,
                           numbers[i], cache->config.file->path, cache->config.n_rows);
    if (!cache->reader)
        PS_TRY(open_reader(cache, err));
    assert(!ps_reader_in_flight(cache->reader));
    cache->numbers = numbers;
    cache->n_numbers = (uint32_t)n_numbers;
    cache->n_started = cache->n_repeats = 0;
    cache->n_buckets = 2 * n_numbers;
    memset(cache->firsts, 0, cache->n_buckets * sizeof *cache->firsts);
    cache->traffic = (ps_row_traffic){0};

    /* If no thread can be had, the wait does the rest. */
    cache->has_thread = n_numbers > cache->depth &&
                        pthread_create(&cache->thread, NULL, finish_request, cache) == 0;
    if (cache->has_thread)
        return PS_OK;
    start_rows(cache);
    return drop_reader_on_failure(cache, ps_reader_flush(cache->reader, err));
}

ps_status ps_row_cache_wait(ps_row_cache *cache, const uint8_t **rows, ps_row_traffic *traffic,
                            ps_error *err)
{
    const double began = ps_clock_seconds();
    if (cache->has_thread)
        pthread_join(cache->thread, NULL);
    else
        finish_request(cache);
    cache->has_thread = false;
    traffic->n_asked += cache->n_numbers;
    traffic->n_read += cache->traffic.n_read;
    traffic->disk_bytes += cache->traffic.disk_bytes;
    traffic->wait_seconds += ps_clock_seconds() - began;
    *rows = cache->rows;
    if (cache->status != PS_OK)
        *err = cache->error;
    return cache->status;
}
