/* What follows from the descriptions of a model's layers. */
#include <string.h>

#include "base/size.h"
#include "model/shape.h"

uint32_t ps_layer_dim(const ps_shape *shape, const ps_layer *layer, ps_dim dim)
{
    const uint32_t dims[PS_DIMS] = {
        [PS_DIM_ONE] = 1,
        [PS_DIM_EMBD] = shape->n_embd,
        [PS_DIM_JOINED] = shape->is_mtp ? 2 * shape->n_embd : 0,
        [PS_DIM_HEAD] = layer->head_size,
        [PS_DIM_HEADS] = layer->n_heads,
        [PS_DIM_QUERIES] = layer->n_queries,
        [PS_DIM_Q_OUT] = layer->n_queries + layer->n_gates,
        [PS_DIM_KEYS] = layer->n_keys,
        [PS_DIM_FF] = layer->n_ff_exp ? layer->n_ff_exp : layer->n_ff,
        [PS_DIM_SHARED] = layer->n_ff_shexp,
        [PS_DIM_EXPERTS] = shape->n_experts,
        [PS_DIM_VOCAB] = shape->n_vocab,
        [PS_DIM_DELTA_HEAD] = layer->delta.head_size,
        [PS_DIM_DELTA_HEADS] = layer->delta.n_heads,
        [PS_DIM_DELTA_VALUES] = layer->delta.n_heads * layer->delta.head_size,
        [PS_DIM_CHANNELS] = (uint32_t)PS_DELTA_CHANNELS(layer->delta),
        [PS_DIM_TAPS] = layer->delta.n_taps,
    };
    return dims[dim];
}

/* A state counts as one slot, which each row reads, decays and adds to. */
static ps_cache_shape cache_of(const ps_layer *layer)
{
    if (layer->mixer == PS_BLOCK_DELTA)
        return (ps_cache_shape){
            PS_CACHE_STATE, .slot_macs = 3 * PS_DELTA_MATRIX_FLOATS(layer->delta),
            PS_DELTA_STATE_FLOATS(layer->delta), PS_DELTA_NOTE_FLOATS(layer->delta)};
    return (ps_cache_shape){layer->window ? PS_CACHE_WINDOW : PS_CACHE_FULL, layer->window,
                            layer->n_keys, .slot_macs = (uint64_t)2 * layer->n_queries};
}

/* False if the cache is new, and there is no room for it. */
static bool assign_cache(ps_shape *shape, ps_layer *layer)
{
    const ps_cache_shape cache = cache_of(layer);
    for (layer->cache = 1; layer->cache < PS_MAX_CACHES; layer->cache++) {
        ps_cache_shape *known = &shape->caches[layer->cache];
        if (known->kind == PS_CACHE_NONE)
            *known = cache;
        if (memcmp(known, &cache, sizeof cache) == 0)
            return true;
    }
    return false;
}

/* All layers with a window have the same one, and likewise with a delta net. */
static void widen(ps_layer *largest, const ps_layer *layer)
{
    largest->n_heads = PS_MAX(largest->n_heads, layer->n_heads);
    largest->n_kv_heads = PS_MAX(largest->n_kv_heads, layer->n_kv_heads);
    largest->head_size = PS_MAX(largest->head_size, layer->head_size);
    largest->n_queries = PS_MAX(largest->n_queries, layer->n_queries);
    largest->n_keys = PS_MAX(largest->n_keys, layer->n_keys);
    largest->n_gates = PS_MAX(largest->n_gates, layer->n_gates);
    largest->window = PS_MAX(largest->window, layer->window);
    largest->delta = layer->delta.n_heads ? layer->delta : largest->delta;
    largest->n_ff = PS_MAX(largest->n_ff, layer->n_ff);
    largest->n_ff_exp = PS_MAX(largest->n_ff_exp, layer->n_ff_exp);
    largest->n_ff_shexp = PS_MAX(largest->n_ff_shexp, layer->n_ff_shexp);
    largest->has_ffn_gate |= layer->has_ffn_gate;
    largest->is_parallel |= layer->is_parallel;
}

ps_status ps_shape_sum_up(ps_shape *shape, const char *path, ps_error *err)
{
    ps_layer *const end = shape->layers + shape->n_layers;
    shape->largest = (ps_layer){0};
    shape->n_all_experts = shape->odd_head_size = 0;
    memset(shape->caches, 0, sizeof shape->caches);
    for (ps_layer *layer = shape->layers; layer < end; layer++) {
        widen(&shape->largest, layer);
        if (layer->head_size % PS_KV_BLOCK)
            shape->odd_head_size = layer->head_size;
        layer->first_expert = shape->n_all_experts;
        shape->n_all_experts += layer->n_ff_exp ? shape->n_experts : 0;
    }
    for (ps_cache_kind kind = 0; kind < PS_CACHE_KINDS; kind++)
        for (ps_layer *layer = shape->layers; layer < end; layer++)
            if (cache_of(layer).kind == kind && !assign_cache(shape, layer))
                return ps_fail(err, PS_UNSUPPORTED,
                               "%s has layers with over %d different sizes of attention, which is "
                               "more than penstock supports",
                               path, PS_MAX_CACHES - 1);
    return PS_OK;
}
