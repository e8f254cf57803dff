/* Residual streams. */
#include <math.h>

#include "base/size.h"
#include "kernels/check/cases.h"

#define GATE_REACH 12.0F
/* As for any norm: outputs are below 8, and rest on float32 sums good to about 2^-20. */
#define NORM_TOLERANCE (8 * 0x1p-20F)

static void allow_all(const buffer *b, float within)
{
    for (size_t i = 0; i < b->bytes / sizeof(float); i++)
        b->within[i] = within;
}

static void add_gain(trial *t, const char *name, const float **field, const streams_shape *shape)
{
    trial_add_floats(t, name, field, INPUT, (size_t)shape->n_streams * shape->width,
                     t->device->weight_alignment, 2);
}

static void build_write(trial *t, const case_shape *any)
{
    const streams_shape *shape = &any->streams;
    const ps_streams_update update = shape->update;
    ps_streams_write_op *op = &t->op.streams_write;
    t->op.kind = PS_OP_STREAMS_WRITE;
    *op = (ps_streams_write_op){.update = update,
                                .n_rows = shape->n_rows,
                                .n_streams = shape->n_streams,
                                .width = shape->width,
                                .eps = 1e-6F,
                                .scale = shape->width % 8 ? 0.3F : 1};
    t->limits.n_rows = shape->n_rows;

    const size_t n_items = (size_t)op->n_rows * op->n_streams, n = n_items * op->width;
    const size_t n_results = update == PS_STREAMS_ADD ? n : n / op->n_streams;
    const buffer *streams =
        trial_add(t, "streams", &op->streams, OUTPUT_F32, n * sizeof(float), 16);
    if (update != PS_STREAMS_COPY)
        trial_fill(t, streams->data, n, shape->reach);
    if (update != PS_STREAMS_KEEP)
        trial_add_floats(t, "result", &op->result, INPUT, n_results, 16, shape->reach);
    /* The other updates are exact, or rounded once. A fast exp is good to about 2^-20. */
    if (update == PS_STREAMS_GATED) {
        trial_add_floats(t, "gates", &op->gates, INPUT, n_items, 4, GATE_REACH);
        allow_all(streams, 2 * 0x1p-20F * shape->reach);
    }
    if (!shape->lacks_norm) {
        add_gain(t, "gain", &op->gain, shape);
        allow_all(trial_add(t, "normed", &op->normed, OUTPUT_F32, streams->bytes, 16),
                  NORM_TOLERANCE);
    }
    const size_t n_passes =
        (update != PS_STREAMS_COPY) + (update != PS_STREAMS_KEEP) + !shape->lacks_norm;
    t->flops = 6.0 * (double)n;
    t->bytes_moved = (double)((n_passes * n + (op->result ? n_results : 0)) * sizeof(float));
}

static void build_read(trial *t, const case_shape *any)
{
    const streams_shape *shape = &any->streams;
    ps_streams_read_op *op = &t->op.streams_read;
    t->op.kind = PS_OP_STREAMS_READ;
    *op = (ps_streams_read_op){
        .n_rows = shape->n_rows, .n_streams = shape->n_streams, .width = shape->width};
    t->limits.n_rows = shape->n_rows;

    const size_t n_y = (size_t)op->n_rows * op->width, n = n_y * op->n_streams;
    trial_add_floats(t, "normed", &op->normed, INPUT, n, 16, 4);
    trial_add_floats(t, "gates", &op->gates, INPUT, n, 16, GATE_REACH * shape->reach);
    /* Each term is below 4, and its fast exp is good to about 2^-20. */
    allow_all(trial_add(t, "y", &op->y, OUTPUT_F32, n_y * sizeof(float), 16),
              4 * 0x1p-20F * (float)op->n_streams);
    t->flops = 6.0 * (double)n;
    t->bytes_moved = (double)((2 * n + n_y) * sizeof(float));
}

/* The square root magnifies the rounding of a match near zero, and its sign makes a jump there. So
 * a query is turned towards its key or away from it, until the match is far from zero. Then some
 * are made zero, and some so small that the floor under the root takes over. */
