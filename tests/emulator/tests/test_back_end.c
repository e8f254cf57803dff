/* The CUDA back end's memory and pins, on an emulated WSL2 with 4 MiB of VRAM and 64 KiB to pin. */
#include "tests/support/emulated.h"

#include <sys/mman.h>

#include "base/random.h"
#include "base/size.h"

enum { PAGE = 4096 };

static int open_gpu(void **state)
{
    setenv("PENSTOCK_EMU_WSL", "on", 1);
    setenv("PENSTOCK_EMU_VRAM", "4M", 1);
    setenv("PENSTOCK_EMU_PIN_LIMIT", "64K", 1);
    *state = open_emulated_gpu();
    return 0;
}

static int close_gpu(void **state)
{
    ps_device *gpu = *state;
    gpu->api->close(gpu); /* which aborts if anything is still pinned */
    return 0;
}

/* An address that is a multiple of 1 GiB, with 1 MiB of memory on each side. It is never freed. */
static uint8_t *find_boundary(void)
{
    uint8_t *room = mmap(NULL, PS_GIB + 2 * PS_MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(room != MAP_FAILED, "no addresses");
    uint8_t *boundary = room + (ps_round_up((uintptr_t)room + PS_MIB, PS_GIB) - (uintptr_t)room);
    assert_int_equal(mprotect(boundary - PS_MIB, 2 * PS_MIB, PROT_READ | PROT_WRITE), 0);
    return boundary;
}

static void vram_is_not_overcommitted(void **state)
{
    ps_device *gpu = *state;
    void *first, *second;
    ps_error err;
    assert_ok(gpu->api->memory_alloc(gpu, &first, 3 * PS_MIB, &err));
    assert_fails(gpu->api->memory_alloc(gpu, &second, PS_MIB + 1, &err), PS_NO_MEMORY, "no room");
    assert_ok(gpu->api->memory_alloc(gpu, &second, PS_MIB, &err));
    gpu->api->memory_free(gpu, first);
    gpu->api->memory_free(gpu, second);
}

static void copies_cross_from_one_piece_to_the_next(void **state)
{
    ps_device *gpu = *state;
    const ps_device_api *api = gpu->api;
    uint8_t *sent = find_boundary() - PAGE, *received = find_boundary() - PAGE;
    const size_t bytes = (size_t)2 * PAGE;
    void *device;
    ps_queue *queue;
    ps_event *done;
    ps_error err;
    assert_ok(api->pin(gpu, sent, bytes, &err));
    assert_ok(api->pin(gpu, received, bytes, &err));
    assert_ok(api->memory_alloc(gpu, &device, bytes, &err));
    assert_ok(api->queue_create(gpu, &queue, NULL, NULL, &err));
    assert_ok(api->event_create(gpu, &done, false, &err));

    ps_random random = {14};
    for (int round = 0; round < 50; round++) {
        for (size_t i = 0; i < bytes; i++)
            sent[i] = (uint8_t)ps_random_next(&random);
        const size_t length = (size_t)16 * (1 + ps_random_below(&random, PAGE / 16));
        const size_t from = (size_t)16 * ps_random_below(&random, PAGE / 16 + 1);
        const size_t to = ps_random_below(&random, PAGE + 1);
        const ps_copy_kind up = round % 2 ? PS_UPLOAD : PS_UPLOAD_URGENT;
        assert_ok(api->copy(queue, up, device, sent + from, length, &err));
        assert_ok(api->copy(queue, PS_DOWNLOAD, received + to, device, length, &err));
        assert_ok(api->record(queue, done, &err));
        assert_ok(api->event_sync(done, &err));
        assert_memory_equal(received + to, sent + from, length);
    }
    api->event_destroy(done);
    api->queue_destroy(queue);
    api->memory_free(gpu, device);
    api->unpin(gpu, sent);
    api->unpin(gpu, received);
}

/* Last, since the emulated driver then refuses every pin. */
static void a_refused_piece_leaves_none_pinned(void **state)
{
    ps_device *gpu = *state;
    ps_error err;
    assert_fails(gpu->api->pin(gpu, find_boundary() - PAGE, 128 * PS_KIB, &err), PS_NO_MEMORY,
                 "host pinning of 128 KiB");
    assert_true(gpu->has_refused_pin);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(vram_is_not_overcommitted),
        cmocka_unit_test(copies_cross_from_one_piece_to_the_next),
        cmocka_unit_test(a_refused_piece_leaves_none_pinned),
    };
    return cmocka_run_group_tests(tests, open_gpu, close_gpu);
}
