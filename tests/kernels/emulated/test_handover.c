/* Norms, activations, gates and residual streams leave codes for the next product. They must be the
 * codes that it would make, and never stale. */
#include <math.h>
#include <sys/mman.h>

#include "base/size.h"
#include "kernels/check/weights.h"
#include "tests/support/emulated.h"

/* The width leaves a warp part full. */
enum { ROWS = 3, WIDTH = 21 * 32, VALUES = ROWS * WIDTH, OUTS = 4, PINNED_BYTES = 1 << 16 };

typedef struct {
    float x[VALUES], other[VALUES], streams[2 * VALUES], y[ROWS * OUTS];
    uint8_t weights[OUTS * WIDTH / 32 * 34];
} operands;

_Static_assert(offsetof(operands, weights) % 16 == 0 && sizeof(operands) <= PINNED_BYTES, "layout");

static const ps_op_limits limits = {ROWS, WIDTH, OUTS, 1, 1, 4, .n_slots = 1};
static ps_device *gpu;
static ps_queue *queue, *other_queue;
static ps_event *event;
static operands *host, *dev;
static void *workspace;
static ps_error err;

static int start(void **state)
{
    (void)state;
    gpu = open_emulated_gpu();
    const ps_device_api *api = gpu->api;
    host = mmap(NULL, PINNED_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(host != MAP_FAILED, "out of memory");
    memset(host, 0, PINNED_BYTES);
    assert_ok(api->pin(gpu, host, PINNED_BYTES, &err));
    assert_ok(api->memory_alloc(gpu, (void **)&dev, sizeof *dev, &err));
    assert_ok(api->memory_alloc(gpu, &workspace, api->workspace_bytes(gpu, &limits), &err));
    assert_ok(api->queue_create(gpu, &queue, &limits, workspace, &err));
    assert_ok(api->queue_create(gpu, &other_queue, NULL, NULL, &err));
    assert_ok(api->event_create(gpu, &event, false, &err));

    float lengths[OUTS];
    weights_fill(&(ps_random){1}, PS_Q8_0, host->weights, lengths, OUTS, WIDTH, false);
    for (int i = 0; i < VALUES; i++) {
        host->x[i] = 3 * sinf((float)i);
        host->other[i] = cosf(0.7F * (float)i);
        host->streams[i] = host->streams[2 * VALUES - 1 - i] = sinf(0.3F * (float)i);
    }
    return 0;
}

static int stop(void **state)
{
    (void)state;
    const ps_device_api *api = gpu->api;
    api->queue_destroy(queue);
    api->queue_destroy(other_queue);
    api->event_destroy(event);
    api->memory_free(gpu, workspace);
    api->memory_free(gpu, dev);
    api->unpin(gpu, host);
    api->close(gpu);
    return munmap(host, PINNED_BYTES);
}

static void finish(ps_queue *which)
{
    assert_ok(gpu->api->record(which, event, &err));
    assert_ok(gpu->api->event_sync(event, &err));
}

static void upload_other(ps_queue *which)
{
    assert_ok(gpu->api->copy(which, PS_UPLOAD, dev->x, host->other, sizeof host->x, &err));
}

static void nothing(void)
{
}

static void an_upload(void)
{
    upload_other(queue);
}

static void another_queue(void)
{
    finish(queue);
    upload_other(other_queue);
    finish(other_queue);
}

/* Too narrow to leave codes of its own. */
static void another_operation(void)
{
    const ps_op op = {PS_OP_ACTIVATE, .activate = {dev->x, dev->other, 12, PS_SILU}};
    assert_ok(gpu->api->run(queue, &op, &err));
}

static void another_input(void)
{
    const ps_op op = {PS_OP_ACTIVATE, .activate = {dev->other, NULL, VALUES, PS_SILU}};
    assert_ok(gpu->api->run(queue, &op, &err));
}

static void multiply(float *y)
{
    const ps_matmul product = {dev->weights, PS_Q8_0, OUTS, .y = dev->y, .y_stride = OUTS};
    const ps_op op = {PS_OP_MATMUL, .matmul = {dev->x, ROWS, WIDTH, 1, {product}}};
    assert_ok(gpu->api->run(queue, &op, &err));
    assert_ok(gpu->api->copy(queue, PS_DOWNLOAD, host->y, dev->y, sizeof host->y, &err));
    finish(queue);
    memcpy(y, host->y, sizeof host->y);
}

static ps_op write_streams(uint32_t n_rows, uint32_t n_streams, uint32_t width, const float *gain)
{
    return (ps_op){PS_OP_STREAMS_WRITE,
                   .streams_write = {dev->streams, PS_STREAMS_GATED, dev->other, dev->other, gain,
                                     dev->x, n_rows, n_streams, width, .scale = 1}};
}

/* The second product quantises for itself. */
static void compare_with_a_product_alone(void)
{
    const ps_op firsts[] = {
        {PS_OP_NORM,
         .norm = {dev->other, dev->x, dev->other, .n_rows = ROWS, .width = WIDTH, .scale = 1}},
        {PS_OP_NORM,
         .norm = {dev->x, dev->x, dev->other, .n_rows = VALUES / 48, .width = 48, .scale = 1}},
        {PS_OP_NORM,
         .norm = {dev->x, dev->x, dev->other, .n_rows = ROWS - 1, .width = WIDTH, .scale = 1}},
        {PS_OP_NORM, .norm = {dev->other, dev->x, dev->other, .n_rows = VALUES / 16 - 1,
                              .width = 16, .scale = 1}},
        {PS_OP_NORM,
         .norm = {dev->x, dev->x, dev->other, .n_rows = VALUES / 96, .width = 96, .scale = 1}},
        {PS_OP_NORM, .norm = {dev->other, dev->x, dev->other, .n_rows = ROWS, .width = WIDTH,
                              .scale = 2, .accumulate = true}},
        {PS_OP_GATE, .gate = {dev->x, dev->other, VALUES / 32, 32, .gate_stride = 32}},
        {PS_OP_ACTIVATE, .activate = {dev->x, dev->other, VALUES, PS_SILU}},
        {PS_OP_GATE, .gate = {dev->x, dev->other, ROWS, WIDTH, .is_by_row = true}},
        {PS_OP_GATE, .gate = {dev->x, dev->other, VALUES / 24, 24, .gate_stride = 24}},
        write_streams(ROWS, 3, WIDTH / 3, dev->other),
        write_streams(ROWS, 1, WIDTH, dev->other),
        write_streams(ROWS * 2, 7, 48, dev->other),
        write_streams(ROWS - 1, 3, WIDTH / 3, dev->other),
        write_streams(ROWS, 3, WIDTH / 3, NULL),
        {PS_OP_STREAMS_READ, .streams_read = {dev->streams, dev->streams, dev->x, ROWS, 2, WIDTH}},
        {PS_OP_STREAMS_READ,
         .streams_read = {dev->streams, dev->streams, dev->x, VALUES / 48, 2, 48}},
    };
    static void (*const betweens[])(void) = {nothing, an_upload, another_queue, another_operation,
                                             another_input};
    for (size_t f = 0; f < PS_COUNT(firsts); f++) {
        for (size_t b = 0; b < PS_COUNT(betweens); b++) {
            assert_ok(gpu->api->copy(queue, PS_UPLOAD, dev, host, sizeof *host, &err));
            assert_ok(gpu->api->run(queue, &firsts[f], &err));
            betweens[b]();
            float next[ROWS * OUTS], alone[ROWS * OUTS];
            multiply(next);
            multiply(alone);
            for (int i = 0; i < ROWS * OUTS; i++)
                require(next[i] == alone[i] && next[i] != 0, "first %zu, between %zu: %a, not %a",
                        f, b, next[i], alone[i]);
        }
    }
}

/* The fused matmul wants its codes in another order. */
static void a_product_has_the_same_bits_whatever_came_before(void **state)
{
    (void)state;
    gpu->paths = (ps_paths){0};
    compare_with_a_product_alone();
    gpu->paths.steps[PS_PATH_MMA] = UINT16_MAX;
    compare_with_a_product_alone();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_product_has_the_same_bits_whatever_came_before),
    };
    return cmocka_run_group_tests(tests, start, stop);
}
