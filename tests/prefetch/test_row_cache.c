/* The row cache on a real file, with and without io_uring and O_DIRECT. */
#include "tests/support/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/random.h"
#include "prefetch/hot_rows.h"
#include "prefetch/image.h"
#include "prefetch/row_cache.h"

enum { FILE_BYTES = (3 << 20) + 1234, MOST_ROWS = 700 };

/* How the host behaves. */
enum { LACKS_URING = 1, LACKS_DIRECT = 2, LACKS_THREADS = 4, REFUSES_DIRECT_READS = 8, HOSTS = 16 };

static uint8_t contents[FILE_BYTES];
static char path[32];
static int fd;
static ps_file file;
static unsigned host;
static atomic_long countdown; /* of fallible calls, to the one that fails; none once it is 0 */
static atomic_long n_submissions, n_submitted, taken_bytes;
static bool is_flaky; /* reads are interrupted or cut short now and then */

static bool fails_now(int error)
{
    if (countdown <= 0 || --countdown)
        return false;
    errno = error;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker gives these names. */
#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name

WRAP(io_uring_queue_init);
int __wrap_io_uring_queue_init(unsigned entries, struct io_uring *ring, unsigned flags)
{
    return host & LACKS_URING ? -EPERM : __real_io_uring_queue_init(entries, ring, flags);
}

WRAP(io_uring_submit);
int __wrap_io_uring_submit(struct io_uring *ring)
{
    const int n = fails_now(ENOMEM) ? -ENOMEM : __real_io_uring_submit(ring);
    n_submissions++;
    n_submitted += PS_MAX(n, 0);
    return n;
}

WRAP(pthread_create);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *argument)
{
    return host & LACKS_THREADS ? EAGAIN
                                : __real_pthread_create(thread, attributes, start, argument);
}

WRAP(calloc);
void *__wrap_calloc(size_t n, size_t size)
{
    taken_bytes += (long)(n * size);
    return fails_now(ENOMEM) ? NULL : __real_calloc(n, size);
}

WRAP(mmap64);
void *__wrap_mmap64(void *at, size_t bytes, int protection, int flags, int from, off64_t offset)
{
    taken_bytes += (long)bytes;
    return fails_now(ENOMEM) ? MAP_FAILED
                             : __real_mmap64(at, bytes, protection, flags, from, offset);
}

