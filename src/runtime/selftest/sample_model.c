#include "runtime/selftest/sample_model.h"

#include <math.h>

#include "base/random.h"
#include "base/size.h"
#include "tools/import/header.h"
#include "tools/import/quantise.h"
#include "tools/import/weights.h"

enum { N_LAYERS = 4, BLOCK = 32, STOCK_BLOCKS = 251 };

typedef struct {
    ps_role role;
    ps_type type; /* F32 for a norm's gains */
} part;

static const part outer_parts[] = {
    {PS_TOKEN_TABLE, PS_Q8_0}, {PS_OUTPUT_NORM, PS_F32}, {PS_OUTPUT, PS_Q8_0}};

static const part layer_parts[] = {
    {PS_ATTN_NORM, PS_F32}, {PS_ATTN_Q, PS_Q4_0},   {PS_ATTN_K, PS_Q4_0},
    {PS_ATTN_V, PS_Q8_0},   {PS_ATTN_OUT, PS_Q4_0}, {PS_FFN_NORM, PS_F32},
    {PS_FFN_GATE, PS_Q4_0}, {PS_FFN_UP, PS_Q4_0},   {PS_FFN_DOWN, PS_Q8_0},
};

static void list_tensor(ps_import_model *model, int layer, const part *p)
{
    ps_import_tensor *tensor = &model->tensors.items[model->tensors.count++];
    *tensor = ps_import_describe(&model->config, p->role, layer, false);
    tensor->type = p->type;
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
        .config = {.n_layers = N_LAYERS,
                   .n_embd = is_tiny ? 256 : 2048,
                   .n_ff = is_tiny ? 512 : 5632,
                   .n_heads = is_tiny ? 4 : 16,
                   .n_kv_heads = is_tiny ? 1 : 4,
                   .head_size = is_tiny ? 64 : 128,
                   .n_vocab = 1024,
                   .n_context = 1024,
                   .eps = 1e-5,
                   .rope.base = 1e4},
        .tensors = {tensors, .quant = PS_Q4_0},
    };
    PS_TRY(ps_arch_find(&model.config.arch, "llama", path, err));
    for (size_t i = 0; i < PS_COUNT(outer_parts); i++)
        list_tensor(&model, -1, &outer_parts[i]);
    for (int layer = 0; layer < N_LAYERS; layer++)
        for (size_t i = 0; i < PS_COUNT(layer_parts); i++)
            list_tensor(&model, layer, &layer_parts[i]);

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
