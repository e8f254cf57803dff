#include "tests/forecast/headers.h"

#include "base/size.h"
#include "tests/model/gguf_bytes.h"
#include "tests/support/unit.h"

enum { N_LAYERS = 4, DELTA_HEAD = 128, KEY_HEADS = 16, TAPS = 4 };

typedef struct {
    gguf_bytes bytes;
    uint64_t offset;
} header;

typedef struct {
    bool is_there;
    const char *name;
    uint32_t n_in, n_out, n_stacked; /* the last two may be 0 */
    bool is_f32;                     /* as every vector is */
} tensor;

static void put_tensors(header *h, const char *prefix, const tensor *all, size_t count)
{
    for (const tensor *t = all; t < all + count; t++) {
        if (!t->is_there)
            continue;
        char name[64];
        snprintf(name, sizeof name, "%s%s", prefix, t->name);
        const ps_type type = t->n_out && !t->is_f32 ? PS_Q8_0 : PS_F32;
        const uint64_t dims[] = {t->n_in, PS_MAX(t->n_out, 1), PS_MAX(t->n_stacked, 1)};
        put_stack(&h->bytes, name, type, dims, h->offset);
        h->offset += ps_round_up(ps_quant_bytes(type, dims[0] * dims[1] * dims[2]), 32);
    }
}

static void put_layer(header *h, widths w, uint32_t layer)
{
    const bool is_qwen = w.n_delta_heads, is_oss = w.window, is_draft = layer == N_LAYERS;
    const bool is_delta = is_qwen && layer < N_LAYERS - 1, attends = !is_delta;
    const uint32_t n_queries = w.n_heads * w.head_size, n_keys = w.n_kv_heads * w.head_size;
    const uint32_t n_values = w.n_delta_heads * DELTA_HEAD;
    const uint32_t n_channels = 2 * KEY_HEADS * DELTA_HEAD + n_values;
    /* clang-format off */
    const tensor all[] = {
        {true,               "attn_norm.weight",   .n_in = w.n_embd},
        {attends,            "attn_q.weight",      w.n_embd, .n_out = (1 + is_qwen) * n_queries},
        {attends,            "attn_k.weight",      w.n_embd, .n_out = n_keys},
        {attends,            "attn_v.weight",      w.n_embd, .n_out = n_keys},
        {attends,            "attn_output.weight", n_queries, .n_out = w.n_embd},
        {attends && is_qwen, "attn_q_norm.weight", .n_in = w.head_size},
        {attends && is_qwen, "attn_k_norm.weight", .n_in = w.head_size},
        {is_oss,             "attn_q.bias",        .n_in = n_queries},
        {is_oss,             "attn_k.bias",        .n_in = n_keys},
        {is_oss,             "attn_v.bias",        .n_in = n_keys},
        {is_oss,             "attn_output.bias",   .n_in = w.n_embd},
        {is_oss,             "attn_sinks.weight",  .n_in = w.n_heads},
        {is_delta,           "attn_qkv.weight",    w.n_embd, .n_out = n_channels},
        {is_delta,           "attn_gate.weight",   w.n_embd, .n_out = n_values},
        {is_delta,           "ssm_conv1d.weight",  TAPS, n_channels, .is_f32 = true},
        {is_delta,           "ssm_dt.bias",        .n_in = w.n_delta_heads},
        {is_delta,           "ssm_a",              .n_in = w.n_delta_heads},
        {is_delta,           "ssm_alpha.weight",   w.n_embd, .n_out = w.n_delta_heads},
        {is_delta,           "ssm_beta.weight",    w.n_embd, .n_out = w.n_delta_heads},
        {is_delta,           "ssm_norm.weight",    .n_in = DELTA_HEAD},
        {is_delta,           "ssm_out.weight",     n_values, .n_out = w.n_embd},

        {true, is_qwen || is_oss ? "post_attention_norm.weight" : "ffn_norm.weight", .n_in = w.n_embd},
        {!w.n_experts, "ffn_gate.weight",       w.n_embd, .n_out = w.n_ff},
        {!w.n_experts, "ffn_up.weight",         w.n_embd, .n_out = w.n_ff},
        {!w.n_experts, "ffn_down.weight",       w.n_ff, .n_out = w.n_embd},
        {w.n_experts,  "ffn_gate_inp.weight",   w.n_embd, w.n_experts, .is_f32 = true},
        {w.n_experts,  "ffn_gate_exps.weight",  w.n_embd, w.n_ff, .n_stacked = w.n_experts},
        {w.n_experts,  "ffn_up_exps.weight",    w.n_embd, w.n_ff, .n_stacked = w.n_experts},
        {w.n_experts,  "ffn_down_exps.weight",  w.n_ff, w.n_embd, .n_stacked = w.n_experts},
        {is_oss,       "ffn_gate_inp.bias",     .n_in = w.n_experts},
        {is_oss,       "ffn_gate_exps.bias",    w.n_ff, w.n_experts, .is_f32 = true},
        {is_oss,       "ffn_up_exps.bias",      w.n_ff, w.n_experts, .is_f32 = true},
        {is_oss,       "ffn_down_exps.bias",    w.n_embd, w.n_experts, .is_f32 = true},
        {w.shared,     "ffn_gate_inp_shexp.weight", .n_in = w.n_embd},
        {w.shared,     "ffn_gate_shexp.weight", w.n_embd, .n_out = w.shared},
        {w.shared,     "ffn_up_shexp.weight",   w.n_embd, .n_out = w.shared},
        {w.shared,     "ffn_down_shexp.weight", w.shared, .n_out = w.n_embd},

        {is_draft, "nextn.eh_proj.weight", 2 * w.n_embd, .n_out = w.n_embd},
        {is_draft, "nextn.enorm.weight",   .n_in = w.n_embd},
        {is_draft, "nextn.hnorm.weight",   .n_in = w.n_embd},
    };
    /* clang-format on */
    char prefix[16];
    snprintf(prefix, sizeof prefix, "blk.%u.", layer);
    put_tensors(h, prefix, all, PS_COUNT(all));
}