WRAP(pread64);
ssize_t __wrap_pread64(int from, void *to, size_t bytes, off64_t offset)
{
    static atomic_uint n_calls;
    const unsigned turn = is_flaky ? n_calls++ % 5 : 0;
    if (turn == 1) {
        errno = EINTR;
        return -1;
    }
    return fails_now(EIO) ? -1 : __real_pread64(from, to, turn > 2 ? bytes / 2 + 1 : bytes, offset);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static int write_file(void **state)
{
    (void)state;
    ps_random random = {1};
    for (size_t i = 0; i < FILE_BYTES; i++)
        contents[i] = (uint8_t)ps_random_next(&random);
    /* Beside the build, since /tmp may take any alignment. */
    fd = mkstemp(strcpy(path, "rows-XXXXXX"));
    assert_int_equal(write(fd, contents, FILE_BYTES), FILE_BYTES);
    unlink(path);
    ps_file_borrow(&file, fd, path);
    host = 0;
    is_flaky = false;
    return 0;
}

static int remove_file(void **state)
{
    (void)state;
    ps_file_close(&file);
    return close(fd);
}

static void become(unsigned new_host)
{
    host = new_host;
    ps_file_close(&file);
    ps_file_borrow(&file, fd, path);
    if (host & LACKS_DIRECT)
        file.is_direct = false;
    if (host & REFUSES_DIRECT_READS) { /* the kernel answers any read of this with EINVAL */
        close(file.direct_fd);
        file.direct_fd = open("/proc/self/ns/mnt", O_RDONLY);
    }
}

/* Its last row ends the file. */
static ps_row_cache_config table(size_t n_rows, size_t row_bytes, size_t cached_rows)
{
    return (ps_row_cache_config){
        &file, FILE_BYTES - n_rows * row_bytes, n_rows, row_bytes, MOST_ROWS, cached_rows};
}

/* Row r has a chance of about 1 / (r + 1). */
static uint32_t draw_zipf(ps_random *random, uint64_t n_rows)
{
    return (uint32_t)pow((double)n_rows + 1, ps_random_unit(random)) - 1;
}

static ps_status fetch(ps_row_cache *cache, const ps_row_cache_config *config,
                       const uint32_t *numbers, size_t n, ps_row_traffic *traffic, ps_error *err)
{
    const uint8_t *rows;
    PS_TRY(ps_row_cache_request(cache, numbers, n, err));
    PS_TRY(ps_row_cache_wait(cache, &rows, traffic, err));
    const size_t size = config->row_bytes;
    for (size_t i = 0; i < n; i++)
        require(!memcmp(rows + i * size, contents + config->offset + numbers[i] * size, size),
                "row %u, at place %zu of %zu, is wrong", numbers[i], i, n);
    return PS_OK;
}

static const uint32_t *spread_numbers(uint32_t step)
{
    static uint32_t numbers[MOST_ROWS];
    for (uint32_t i = 0; i < MOST_ROWS; i++)
        numbers[i] = i * step;
    return numbers;
}

/* The model knows which request last asked for each row. A row that none did must be read, and no
 * request reads a row twice. With no room it reads them all, and with room for all only new ones.
 */
static void follow_the_model(ps_random *random, const ps_row_cache_config *config)
{
    ps_error err;
    ps_row_cache *cache;
    assert_ok(ps_row_cache_create(&cache, config, &err));
    uint8_t *last_asked = calloc(config->n_rows, 1);
    assert_non_null(last_asked);
    for (uint8_t request = 1; request <= 8; request++) {
        uint32_t numbers[MOST_ROWS];
        const uint32_t most = (uint32_t)config->most_rows;
        const size_t n = request == 4 ? most : ps_random_below(random, 1 + most / request);
        size_t n_new = 0, n_distinct = 0, distinct_bytes = 0;
        for (size_t i = 0; i < n; i++) {
            const uint32_t number =
                (uint32_t)config->n_rows - 1 - draw_zipf(random, config->n_rows);
            const size_t lead = (config->offset + number * config->row_bytes) % PS_PAGE_BYTES;
            n_new += !last_asked[number];
            if (last_asked[number] != request) {
                n_distinct++;
                distinct_bytes += ps_round_up(lead + config->row_bytes, PS_PAGE_BYTES);
            }
            last_asked[numbers[i] = number] = request;
        }
        ps_row_traffic traffic = {.n_asked = 5};
        assert_ok(fetch(cache, config, numbers, n, &traffic, &err));
        assert_int_equal(traffic.n_asked, 5 + n);
        assert_in_range(traffic.n_read, config->cached_rows ? n_new : n_distinct,
                        config->cached_rows >= config->n_rows ? n_new : n_distinct);
        assert_in_range(traffic.disk_bytes,
                        config->cached_rows ? traffic.n_read * PS_PAGE_BYTES : distinct_bytes,
                        distinct_bytes);
    }
    free(last_asked);
    ps_row_cache_destroy(cache);
}

static void any_requests_bring_their_rows_and_read_no_more_than_they_must(void **state)
{
    (void)state;
    static const size_t sizes[] = {1, 40, 90, 640, 4096, 9001};
    ps_random random = {2};
    for (unsigned trial = 0; trial < 4 * HOSTS; trial++) {
        become(trial % HOSTS);
        is_flaky = trial / HOSTS % 2;
        const size_t row_bytes = sizes[ps_random_below(&random, PS_COUNT(sizes))];
        const size_t n_rows = 1 + draw_zipf(&random, FILE_BYTES / row_bytes);
        const size_t rooms[] = {0, 1 + ps_random_below(&random, 20), n_rows / 4, n_rows, SIZE_MAX};
        ps_row_cache_config config = table(n_rows, row_bytes, rooms[trial % PS_COUNT(rooms)]);
        config.most_rows = trial % 3 ? MOST_ROWS : 1 + ps_random_below(&random, 200);
        follow_the_model(&random, &config);
    }
}

static void a_short_request_goes_out_in_one_call_and_a_long_one_needs_no_wait(void **state)
{
    (void)state;
    struct io_uring ring;
    if (io_uring_queue_init(1, &ring, 0) != 0)
        skip();
    io_uring_queue_exit(&ring);
    ps_error err;
    ps_row_cache *cache;
    const uint8_t *rows;
    const ps_row_cache_config config = table(30000, 90, 0);
    assert_ok(ps_row_cache_create(&cache, &config, &err));
    n_submissions = 0;
    n_submitted = 0;
    assert_ok(ps_row_cache_request(cache, spread_numbers(1000), 16, &err));
    assert_int_equal(n_submissions, 1);
    assert_int_equal(n_submitted, 16);
    assert_ok(ps_row_cache_wait(cache, &rows, &(ps_row_traffic){0}, &err));

    n_submitted = 0;
    assert_ok(ps_row_cache_request(cache, spread_numbers(40), MOST_ROWS, &err));
    while (n_submitted < MOST_ROWS) /* for ever, if only the wait would go on */
        usleep(1000);
    ps_row_cache_destroy(cache);
}

static void it_can_be_destroyed_during_a_request(void **state)
{
    (void)state;
    for (unsigned trial = 0; trial < 2 * HOSTS; trial++) {
        become(trial / 2);
        ps_error err;
        ps_row_cache *cache;
        const ps_row_cache_config config = table(30000, 90, 100);
        assert_ok(ps_row_cache_create(&cache, &config, &err));
        assert_ok(
            ps_row_cache_request(cache, spread_numbers(40), trial % 2 ? MOST_ROWS : 16, &err));
        ps_row_cache_destroy(cache);
    }
}

static size_t count_cached_pages(void)
{
    unsigned char is_cached[FILE_BYTES / PS_PAGE_BYTES + 1] = {0};
    void *mapping = mmap(NULL, FILE_BYTES, PROT_READ, MAP_SHARED, fd, 0);
    assert_int_equal(mincore(mapping, FILE_BYTES, is_cached), 0);
    munmap(mapping, FILE_BYTES);
    size_t n = 0;
    for (size_t i = 0; i < PS_COUNT(is_cached); i++)
        n += is_cached[i] & 1;
    return n;
}

static void reads_leave_nothing_in_the_page_cache(void **state)
{
    (void)state;
    assert_int_equal(fsync(fd), 0);
    for (unsigned kind = 0; kind <= (LACKS_URING | LACKS_DIRECT); kind++) {
        become(kind);
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        if (count_cached_pages())
            skip(); /* the file system is in RAM */
        ps_error err;
        ps_row_cache *cache;
        const ps_row_cache_config config = table(34000, 90, 0);
        assert_ok(ps_row_cache_create(&cache, &config, &err));
        assert_ok(fetch(cache, &config, spread_numbers(100), 340, &(ps_row_traffic){0}, &err));
        /* The kernel may still hold a few when it is told to drop them. */
        assert_in_range(count_cached_pages(), 0, 34);
        ps_row_cache_destroy(cache);
    }
}

static void a_short_or_unreadable_file_is_named(void **state)
{
    (void)state;
    ps_error err;
    ps_row_cache *cache;
    ps_row_traffic traffic = {0};
    ps_row_cache_config config = table(MOST_ROWS, 90, 0);
    const uint32_t *all = spread_numbers(1);
    for (unsigned trial = 0; trial < 2 * HOSTS; trial++) {
        become(trial / 2);
        const size_t n = trial % 2 ? MOST_ROWS : 16;
        assert_ok(ps_row_cache_create(&cache, &config, &err));
        assert_int_equal(ftruncate(fd, FILE_BYTES - 1), 0);
        assert_fails(fetch(cache, &config, all + MOST_ROWS - n, n, &traffic, &err), PS_IO,
                     "was truncated while in use");
        assert_non_null(strstr(err.message, path));
        assert_int_equal(pwrite(fd, contents + FILE_BYTES - 1, 1, FILE_BYTES - 1), 1);
        assert_ok(fetch(cache, &config, all + MOST_ROWS - n, n, &traffic, &err));
        ps_row_cache_destroy(cache);
    }

    become(0);
    assert_ok(ps_row_cache_create(&cache, &config, &err));
    assert_fails(fetch(cache, &config, (uint32_t[]){0, MOST_ROWS}, 2, &traffic, &err), PS_BAD_INPUT,
                 "row 700 is wanted");
    const int folder = open(".", O_RDONLY);
    dup2(folder, fd);
    dup2(folder, file.direct_fd);
    close(folder);
    assert_fails(fetch(cache, &config, all, 16, &traffic, &err), PS_IO, "cannot read rows-");
    ps_row_cache_destroy(cache);
}

static void a_table_must_lie_in_its_file(void **state)
{
    (void)state;
    ps_error err;
    ps_row_cache *cache;
    ps_row_cache_config config = table(100, 90, 0);
    config.offset++;
    assert_fails(ps_row_cache_create(&cache, &config, &err), PS_BAD_INPUT, "is truncated");
    assert_null(cache);
    config.row_bytes = 0;
    assert_fails(ps_row_cache_create(&cache, &config, &err), PS_UNSUPPORTED, "rows of 0 bytes");
}

static void each_call_may_fail_and_the_next_request_still_works(void **state)
{
    (void)state;
    enum { N = 140 };
    const ps_row_cache_config config = table(30000, 90, 50);
    for (unsigned trial = 0; trial < 4; trial++) {
        become(trial / 2 * LACKS_URING);
        const size_t n = trial % 2 ? N : 16;
        long nth = 0;
        for (bool has_fired = true; has_fired;) {
            countdown = ++nth;
            ps_error err;
            ps_row_cache *cache;
            ps_row_traffic traffic = {0};
            ps_status status = ps_row_cache_create(&cache, &config, &err);
            if (status == PS_OK)
                status = fetch(cache, &config, spread_numbers(3), n, &traffic, &err);
            has_fired = atomic_exchange(&countdown, 0) == 0;
            assert_int_equal(status, !has_fired ? PS_OK : cache ? PS_IO : PS_NO_MEMORY);
            if (cache)
                assert_ok(fetch(cache, &config, spread_numbers(3), n, &traffic, &err));
            ps_row_cache_destroy(cache);
        }
        assert_true(nth > 4); /* three allocations, and a read */
    }
}

static void its_size_is_known_beforehand(void **state)
{
    (void)state;
    size_t before = 0;
    for (size_t cached_rows = 0; cached_rows < 40000; cached_rows += 1 + cached_rows / 8) {
        ps_error err;
        ps_row_cache *cache;
        ps_row_cache_config config = table(30000, 40, cached_rows);
        taken_bytes = 0;
        assert_ok(ps_row_cache_create(&cache, &config, &err));
        ps_row_cache_destroy(cache);
        config.file = NULL;
        const size_t bytes = ps_row_cache_bytes(&config);
        assert_in_range(bytes, PS_MAX(before, (size_t)taken_bytes), taken_bytes + 128 * PS_KIB);
        before = bytes;
    }
    const ps_row_cache_config decoding = {.n_rows = 320000000, .row_bytes = 90, .most_rows = 16};
    assert_in_range(ps_row_cache_bytes(&decoding), 1, 192 * PS_KIB);
}

enum { KEPT = 2048, TABLE_ROWS = 1 << 24 };

/* The share of a Zipf stream's rows that are found. Its commonest row is `first`. */
static double play_zipf(ps_hot_rows *hot, ps_random *random, uint32_t first, size_t n)
{
    size_t n_found = 0;
    for (size_t i = 0; i < n; i++) {
        const uint32_t number = first + draw_zipf(random, TABLE_ROWS);
        const uint8_t *row = ps_hot_rows_find(hot, number);
        if (row)
            assert_memory_equal(row, &number, sizeof number);
        else
            ps_hot_rows_offer(hot, number, (const uint8_t *)&number);
        n_found += row != NULL;
    }
    return (double)n_found / (double)n;
}

static void the_commonest_rows_are_kept_through_a_scan_until_others_take_over(void **state)
{
    (void)state;
    static _Alignas(64) uint8_t memory[KEPT * 12];
    ps_arena arena = {memory, 0};
    ps_hot_rows hot;
    ps_hot_rows_carve(&hot, &arena, UINT32_MAX, sizeof(uint32_t), KEPT);
    assert_int_equal(arena.used, sizeof memory);

    /* No cache of this size can do better. */
    const double best = log(KEPT + 1) / log(TABLE_ROWS + 1);
    ps_random random = {3};
    for (uint32_t first = 0; first <= TABLE_ROWS; first += TABLE_ROWS) {
        play_zipf(&hot, &random, first, (size_t)150 * KEPT);
        const double share = play_zipf(&hot, &random, first, (size_t)50 * KEPT);
        print_message("found %.3f of the rows, where the best is %.3f\n", share, best);
        assert_true(share > 0.9 * best);
    }

    static bool was_kept[KEPT];
    for (uint32_t i = 0; i < KEPT; i++)
        was_kept[i] = ps_hot_rows_find(&hot, TABLE_ROWS + i);
    for (uint32_t number = 3 * TABLE_ROWS; number < 3 * TABLE_ROWS + 65536; number++)
        ps_hot_rows_offer(&hot, number, (const uint8_t *)&number);
    size_t n_lost = 0; /* only where two rows' ghosts are the same */
    for (uint32_t i = 0; i < KEPT; i++)
        n_lost += was_kept[i] && !ps_hot_rows_find(&hot, TABLE_ROWS + i);
    assert_in_range(n_lost, 0, 4);
}

#define WITH_FILE(test) cmocka_unit_test_setup_teardown(test, write_file, remove_file)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_FILE(any_requests_bring_their_rows_and_read_no_more_than_they_must),
        WITH_FILE(a_short_request_goes_out_in_one_call_and_a_long_one_needs_no_wait),
        WITH_FILE(it_can_be_destroyed_during_a_request),
        WITH_FILE(reads_leave_nothing_in_the_page_cache),
        WITH_FILE(a_short_or_unreadable_file_is_named),
        WITH_FILE(a_table_must_lie_in_its_file),
        WITH_FILE(each_call_may_fail_and_the_next_request_still_works),
        WITH_FILE(its_size_is_known_beforehand),
        cmocka_unit_test(the_commonest_rows_are_kept_through_a_scan_until_others_take_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
