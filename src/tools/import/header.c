#include "tools/import/header.h"

#include <string.h>

#include "base/size.h"
#include "model/gguf/header.h"
#include "tools/import/weights.h"

enum { GGUF_VERSION = 3, QUANTISATION_VERSION = 2 /* of the blocks' layout */ };

typedef struct {
    ps_outfile *output;
    const char *prefix; /* of the keys that follow */
    uint64_t n_keys;
} writer;

static void put_u32(writer *w, uint32_t value)
{
    ps_outfile_write(w->output, &value, sizeof value);
}

static void put_u64(writer *w, uint64_t value)
{
    ps_outfile_write(w->output, &value, sizeof value);
}

static void put_string(writer *w, const char *text, size_t length)
{
    put_u64(w, length);
    ps_outfile_write(w->output, text, length);
}

static void put_key(writer *w, const char *name, ps_gguf_kind kind)
{
    char key[128];
    snprintf(key, sizeof key, "%s.%s", w->prefix, name);
    put_string(w, key, strlen(key));
    put_u32(w, kind);
    w->n_keys++;
}

static void key_u32(writer *w, const char *name, uint32_t value)
{
    put_key(w, name, PS_GGUF_U32);
    put_u32(w, value);
}

static void key_float(writer *w, const char *name, double value)
{
    const float narrow = (float)value;
    put_key(w, name, PS_GGUF_F32);
    ps_outfile_write(w->output, &narrow, sizeof narrow);
}

static void key_bool(writer *w, const char *name, bool value)
{
    put_key(w, name, PS_GGUF_BOOL);
    ps_outfile_write(w->output, &(uint8_t){value}, 1);
}

static void key_string(writer *w, const char *name, const char *value)
{
    put_key(w, name, PS_GGUF_STRING);
    put_string(w, value, strlen(value));
}

/* The elements follow. */
static void key_array(writer *w, const char *name, ps_gguf_kind kind, uint64_t count)
{
    put_key(w, name, PS_GGUF_ARRAY);
    put_u32(w, kind);
    put_u64(w, count);
}

static void write_rope(writer *w, const ps_import_config *config)
{
    const ps_import_rope *rope = &config->rope;
    key_u32(w, "rope.dimension_count", config->head_size);
    key_float(w, "rope.freq_base", rope->base);
    if (rope->factor == 0 || rope->is_llama3)
        return;
    key_string(w, "rope.scaling.type", rope->is_yarn ? "yarn" : "linear");
    key_float(w, "rope.scaling.factor", rope->factor);
    if (rope->is_yarn)
        key_u32(w, "rope.scaling.original_context_length", rope->original_context);
}

static void write_experts(writer *w, const ps_import_config *config)
{
    key_u32(w, "expert_count", config->n_experts);
    key_u32(w, "expert_used_count", config->n_used);
    key_bool(w, "expert_weights_norm", config->traits & PS_HF_NORM_TOPK);
    if (config->traits & PS_HF_EXPERT_WIDTH)
        key_u32(w, "expert_feed_forward_length", config->n_ff_expert);
}

static void write_config(writer *w, const ps_import_config *config)
{
    w->prefix = config->arch->name;
    key_u32(w, "block_count", config->n_layers);
    key_u32(w, "context_length", config->n_context);
    key_u32(w, "embedding_length", config->n_embd);
    key_u32(w, "feed_forward_length", config->n_ff);
    key_u32(w, "vocab_size", config->n_vocab);
    key_u32(w, "attention.head_count", config->n_heads);
    key_u32(w, "attention.head_count_kv", config->n_kv_heads);
    key_u32(w, "attention.key_length", config->head_size);
    key_u32(w, "attention.value_length", config->head_size);
    key_float(w,
              config->arch->layer_norm ? "attention.layer_norm_epsilon"
                                       : "attention.layer_norm_rms_epsilon",
              config->eps);
    for (size_t i = 0; config->arch->has_scales && i < PS_IMPORT_SCALES; i++)
        key_float(w, ps_import_scale_keys[i][1], config->scales[i]);
    if (!config->arch->learned_positions)
        write_rope(w, config);
    if (config->n_experts)
        write_experts(w, config);
}

