/* Residual streams. One stream of one row stays in the first-level cache from step to step, so
 * memory is crossed once. */
#include <math.h>

#include "kernels/cpu/norm.h"

enum { STREAM_STRIP = 512 };

INLINE void add_share(float *stream, const float *x, float share, size_t n)
{
    for (size_t i = 0; i < n; i += WORDS) {
        const vf old = v_load_some(stream + i, n - i);
        v_store_some(stream + i, v_fma(v_splat(share), v_load_some(x + i, n - i), old), n - i);
    }
}

INLINE float share_of(float gate)
{
    return v_sigmoid(v_splat(gate))[0];
}

/* An item is [row][stream]. */
static void write_streams(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const ps_streams_write_op op = *(const ps_streams_write_op *)job;
    const size_t n = op.width;
    for (size_t item = first; item < end; item++) {
        const size_t row = item / op.n_streams;
        float *stream = op.streams + item * n;
        if (op.update == PS_STREAMS_COPY)
            memcpy(stream, op.result + row * n, n * sizeof *stream);
        else if (op.update == PS_STREAMS_GATED)
            add_share(stream, op.result + row * n, 2 * share_of(op.gates[item]), n);
        else if (op.update == PS_STREAMS_ADD)
            add_share(stream, op.result + item * n, 1, n);
        if (!op.gain)
            continue;
        const float *gain = op.gain + item % op.n_streams * n;
        ISA(rms_norm)(op.normed + item * n, stream, gain, op.width, op.eps, op.scale);
    }
}

void ISA(streams_write)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_streams_write_op *op = &any->streams_write;
    ps_pool_run(context->pool, write_streams, op, op->n_rows * op->n_streams, grain_for(op->width));
}

/* An item is [row][strip]. */
static void read_strips(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const ps_streams_read_op op = *(const ps_streams_read_op *)job;
    const size_t width = op.width, stride = op.n_streams * width,
                 n_strips = ps_div_up(width, STREAM_STRIP);
    for (size_t item = first; item < end; item++) {
        const size_t row = item / n_strips, start = item % n_strips * STREAM_STRIP;
        const size_t stop = PS_MIN(start + STREAM_STRIP, width);
        for (size_t i = start; i < stop; i += WORDS) {
            vf sum = {0};
            for (size_t at = row * stride + i; at < (row + 1) * stride; at += width) {
                /* The hardware follows only a few of these many arrays at once. */
                prefetch_far(op.gates, (at + stride) * sizeof(float));
                prefetch_far(op.normed, (at + stride) * sizeof(float));
                sum = v_fma(v_sigmoid(v_load_some(op.gates + at, stop - i)),
                            v_load_some(op.normed + at, stop - i), sum);
            }
            v_store_some(op.y + row * width + i, sum, stop - i);
        }
    }
}

void ISA(streams_read)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_streams_read_op *op = &any->streams_read;
    ps_pool_run(context->pool, read_strips, op,
                op->n_rows * (uint32_t)ps_div_up(op->width, STREAM_STRIP),
                grain_for((size_t)2 * op->n_streams * PS_MIN(STREAM_STRIP, op->width)));
}

static float match_share(const float *query, const float *key, size_t n)
{
    vf sums = {0};
    for (size_t i = 0; i < n; i += WORDS)
        sums = v_fma(v_load_some(query + i, n - i), v_load_some(key + i, n - i), sums);
    const float m = v_sum(sums) / sqrtf((float)n);
    const float size = fabsf(m) < 1e-6F ? 1e-6F : fabsf(m); /* fmaxf would hide a NaN */
    return share_of(m == 0 ? 0 : copysignf(sqrtf(size), m));
}

/* An item is [row][stream]. */
static void match_streams(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const ps_streams_match_op op = *(const ps_streams_match_op *)job;
    const size_t n = op.width;
    for (size_t item = first; item < end; item++) {
        const size_t gains = item % op.n_streams * n;
        const float *value = op.value + item / op.n_streams * n;
        float *key = op.keys + item * n;
        ISA(rms_norm)(key, key, op.key_gain + gains, op.width, op.eps, 1);
        const float share = match_share(op.queries + item * n, key, n);
        add_share(op.streams + item * n, value, share, n);
        for (size_t i = 0; i < n; i += WORDS)
            v_store_some(key + i, share * v_load_some(value + i, n - i), n - i);
        ISA(rms_norm)(key, key, op.out_gain + gains, op.width, op.eps, 1);
    }
}

void ISA(streams_match)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_streams_match_op *op = &any->streams_match;
    ps_pool_run(context->pool, match_streams, op, op->n_rows * op->n_streams,
                grain_for((size_t)2 * op->width));
}
