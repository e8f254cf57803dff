#include "engine/blocks.h"

#include <math.h>

typedef struct {
    const ps_workbench *bench;
    const ps_unit *unit;
    const uint8_t *image;
    const ps_tile *tile;
    ps_error *err;
} step;

static ps_status run(const step *s, ps_op op)
{
    return s->bench->api->run(s->bench->queue, &op, s->err);
}

static bool has(const step *s, ps_role role)
{
    return s->unit->weights[role].bytes;
}

static const void *locate(const step *s, const ps_weight *weight)
{
    return weight->bytes ? s->image + weight->at : NULL;
}

/* The tile's part of a buffer that holds all the pass's rows. */
static float *tile_of(const step *s, float *rows, ps_dim width)
{
    return rows + (size_t)s->tile->first_row * s->bench->shape->dims[width];
}

/* Each of the tile's rows is `n_each` vectors, normed apart. */
static ps_status norm(const step *s, ps_role role, float *y, const float *x, const uint32_t *pick,
                      uint32_t n_each)
{
    const ps_shape *shape = s->bench->shape;
    const ps_norm_op op = {
        .x = x,
        .pick = pick,
        .y = y,
        .gain = locate(s, &s->unit->weights[role]),
        .bias = locate(s, &s->unit->biases[role]),
        .n_rows = s->tile->n_rows * n_each,
        .width = s->unit->weights[role].n_out,
        .eps = shape->norm_eps,
        .centre = shape->arch->layer_norm,
    };
    return run(s, (ps_op){.kind = PS_OP_NORM, .norm = op});
}

typedef struct {
    ps_role role;
    float *y;
    bool accumulate;
} target;

static ps_status multiply(const step *s, const float *x, const target *targets, uint32_t n_targets)
{
    ps_matmul_op op = {
        .x = x,
        .n_rows = s->tile->n_rows,
        .n_in = s->unit->weights[targets[0].role].n_in,
        .n_products = n_targets,
    };
    for (uint32_t i = 0; i < n_targets; i++) {
        const ps_role role = targets[i].role;
        op.products[i] = (ps_product){
            .weights = locate(s, &s->unit->weights[role]),
            .type = s->unit->weights[role].type,
            .n_out = s->unit->weights[role].n_out,
            .bias = locate(s, &s->unit->biases[role]),
            .y = targets[i].y,
            .y_stride = s->bench->shape->dims[ps_roles[role].n_out],
            .accumulate = targets[i].accumulate,
        };
    }
    return run(s, (ps_op){.kind = PS_OP_MATMUL, .matmul = op});
}

/* Stores the tile's keys and values, then leaves each query's mixture of values in `attended`. */
static ps_status attend(const step *s)
{
    const ps_workbench *bench = s->bench;
    const ps_shape *shape = bench->shape;
    const ps_activations *a = &bench->activations;
    const ps_tile *tile = s->tile;
    ps_f16 *keys = bench->kv + 2 * bench->kv_values * s->unit->layer;
    const ps_kv_view kv = {
        .keys = keys,
        .values = keys + bench->kv_values,
        .page_table = bench->inputs.page_table,
        .rows = bench->inputs.kv_rows + tile->first_row,
        .n_rows = tile->n_rows,
        .n_heads = shape->n_heads,
        .n_kv_heads = shape->n_kv_heads,
        .head_size = shape->dims[PS_DIM_HEAD],
    };
    const ps_rope_store_op store = {
        .kv = kv,
        .q = a->q,
        .k = a->k,
        .v = a->v,
        .turns = bench->inputs.turns + (size_t)tile->first_row * shape->rope.n_turns * 2,
        .n_turns = shape->rope.n_turns,
        .style = shape->arch->rope_style,
    };
    PS_TRY(run(s, (ps_op){.kind = PS_OP_ROPE_STORE, .rope_store = store}));

    const ps_attend_op mix = {
        .kv = kv,
        .masks = bench->inputs.masks,
        .groups = bench->inputs.groups + tile->first_group,
        .n_groups = tile->n_groups,
        .max_group_rows = tile->max_group_rows,
        .max_slots = tile->max_slots,
        .q = a->q,
        .out = a->attended,
        .scale = 1 / sqrtf((float)kv.head_size),
    };
    return run(s, (ps_op){.kind = PS_OP_ATTEND, .attend = mix});
}