static void write_tokens(writer *w, const ps_import_vocab *vocab)
{
    const ps_import_token *tokens = vocab->tokens;
    key_array(w, "tokens", PS_GGUF_STRING, vocab->n_tokens);
    for (uint32_t id = 0; id < vocab->n_tokens; id++)
        put_string(w, tokens[id].text, tokens[id].length);
    key_array(w, "token_type", PS_GGUF_I32, vocab->n_tokens);
    for (uint32_t id = 0; id < vocab->n_tokens; id++)
        put_u32(w, (uint32_t)tokens[id].type);

    if (vocab->pre) {
        key_array(w, "merges", PS_GGUF_STRING, vocab->n_merges);
        const char *end = vocab->merges + vocab->merges_bytes;
        for (const char *merge = vocab->merges; merge < end; merge += strlen(merge) + 1)
            put_string(w, merge, strlen(merge));
    } else {
        key_array(w, "scores", PS_GGUF_F32, vocab->n_tokens);
        for (uint32_t id = 0; id < vocab->n_tokens; id++)
            ps_outfile_write(w->output, &tokens[id].score, sizeof(float));
        key_bool(w, "add_space_prefix", vocab->add_space_prefix);
    }
    if (vocab->prepend_scheme)
        key_string(w, "metaspace.prepend_scheme", vocab->prepend_scheme);
    if (vocab->normalises)
        key_bool(w, "normalizer.nfc", true);
}

/* The ids of the tokens that have the flag, if there are at least `fewest`. */
static void key_ids(writer *w, const char *name, const ps_import_vocab *vocab,
                    ps_import_token_flag flag, uint32_t fewest)
{
    uint32_t count = 0;
    for (uint32_t id = 0; id < vocab->n_tokens; id++)
        count += vocab->tokens[id].flags >> flag & 1;
    if (count < fewest)
        return;
    key_array(w, name, PS_GGUF_I32, count);
    for (uint32_t id = 0; id < vocab->n_tokens; id++)
        if (vocab->tokens[id].flags >> flag & 1)
            put_u32(w, id);
}

static void write_vocab(writer *w, const ps_import_vocab *vocab)
{
    static const char *const role_keys[PS_IMPORT_ROLES] = {
        [PS_IMPORT_BOS] = "bos_token_id",     [PS_IMPORT_EOS] = "eos_token_id",
        [PS_IMPORT_UNK] = "unknown_token_id", [PS_IMPORT_PAD] = "padding_token_id",
        [PS_IMPORT_EOT] = "eot_token_id",     [PS_IMPORT_EOM] = "eom_token_id",
    };
    w->prefix = "tokenizer.ggml";
    key_string(w, "model", vocab->pre ? "gpt2" : "llama");
    key_string(w, "pre", vocab->pre ? vocab->pre : "default");
    write_tokens(w, vocab);
    for (size_t role = 0; role < PS_IMPORT_ROLES; role++)
        if (vocab->roles[role] >= 0)
            key_u32(w, role_keys[role], (uint32_t)vocab->roles[role]);
    key_bool(w, "add_bos_token", vocab->add_bos);
    key_bool(w, "add_eos_token", vocab->add_eos);
    key_ids(w, "eos_token_ids", vocab, PS_IMPORT_ENDS, 2);
    w->prefix = "penstock.tokenizer";
    key_ids(w, "lstrip_token_ids", vocab, PS_IMPORT_LSTRIP, 1);
    key_ids(w, "rstrip_token_ids", vocab, PS_IMPORT_RSTRIP, 1);
    key_ids(w, "single_word_token_ids", vocab, PS_IMPORT_SINGLE_WORD, 1);
    w->prefix = "tokenizer";
    if (vocab->chat_template)
        key_string(w, "chat_template", vocab->chat_template);
    if (vocab->tool_use_template)
        key_string(w, "chat_template.tool_use", vocab->tool_use_template);
}

static void write_sampling(writer *w, const ps_import_sampling *sampling)
{
    w->prefix = "general.sampling";
    for (const ps_import_setting *s = sampling->items; s < sampling->items + sampling->count; s++) {
        if (s->is_whole) {
            put_key(w, s->key, PS_GGUF_I32);
            put_u32(w, (uint32_t)s->value);
        } else {
            key_float(w, s->key, s->value);
        }
    }
}