ps_gguf *header_of(widths w)
{
    static header h;
    const bool is_qwen = w.n_delta_heads;
    const struct {
        const char *key;
        uint32_t value; /* 0 leaves it out */
    } keys[] = {
        {"block_count", N_LAYERS + is_qwen},
        {"nextn_predict_layers", is_qwen},
        {"context_length", 8192},
        {"embedding_length", w.n_embd},
        {"feed_forward_length", w.n_ff},
        {"attention.head_count", w.n_heads},
        {"attention.head_count_kv", w.n_kv_heads},
        {"attention.key_length", w.head_size},
        {"attention.sliding_window", w.window},
        {"attention.layer_norm_rms_epsilon", 1},
        {"expert_count", w.n_experts},
        {"expert_used_count", w.n_used},
        {"expert_shared_feed_forward_length", w.shared},
        {"ssm.time_step_rank", w.n_delta_heads},
        {"ssm.inner_size", w.n_delta_heads * DELTA_HEAD},
        {"ssm.state_size", is_qwen * DELTA_HEAD},
        {"ssm.group_count", is_qwen * KEY_HEADS},
        {"ssm.conv_kernel", is_qwen * TAPS},
    };
    h.offset = 0;
    put_start(&h.bytes);
    put_string_key(&h.bytes, "general.architecture", w.arch);
    for (size_t i = 0; i < PS_COUNT(keys); i++) {
        char key[64];
        snprintf(key, sizeof key, "%s.%s", w.arch, keys[i].key);
        if (keys[i].value)
            put_u32_key(&h.bytes, key, keys[i].value);
    }
    const tensor ends[] = {{true, "token_embd.weight", w.n_embd, .n_out = w.n_vocab},
                           {true, "output_norm.weight", .n_in = w.n_embd}};
    put_tensors(&h, "", ends, PS_COUNT(ends));
    for (uint32_t layer = 0; layer < (uint32_t)N_LAYERS + is_qwen; layer++)
        put_layer(&h, w, layer);

    FILE *stream = fmemopen(h.bytes.bytes, h.bytes.length, "rb");
    ps_gguf *gguf;
    ps_error err;
    assert_ok(ps_gguf_parse(&gguf, stream, h.offset + sizeof h.bytes, "test.gguf", &err));
    fclose(stream);
    return gguf;
}
