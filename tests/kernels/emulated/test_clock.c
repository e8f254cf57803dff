/* Bounds on the emulated time of single operations, at the shapes of real models.
 * An operation's least time is that of the bytes or the multiply-adds that it cannot do without, as
 * the checker counts them. It runs in dry mode. */
#include "base/size.h"
#include "kernels/check/bench.h"
#include "kernels/check/suite.h"
#include "tests/support/emulated.h"

/* The virtual clock's defaults. Only the first launch does not overlap a kernel. */
#define LAUNCH_SECONDS 4e-6
#define START_SECONDS 2e-6
#define VRAM_RATE 360e9
#define F16_RATE 12.7e12

#define F16_KV .types = {PS_F16, PS_F16}
#define LATENTS F16_KV, .latent_size = 512
#define LISTS F16_KV, .n_listed = 2051, .block_size = 4
#define INDEXER F16_KV, .block_size = 4, .n_blocks = 512

/* clang-format off */
static const struct {
    const char *family;
    uint32_t n_launches;
    double factor; /* over its least time, once its kernels have started */
    case_shape shape;
} bounds[] = {
    /* GLM-4.7-Flash, DeepSeek-V3 and Gemma 4 26B. */
    {"attend/", 2, 1.6, {.kv = {20, 1, 576, {{8191, 1}}, LATENTS}}},
    {"attend/", 2, 1.45, {.kv = {20, 1, 576, {{2048, 64}}, LATENTS}}},
    {"attend/", 2, 1.75, {.kv = {128, 1, 576, {{8191, 1}}, LATENTS}}},
    {"attend/", 2, 1.16, {.kv = {16, 2, 512, {{4095, 1}}, F16_KV}}},
    {"cap/", 1, 1.02, {.gate = {BENCH, 2, 262144, 262144, 1}}},
    /* Qwen4-35B. */
    {"attend/", 2, 1.18, {.kv = {16, 2, 256, {{16383, 1}}, LISTS}}},
    {"index/store/", 1, 1.02, {.kv = {4, 1, 256, {{3, 128}}, 32, INDEXER}}},
    {"index/select/", 2, 1.05, {.kv = {4, 1, 256, {{32767, 1}}, INDEXER}}},
    {"index/select/", 2, 2.75, {.kv = {4, 1, 256, {{8192, 64}}, INDEXER}}},
    {"streams/write/", 1, 1.02, {.streams = {BENCH, 64, 4, 2048, PS_STREAMS_GATED, .reach = 1}}},
    {"streams/read/", 1, 1.02, {.streams = {BENCH, 64, 4, 2048, .reach = 1}}},
    {"streams/match/", 1, 1.02, {.streams = {BENCH, 64, 4, 2048, .reach = 1}}},
    {"convolve/", 1, 1.02, {.delta = {.convolution = {8192, 4, 3}, .runs = {{64, 0, 0}}}}},
};
/* clang-format on */

static void operations_stay_near_their_least_time(void **state)
{
    (void)state;
    static trial t;
    static placement p;
    ps_device *gpu = open_emulated_gpu();
    for (size_t i = 0; i < PS_COUNT(bounds); i++) {
        build_shape(&t, gpu, bounds[i].family, bounds[i].shape);
        placement_create(&p, gpu, &t, false);
        const double seconds =
            time_ops(&p, &p.op, 1) - LAUNCH_SECONDS - bounds[i].n_launches * START_SECONDS;
        const double least = PS_MAX(t.bytes_moved / VRAM_RATE, t.flops / 2 / F16_RATE);
        require(seconds >= 0.99 * least && seconds <= bounds[i].factor * least,
                "case %zu, %s: %g times its least", i, bounds[i].family, seconds / least);
        placement_destroy(&p);
        trial_destroy(&t);
    }
    gpu->api->close(gpu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(operations_stay_near_their_least_time)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