/* What this import did. */
static void write_making(writer *w, const ps_import_tensors *tensors)
{
    static const uint32_t file_types[PS_TYPE_LIMIT] = {
        [PS_F32] = 0, [PS_F16] = 1, [PS_Q4_0] = 2, [PS_Q8_0] = 7, [PS_BF16] = 32};
    const ps_import_tensor *matrix = &tensors->items[tensors->count - 1];
    while (matrix->is_vector)
        matrix--;
    const bool is_plain = tensors->quant == PS_IMPORT_PLAIN;
    w->prefix = "general";
    key_u32(w, "file_type", file_types[is_plain ? matrix->type : tensors->quant]);
    if (!is_plain)
        key_u32(w, "quantization_version", QUANTISATION_VERSION);
    w->prefix = "penstock.import";
    key_u32(w, "version", PS_IMPORT_VERSION);
}

/* Keys that describe a parent's files, rather than the model. */
static const char *const *const outdated =
    PS_NAMES("general.alignment", "general.file_type", "general.quantization_version",
             "penstock.import.*", "quantize.*", "split.*");

static void copy_key(writer *w, const ps_gguf_value *value)
{
    static const uint8_t number_bytes[PS_GGUF_KINDS] = {
        [PS_GGUF_U8] = 1,  [PS_GGUF_I8] = 1,  [PS_GGUF_BOOL] = 1, [PS_GGUF_U16] = 2,
        [PS_GGUF_I16] = 2, [PS_GGUF_U32] = 4, [PS_GGUF_I32] = 4,  [PS_GGUF_F32] = 4,
        [PS_GGUF_U64] = 8, [PS_GGUF_I64] = 8, [PS_GGUF_F64] = 8,
    };
    put_string(w, value->key, strlen(value->key));
    if (value->is_array)
        put_u32(w, PS_GGUF_ARRAY);
    put_u32(w, value->kind);
    if (value->is_array)
        put_u64(w, value->count);
    const ps_gguf_string *strings = value->elements;
    if (value->kind == PS_GGUF_STRING)
        for (size_t i = 0; i < value->count; i++)
            put_string(w, strings[i].bytes, strings[i].length);
    else if (value->count)
        ps_outfile_write(w->output, value->elements, value->count * number_bytes[value->kind]);
    w->n_keys++;
}

/* Returns their number. */
static uint64_t write_keys(ps_outfile *output, const ps_import_model *model)
{
    writer w = {output, "general", 0};
    const ps_gguf_header *parent = (const ps_gguf_header *)model->parent;
    if (parent) {
        for (size_t i = 0; i < parent->n_values; i++)
            if (!ps_name_matches(parent->values[i].key, outdated))
                copy_key(&w, &parent->values[i]);
        write_making(&w, &model->tensors);
    } else {
        key_string(&w, "architecture", model->config.arch->name);
        key_string(&w, "name", model->name);
        write_making(&w, &model->tensors);
        write_sampling(&w, &model->sampling);
        write_config(&w, &model->config);
        write_vocab(&w, &model->vocab);
    }
    return w.n_keys;
}

void ps_import_header_write(ps_outfile *output, const ps_import_model *model)
{
    writer w = {.output = output};
    ps_outfile_write(output, "GGUF", 4);
    put_u32(&w, GGUF_VERSION);
    uint64_t n_tensors = 0;
    for (size_t i = 0; i < model->tensors.count; i++)
        n_tensors += model->tensors.items[i].expert == 0;
    put_u64(&w, n_tensors);
    put_u64(&w, write_keys(&(ps_outfile){0}, model));
    write_keys(output, model);

    uint64_t offset = 0;
    for (size_t i = 0; i < model->tensors.count; i++) {
        const ps_import_tensor *tensor = &model->tensors.items[i];
        if (tensor->expert)
            continue;
        put_string(&w, tensor->name, strlen(tensor->name));
        put_u32(&w, 1 + !tensor->is_vector + (tensor->n_experts > 0));
        if (!tensor->is_vector)
            put_u64(&w, tensor->n_columns);
        put_u64(&w, tensor->n_rows);
        if (tensor->n_experts)
            put_u64(&w, tensor->n_experts);
        put_u32(&w, tensor->type);
        put_u64(&w, offset);
        offset += ps_round_up(ps_import_tensor_bytes(tensor), PS_IMPORT_ALIGNMENT);
    }
    ps_import_weights_align(output);
}