static ps_status attend_on_gpu(const step *s)
{
    const ps_workbench *gpu = s->bench->gpu;
    const ps_activations *here = &s->bench->activations;
    const ps_activations *there = &gpu->activations;
    const size_t query_bytes = sizeof(float) * s->tile->n_rows * gpu->shape->dims[PS_DIM_QUERIES];
    const size_t key_bytes = sizeof(float) * s->tile->n_rows * gpu->shape->dims[PS_DIM_KEYS];
    PS_TRY(ps_carry(&gpu->carrier, PS_VRAM, here->q, there->q, query_bytes, s->err));
    PS_TRY(ps_carry(&gpu->carrier, PS_VRAM, here->k, there->k, key_bytes, s->err));
    PS_TRY(ps_carry(&gpu->carrier, PS_VRAM, here->v, there->v, key_bytes, s->err));
    PS_TRY(attend(&(step){gpu, s->unit, NULL, s->tile, s->err}));
    PS_TRY(ps_carry(&gpu->carrier, PS_RAM, here->attended, there->attended, query_bytes, s->err));
    return ps_carry_wait(&gpu->carrier, s->err);
}

static ps_status attention_block(const step *s)
{
    const ps_shape *shape = s->bench->shape;
    const ps_activations *a = &s->bench->activations;
    float *x = tile_of(s, s->bench->inputs.x, PS_DIM_WIDTH);

    /* A parallel FFN's input is taken now, before attention adds to x. */
    float *normed = a->ffn_input ? tile_of(s, a->ffn_input, PS_DIM_WIDTH) : a->normed;
    PS_TRY(norm(s, PS_ATTN_NORM, normed, x, NULL, 1));
    if (has(s, PS_ATTN_NORM_2)) {
        normed = a->normed;
        PS_TRY(norm(s, PS_ATTN_NORM_2, normed, x, NULL, 1));
    }
    const target qkv[] = {
        {PS_ATTN_Q, a->q, false}, {PS_ATTN_K, a->k, false}, {PS_ATTN_V, a->v, false}};
    PS_TRY(multiply(s, normed, qkv, 3));
    if (has(s, PS_ATTN_Q_NORM))
        PS_TRY(norm(s, PS_ATTN_Q_NORM, a->q, a->q, NULL, shape->n_heads));
    if (has(s, PS_ATTN_K_NORM))
        PS_TRY(norm(s, PS_ATTN_K_NORM, a->k, a->k, NULL, shape->n_kv_heads));
    if (!s->tile->is_rehearsal)
        PS_TRY(s->bench->gpu ? attend_on_gpu(s) : attend(s));
    return multiply(s, a->attended, &(target){PS_ATTN_OUT, x, true}, 1);
}

static ps_status ffn_block(const step *s)
{
    const ps_shape *shape = s->bench->shape;
    const ps_activations *a = &s->bench->activations;
    float *x = tile_of(s, s->bench->inputs.x, PS_DIM_WIDTH);

    float *normed = a->ffn_input ? tile_of(s, a->ffn_input, PS_DIM_WIDTH) : a->normed;
    if (!a->ffn_input)
        PS_TRY(norm(s, PS_FFN_NORM, normed, x, NULL, 1));
    const target widen[] = {{PS_FFN_UP, a->up, false}, {PS_FFN_GATE, a->gate, false}};
    PS_TRY(multiply(s, normed, widen, a->gate ? 2 : 1));

    const ps_activate_op activate = {
        .x = a->gate ? a->gate : a->up,
        .up = a->gate ? a->up : NULL,
        .n = (size_t)s->tile->n_rows * shape->dims[PS_DIM_HIDDEN],
        .function = shape->arch->activation,
    };
    PS_TRY(run(s, (ps_op){.kind = PS_OP_ACTIVATE, .activate = activate}));
    return multiply(s, activate.x, &(target){PS_FFN_DOWN, x, true}, 1);
}

static ps_status output_block(const step *s)
{
    const ps_workbench *bench = s->bench;
    float *picked = tile_of(s, bench->activations.picked, PS_DIM_WIDTH);
    if (has(s, PS_OUTPUT_NORM) && !s->tile->is_rehearsal)
        PS_TRY(norm(s, PS_OUTPUT_NORM, picked, bench->inputs.x,
                    bench->inputs.picks + s->tile->first_row, 1));
    float *logits = tile_of(s, bench->activations.exchange.logits, PS_DIM_VOCAB);
    return multiply(s, picked, &(target){PS_OUTPUT, logits + s->unit->first_out, false}, 1);
}

ps_status ps_block_run(const ps_workbench *bench, const ps_unit *unit, const uint8_t *image,
                       const ps_tile *tile, ps_error *err)
{
    static ps_status (*const blocks[PS_BLOCKS])(const step *) = {
        [PS_BLOCK_ATTENTION] = attention_block,
        [PS_BLOCK_FFN] = ffn_block,
        [PS_BLOCK_OUTPUT] = output_block,
    };
    return blocks[unit->block](&(step){bench, unit, image, tile, err});
}