static void aim_query(const ps_streams_match_op *op, size_t item)
{
    static const float factors[] = {1, -1, 1e-9F, 0, -1e-9F, 10, -0.1F};
    const size_t n = op->width;
    const float *key = op->keys + item * n, *gain = op->key_gain + item % op->n_streams * n;
    float *query = (float *)op->queries + item * n;
    for (size_t i = 0; i < n; i++) {
        const float towards = copysignf(query[i], key[i] * gain[i]);
        query[i] = (i % 4 == 3 ? -towards / 8 : towards) * factors[item % PS_COUNT(factors)] * 4 /
                   sqrtf((float)n);
    }
}

static void build_match(trial *t, const case_shape *any)
{
    const streams_shape *shape = &any->streams;
    ps_streams_match_op *op = &t->op.streams_match;
    t->op.kind = PS_OP_STREAMS_MATCH;
    *op = (ps_streams_match_op){.n_rows = shape->n_rows,
                                .n_streams = shape->n_streams,
                                .width = shape->width,
                                .eps = 1e-6F};
    t->limits.n_rows = shape->n_rows;

    const size_t n_items = (size_t)op->n_rows * op->n_streams, n = n_items * op->width;
    const size_t n_values = (size_t)op->n_rows * op->width;
    /* A share rests on three sums and a fast exp, each good to about 2^-20. */
    allow_all(trial_add_floats(t, "streams", &op->streams, OUTPUT_F32, n, 16, shape->reach),
              4 * 0x1p-20F * shape->reach);
    allow_all(trial_add_floats(t, "keys", &op->keys, OUTPUT_F32, n, 16, shape->reach),
              NORM_TOLERANCE);
    trial_add_floats(t, "queries", &op->queries, INPUT, n, 16, 1);
    trial_add_floats(t, "value", &op->value, INPUT, n_values, 16, shape->reach);
    add_gain(t, "key gain", &op->key_gain, shape);
    add_gain(t, "out gain", &op->out_gain, shape);
    for (size_t item = 0; item < n_items; item++)
        aim_query(op, item);
    t->flops = 12.0 * (double)n;
    t->bytes_moved = (double)((5 * n + n_values) * sizeof(float));
}

/* Each is tried with every operation, and with every update. */
static const streams_shape shapes[] = {
    {QUICK, 1, 1, 4, .reach = 1},      {QUICK, 1, 4, 2560, .reach = 1},
    {QUICK, 9, 3, 100, .reach = 1e6F}, {QUICK, 2, 8, 516, .reach = 1e-3F},
    {QUICK, 35, 4, 64, .reach = 1},    {QUICK, 1, 2, 8228, .reach = 30},
    {QUICK, 2, 4, 2048, .reach = 1}, /* Qwen4-35B */
    {WIDE, 70, 4, 2048, .reach = 1},   {WIDE, 35000, 2, 16, .reach = 1},
    {BENCH, 1, 4, 2560, .reach = 1},   {BENCH, 1024, 4, 2560, .reach = 1},
};

static void add(case_list *list, build_fn *build, streams_shape shape, const char *name)
{
    add_case(list, shape.set, build, (case_shape){.streams = shape},
             "streams/%s%s/streams=%u/width=%u/rows=%u", name, shape.lacks_norm ? "-only" : "",
             shape.n_streams, shape.width, shape.n_rows);
}

void list_streams_cases(case_list *list)
{
    static const char *const updates[] = {"write/keep", "write/copy", "write/gated", "write/add"};
    for (size_t i = 0; i < PS_COUNT(shapes); i++) {
        streams_shape shape = shapes[i];
        add(list, build_read, shape, "read");
        add(list, build_match, shape, "match");
        for (shape.update = 0; shape.update < PS_COUNT(updates); shape.update++) {
            shape.lacks_norm = false;
            add(list, build_write, shape, updates[shape.update]);
            shape.lacks_norm = true;
            if (shape.set == QUICK && i % 2 == 0)
                add(list, build_write, shape, updates[shape.update]);
        }
    }
}
