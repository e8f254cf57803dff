#include "engine/blocks.h"

#include <math.h>

typedef struct {
    const ps_station *station;
    const ps_workbench *bench;
    const ps_unit *unit;
    const ps_tile *tile;
    float *x;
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
    return weight->bytes ? s->station->image + weight->at : NULL;
}

/* In the tile, where it has one. */
static float *ffn_input(const step *s)
{
    const ps_shape *shape = s->bench->shape;
    const size_t plane = (size_t)s->bench->workload->tile_rows * shape->dims[PS_DIM_WIDTH];
    return ps_tile_has_ffn_input(shape) ? s->x + plane : s->bench->activations.normed;
}

/* Each of the tile's rows is `n_each` vectors, normed apart. */
static ps_status norm(const step *s, ps_role role, float *y, const float *x, uint32_t n_each)
{
    const ps_shape *shape = s->bench->shape;
    const ps_norm_op op = {
        .x = x,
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

static ps_product product(const step *s, ps_role role, float *y, bool accumulate)
{
    return (ps_product){
        .weights = locate(s, &s->unit->weights[role]),
        .type = s->unit->weights[role].type,
        .n_out = s->unit->weights[role].n_out,
        .bias = locate(s, &s->unit->biases[role]),
        .y = y,
        .y_stride = s->bench->shape->dims[ps_roles[role].n_out],
        .accumulate = accumulate,
    };
}

static ps_status multiply(const step *s, ps_matmul_op op)
{
    return run(s, (ps_op){.kind = PS_OP_MATMUL, .matmul = op});
}

/* Adds the tile's product with a matrix to the residual stream. */
static ps_status add_product(const step *s, ps_role role, const float *x)
{
    return multiply(s, (ps_matmul_op){x, s->tile->n_rows, s->unit->weights[role].n_in, 1,
                                      .products = {product(s, role, s->x, true)}});
}

static ps_kv_view view_kv(const ps_station *station)
{
    const ps_workbench *bench = station->attender;
    return (ps_kv_view){
        .kept = station->kv,
        .passing = bench->activations.passing_kv,
        .types = bench->workload->kv_types,
        .page_table = bench->inputs.page_table,
        .n_heads = bench->shape->n_heads,
        .n_kv_heads = bench->shape->n_kv_heads,
        .head_size = bench->shape->dims[PS_DIM_HEAD],
    };
}

ps_status ps_block_move(const ps_station *station, uint32_t n_groups, ps_error *err)
{
    const ps_workbench *bench = station->attender;
    const ps_move_op op = {view_kv(station), bench->inputs.moves, bench->inputs.move_groups,
                           n_groups};
    return n_groups ? bench->api->run(bench->queue, &(ps_op){PS_OP_MOVE, .move = op}, err) : PS_OK;
}

ps_status ps_block_attend(const ps_station *station, const ps_tile *tile, ps_error *err)
{
    const ps_workbench *bench = station->attender;
    const ps_shape *shape = bench->shape;
    const ps_activations *a = &bench->activations;
    ps_kv_view kv = view_kv(station);
    kv.rows = bench->inputs.kv_rows + tile->first_row;
    kv.n_rows = tile->n_rows;
    const ps_rope_store_op store = {
        .kv = kv,
        .q = a->q,
        .k = a->k,
        .v = a->v,
        .turns = bench->inputs.turns + (size_t)tile->first_row * shape->rope.n_turns * 2,
        .n_turns = shape->rope.n_turns,
        .style = shape->arch->rope_style,
    };
    PS_TRY(bench->api->run(bench->queue, &(ps_op){PS_OP_ROPE_STORE, .rope_store = store}, err));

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
    return bench->api->run(bench->queue, &(ps_op){PS_OP_ATTEND, .attend = mix}, err);
}

/* Attention runs where its KV is. The CPU waits for what the GPU sends it. */
static ps_status attend_across(const step *s)
{
    const ps_workbench *attender = s->station->attender;
    const ps_workbench *gpu = attender->is_host ? s->bench : attender;
    const ps_activations *host = &(attender->is_host ? attender : s->bench)->activations;
    const ps_activations *card = &gpu->activations;
    const ps_tier there = attender->is_host ? PS_RAM : PS_VRAM;
    const ps_tier back = attender->is_host ? PS_VRAM : PS_RAM;
    const size_t query_bytes = sizeof(float) * s->tile->n_rows * gpu->shape->dims[PS_DIM_QUERIES];
    const size_t key_bytes = sizeof(float) * s->tile->n_rows * gpu->shape->dims[PS_DIM_KEYS];
    PS_TRY(ps_carry(&gpu->carrier, there, host->q, card->q, query_bytes, s->err));
    PS_TRY(ps_carry(&gpu->carrier, there, host->k, card->k, key_bytes, s->err));
    PS_TRY(ps_carry(&gpu->carrier, there, host->v, card->v, key_bytes, s->err));
    if (there == PS_RAM)
        PS_TRY(ps_carry_wait(&gpu->carrier, s->err));
    PS_TRY(ps_block_attend(s->station, s->tile, s->err));
    PS_TRY(ps_carry(&gpu->carrier, back, host->attended, card->attended, query_bytes, s->err));
    return back == PS_RAM ? ps_carry_wait(&gpu->carrier, s->err) : PS_OK;
}

static ps_status attention_block(const step *s)
{
    const ps_shape *shape = s->bench->shape;
    const ps_activations *a = &s->bench->activations;

    /* A parallel FFN's input is taken now, before attention adds to x. */
    float *normed = ps_has_parallel_ffn(shape) ? ffn_input(s) : a->normed;
    PS_TRY(norm(s, PS_ATTN_NORM, normed, s->x, 1));
    if (has(s, PS_ATTN_NORM_2)) {
        normed = a->normed;
        PS_TRY(norm(s, PS_ATTN_NORM_2, normed, s->x, 1));
    }
    PS_TRY(multiply(s, (ps_matmul_op){normed, s->tile->n_rows, shape->dims[PS_DIM_WIDTH], 3,
                                      .products = {product(s, PS_ATTN_Q, a->q, false),
                                                   product(s, PS_ATTN_K, a->k, false),
                                                   product(s, PS_ATTN_V, a->v, false)}}));
    if (has(s, PS_ATTN_Q_NORM))
        PS_TRY(norm(s, PS_ATTN_Q_NORM, a->q, a->q, shape->n_heads));
    if (has(s, PS_ATTN_K_NORM))
        PS_TRY(norm(s, PS_ATTN_K_NORM, a->k, a->k, shape->n_kv_heads));
    if (s->station->attender == s->bench)
        PS_TRY(ps_block_attend(s->station, s->tile, s->err));
    else if (s->station->attender)
        PS_TRY(attend_across(s));
    return add_product(s, PS_ATTN_OUT, a->attended);
}

static ps_status feed_forward(const step *s, const float *normed)
{
    const ps_shape *shape = s->bench->shape;
    const ps_activations *a = &s->bench->activations;
    PS_TRY(multiply(s, (ps_matmul_op){normed, s->tile->n_rows, shape->dims[PS_DIM_WIDTH],
                                      a->gate ? 2 : 1,
                                      .products = {product(s, PS_FFN_UP, a->up, false),
                                                   product(s, PS_FFN_GATE, a->gate, false)}}));

    const ps_activate_op activate = {
        .x = a->gate ? a->gate : a->up,
        .up = a->gate ? a->up : NULL,
        .n = (size_t)s->tile->n_rows * shape->dims[PS_DIM_HIDDEN],
        .function = shape->arch->activation,
    };
    PS_TRY(run(s, (ps_op){.kind = PS_OP_ACTIVATE, .activate = activate}));
    return add_product(s, PS_FFN_DOWN, activate.x);
}

/* A router only scores the experts here: they follow once it has seen every tile. Any matrices
 * beside it are those of a shared expert. */
static ps_status ffn_block(const step *s)
{
    const ps_shape *shape = s->bench->shape;
    float *normed = ffn_input(s);
    if (!ps_has_parallel_ffn(shape))
        PS_TRY(norm(s, PS_FFN_NORM, normed, s->x, 1));
    if (has(s, PS_FFN_ROUTER)) {
        float *gates =
            s->bench->activations.gates + (size_t)s->tile->first_row * shape->dims[PS_DIM_EXPERTS];
        PS_TRY(multiply(s, (ps_matmul_op){normed, s->tile->n_rows, shape->dims[PS_DIM_WIDTH], 1,
                                          .products = {product(s, PS_FFN_ROUTER, gates, false)}}));
    }
    return has(s, PS_FFN_UP) ? feed_forward(s, normed) : PS_OK;
}

/* Readies the product of some picked rows, side by side, with this slice of the output matrix. */
static ps_status gather(const step *s, const ps_picks *picks, float *y, ps_matmul_op *op)
{
    const uint32_t width = s->bench->shape->dims[PS_DIM_WIDTH];
    float *gathered = s->bench->activations.normed;
    *op = (ps_matmul_op){picks->is_scattered ? gathered : s->x + (size_t)picks->first_row * width,
                         picks->count, width, 1, .products = {product(s, PS_OUTPUT, y, false)}};
    const ps_gather_op pick = {s->x, s->bench->inputs.picks + picks->at, gathered, picks->count,
                               width};
    return picks->is_scattered ? run(s, (ps_op){PS_OP_GATHER, .gather = pick}) : PS_OK;
}

static ps_status find_logits(const step *s, const ps_picks *picks)
{
    const size_t at = (size_t)picks->first * s->bench->shape->dims[PS_DIM_VOCAB];
    ps_matmul_op op;
    PS_TRY(gather(s, picks, s->bench->activations.logits + at + s->unit->first_out, &op));
    return multiply(s, op);
}

/* The logits never exist together: each stretch goes through the FFN's scratch. */
static ps_status find_scores(const step *s, const ps_picks *picks)
{
    const ps_activations *a = &s->bench->activations;
    const uint32_t stretch = s->bench->shape->dims[PS_DIM_HIDDEN];
    ps_matmul_op op;
    PS_TRY(gather(s, picks, a->up, &op));
    const ps_product whole = op.products[0];
    const size_t row_bytes = ps_quant_bytes(whole.type, op.n_in);
    for (uint32_t first = 0; first < whole.n_out; first += stretch) {
        ps_product *part = &op.products[0];
        part->weights = (const uint8_t *)whole.weights + first * row_bytes;
        part->bias = whole.bias ? whole.bias + first : NULL;
        part->y_stride = part->n_out = PS_MIN(stretch, whole.n_out - first);
        PS_TRY(multiply(s, op));
        const ps_score_op score = {
            .logits = a->up,
            .targets = s->bench->inputs.targets + picks->first,
            .scores = a->scores + picks->first,
            .n_rows = picks->count,
            .first_token = s->unit->first_out + first,
            .n_tokens = part->n_out,
            .n_top = s->station->n_top,
        };
        PS_TRY(run(s, (ps_op){PS_OP_SCORE, .score = score}));
    }
    return PS_OK;
}

static ps_status output_block(const step *s)
{
    const ps_picks *picks = s->tile->picks;
    if (has(s, PS_OUTPUT_NORM) && !s->station->is_normed)
        PS_TRY(norm(s, PS_OUTPUT_NORM, s->x, s->x, 1));
    if (picks[PS_WANTS_LOGITS].count)
        PS_TRY(find_logits(s, &picks[PS_WANTS_LOGITS]));
    return picks[PS_WANTS_SCORE].count ? find_scores(s, &picks[PS_WANTS_SCORE]) : PS_OK;
}

ps_status ps_block_run(const ps_station *station, const ps_tile *tile, float *x, ps_error *err)
{
    static ps_status (*const blocks[PS_BLOCKS])(const step *) = {
        [PS_BLOCK_ATTENTION] = attention_block,
        [PS_BLOCK_FFN] = ffn_block,
        [PS_BLOCK_OUTPUT] = output_block,
    };
    return blocks[station->unit->block](
        &(step){station, station->bench, station->unit, tile, x, err});
}
