/* Images, rings, and the first stage from a real file. */
#include "tests/support/unit.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "base/random.h"
#include "base/size.h"
#include "prefetch/reader.h"
#include "prefetch/stream/disk_stage.h"

enum { FILE_BYTES = 3 * PS_READ_BYTES + 1234 };

/* Up to eight parts of the file, some of them neighbours, added in any order. */
static uint32_t draw_image(ps_image *image, ps_extent parts[8], ps_random *random)
{
    const uint32_t n_parts = 1 + ps_random_below(random, 8);
    const uint32_t room = FILE_BYTES / n_parts;
    for (uint32_t i = 0; i < n_parts; i++) {
        const uint32_t gap = ps_random_below(random, 2) * ps_random_below(random, room - 1);
        const uint32_t bytes = room - gap - ps_random_below(random, 2);
        parts[i] = (ps_extent){.offset = FILE_BYTES - (uint64_t)i * room - bytes, .bytes = bytes};
    }
    *image = (ps_image){.extents = image->extents};
    for (uint32_t i = 0, first = ps_random_below(random, n_parts); i < n_parts; i++)
        ps_image_add(image, 0, parts[(first + i) % n_parts].offset,
                     parts[(first + i) % n_parts].bytes);
    return n_parts;
}

static void parts_keep_their_place_in_a_page_and_never_overlap(void **state)
{
    (void)state;
    ps_random random = {1};
    for (int trial = 0; trial < 2000; trial++) {
        ps_image image = {.extents = (ps_extent[8]){{0}}};
        ps_extent parts[8];
        const uint32_t n_parts = draw_image(&image, parts, &random);
        size_t bytes = 0;
        size_t end = image.span; /* the parts were drawn from the file's end */
        for (uint32_t i = 0; i < n_parts; i++) {
            const size_t at = ps_image_locate(&image, 0, parts[i].offset);
            assert_int_equal(at % PS_PAGE_BYTES, parts[i].offset % PS_PAGE_BYTES);
            assert_true(at + parts[i].bytes <= end);
            end = at;
            bytes += parts[i].bytes;
        }
        assert_int_equal(image.bytes, bytes);
        assert_true(image.span <= bytes + (size_t)2 * n_parts * PS_PAGE_BYTES);
    }
}

enum { N_MESSAGES = 20000 };

static void *produce(void *ring)
{
    ps_random random = {2};
    ps_error err = {"the producer has finished"};
    for (uint32_t i = 0; i < N_MESSAGES; i++) {
        ps_slot *slot;
        if (ps_ring_claim(ring, ps_random_below(&random, 2), true, &slot, &err) != PS_OK)
            break;
        memcpy(slot->memory, &i, sizeof i);
        ps_ring_publish(ring, slot);
    }
    ps_ring_stop(ring, PS_IO, &err);
    return NULL;
}

static void a_ring_keeps_order_across_lanes_and_then_reports_the_stop(void **state)
{
    (void)state;
    uint32_t memory[7];
    ps_ring *ring;
    ps_error err;
    assert_ok(ps_ring_create(&ring, &(ps_ring_shape){{{8, 2}, {4, 3}}, 2}, memory, &err));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, produce, ring), 0);
    ps_slot *slot;
    for (uint32_t i = 0; i < N_MESSAGES; i++) {
        assert_ok(ps_ring_acquire(ring, true, &slot, &err));
        assert_memory_equal(slot->memory, &i, sizeof i);
        ps_ring_release(ring, slot);
    }
    assert_fails(ps_ring_acquire(ring, true, &slot, &err), PS_IO, "has finished");
    pthread_join(thread, NULL);
    ps_ring_destroy(ring);
}

static void reads_bring_exactly_the_images_bytes(void **state)
{
    (void)state;
    enum { N_IMAGES = 24, SLOT_BYTES = 4 * PS_READ_BYTES };
    static uint8_t contents[FILE_BYTES];
    static _Alignas(PS_PAGE_BYTES) uint8_t memory[2 * SLOT_BYTES];
    ps_random random = {3};
    for (size_t i = 0; i < FILE_BYTES; i++)
        contents[i] = (uint8_t)ps_random_next(&random);
    char path[] = "moving-XXXXXX"; /* beside the build, since /tmp may take any alignment */
    const int fd = mkstemp(path);
    assert_int_equal(write(fd, contents, FILE_BYTES), FILE_BYTES);
    ps_file file;
    ps_error err;
    assert_ok(ps_file_open(&file, path, &err));
    unlink(path);

    ps_disk_stage *disk_stage;
    const ps_stage_config config = {{{{SLOT_BYTES, 2}}, 1}, memory, N_IMAGES};
    assert_ok(ps_disk_stage_create(&disk_stage, &config, &file, NULL, NULL, &err));
    ps_stage_thread *stage = ps_disk_stage_thread(disk_stage);
    static ps_image images[N_IMAGES];
    static ps_extent extents[N_IMAGES][8];
    for (size_t i = 0; i < N_IMAGES; i++) {
        images[i].extents = extents[i];
        draw_image(&images[i], (ps_extent[8]){0}, &random);
        assert_ok(ps_stage_push(stage, &(ps_transfer){.image = &images[i], .to_host = true}, &err));
    }
    ps_slot *slot;
    for (const ps_image *image = images; image < images + N_IMAGES; image++) {
        assert_ok(ps_ring_acquire(stage->ring, true, &slot, &err));
        assert_int_equal(slot->traffic.disk_bytes, image->bytes);
        for (const ps_extent *e = image->extents; e < image->extents + image->n_extents; e++)
            assert_true(memcmp(slot->memory + e->at, contents + e->offset, e->bytes) == 0);
        ps_ring_release(stage->ring, slot);
    }

    ps_image tail = {.extents = &(ps_extent){0}};
    ps_image_add(&tail, 0, FILE_BYTES - 5000, 5000);
    assert_int_equal(ftruncate(fd, FILE_BYTES - 1), 0);
    assert_ok(ps_stage_push(stage, &(ps_transfer){.image = &tail, .to_host = true}, &err));
    assert_fails(ps_ring_acquire(stage->ring, true, &slot, &err), PS_IO, "truncated");
    ps_disk_stage_destroy(disk_stage);
    ps_file_close(&file);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parts_keep_their_place_in_a_page_and_never_overlap),
        cmocka_unit_test(a_ring_keeps_order_across_lanes_and_then_reports_the_stop),
        cmocka_unit_test(reads_bring_exactly_the_images_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
