#include "runtime/selftest/sample_model.h"

#include <math.h>

#include "base/random.h"
#include "base/size.h"
#include "tools/import/header.h"
#include "tools/import/quantise.h"
#include "tools/import/weights.h"

enum { N_LAYERS = 4, BLOCK = 32, STOCK_BLOCKS = 251 };

typedef struct {
    const char *name;
    ps_type type; /* F32 for a norm's gains */
    ps_family_extent n_out, n_in;
} part;

static const part outer_parts[] = {
    {"token_embd", PS_Q8_0, PS_EXTENT_VOCAB, PS_EXTENT_WIDTH},
    {"output_norm", PS_F32, PS_EXTENT_WIDTH, PS_EXTENT_NONE},
    {"output", PS_Q8_0, PS_EXTENT_VOCAB, PS_EXTENT_WIDTH},
};

static const part layer_parts[] = {
    {"attn_norm", PS_F32, PS_EXTENT_WIDTH, PS_EXTENT_NONE},
    {"attn_q", PS_Q4_0, PS_EXTENT_WIDTH, PS_EXTENT_WIDTH},
    {"attn_k", PS_Q4_0, PS_EXTENT_KV, PS_EXTENT_WIDTH},
    {"attn_v", PS_Q8_0, PS_EXTENT_KV, PS_EXTENT_WIDTH},
    {"attn_output", PS_Q4_0, PS_EXTENT_WIDTH, PS_EXTENT_WIDTH},
    {"ffn_norm", PS_F32, PS_EXTENT_WIDTH, PS_EXTENT_NONE},
    {"ffn_gate", PS_Q4_0, PS_EXTENT_FFN, PS_EXTENT_WIDTH},
    {"ffn_up", PS_Q4_0, PS_EXTENT_FFN, PS_EXTENT_WIDTH},
    {"ffn_down", PS_Q8_0, PS_EXTENT_WIDTH, PS_EXTENT_FFN},
};

static void list_tensor(ps_import_model *model, const char *prefix, const part *p)
{
    const ps_import_config *config = &model->config;
    const uint32_t extents[PS_EXTENT_KINDS] = {
        [PS_EXTENT_NONE] = 1,
        [PS_EXTENT_WIDTH] = config->width,
        [PS_EXTENT_FFN] = config->ffn_width,
        [PS_EXTENT_KV] = config->n_kv_heads * config->head_size,
        [PS_EXTENT_VOCAB] = config->n_vocab,
    };
    ps_import_tensor *tensor = &model->tensors.items[model->tensors.count++];
    *tensor = (ps_import_tensor){.type = p->type,
                                 .is_vector = p->n_in == PS_EXTENT_NONE,
                                 .n_rows = extents[p->n_out],
                                 .n_columns = extents[p->n_in]};
    snprintf(tensor->name, sizeof tensor->name, "%s%s.weight", prefix, p->name);
}

/* Blocks are drawn from a small stock, which is far quicker than quantising each. A matrix keeps
 * the size of its inputs, and gains are about 1. */
static void write_values(ps_outfile *output, const ps_import_tensor *tensor, ps_random *random)
{
    const size_t block_bytes = ps_quant_bytes(tensor->type, BLOCK);
    const double reach = tensor->is_vector ? 0.25 : sqrt(3.0 / (double)tensor->n_columns);
    float stock[STOCK_BLOCKS][BLOCK];
    for (size_t b = 0; b < STOCK_BLOCKS; b++) {
        float values[BLOCK];
        for (size_t i = 0; i < BLOCK; i++)
            stock[b][i] = values[i] =
                (float)(tensor->is_vector + reach * (2 * ps_random_unit(random) - 1));
        if (!tensor->is_vector)
            ps_import_encode(tensor->type, stock[b], values, BLOCK);
    }
    for (uint64_t i = 0; i < tensor->n_rows * tensor->n_columns; i += BLOCK)
        ps_outfile_write(output, stock[ps_random_below(random, STOCK_BLOCKS)], block_bytes);
    ps_import_weights_align(output);
}

ps_status ps_sample_model_write(const char *path, bool is_tiny, ps_error *err)
{
    ps_import_tensor tensors[PS_COUNT(outer_parts) + N_LAYERS * PS_COUNT(layer_parts)];
    ps_import_model model = {
        .name = "selftest",
        .config = {.family = ps_family_find("llama", NULL),
                   .n_layers = N_LAYERS,
                   .width = is_tiny ? 256 : 2048,
                   .ffn_width = is_tiny ? 512 : 5632,
                   .n_heads = is_tiny ? 4 : 16,
                   .n_kv_heads = is_tiny ? 1 : 4,
                   .head_size = is_tiny ? 64 : 128,
                   .n_vocab = 1024,
                   .n_context = 1024,
                   .eps = 1e-5,
                   .rope.base = 1e4},
        .tensors = {tensors, .quant = PS_Q4_0},
    };
    for (size_t i = 0; i < PS_COUNT(outer_parts); i++)
        list_tensor(&model, "", &outer_parts[i]);
    for (size_t i = 0; i < N_LAYERS * PS_COUNT(layer_parts); i++) {
        char prefix[16];
        snprintf(prefix, sizeof prefix, "blk.%zu.", i / PS_COUNT(layer_parts));
        list_tensor(&model, prefix, &layer_parts[i % PS_COUNT(layer_parts)]);
    }

    ps_outfile output;
    ps_status status = ps_outfile_open(&output, path, NULL, err);
    if (status == PS_OK) {
        ps_random random = {1};
        ps_import_header_write(&output, &model);
        for (size_t i = 0; i < PS_COUNT(tensors); i++)
            write_values(&output, &tensors[i], &random);
        status = ps_outfile_commit(&output, err);
    }
    ps_outfile_close(&output);
    return status;
}
