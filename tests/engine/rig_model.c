/* Writes a rig's model, from its architecture's roles. */
#include "tests/engine/rig.h"

#include "tests/support/unit.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/model/gguf_bytes.h"

/* Every row uses both experts, so that rounding cannot change a choice. */
enum { N_HEADS = 2, HEAD = RIG_WIDTH / N_HEADS, N_EXPERTS = 2, DELTA_HEAD = 16, N_TAPS = 4 };

enum { N_STREAMS = 3, RANK = 4, INDEX_HEAD = 32, INDEX_BLOCK = 4, NGRAM = 3, NGRAM_ROWS = 101 };

uint32_t rig_window = 37;

typedef struct {
    const ps_arch *arch;
    gguf_bytes header;
    float values[1 << 16];
    size_t n_values;
    ps_random random;
} writer;

/* The indexer picks about as many positions as a window has. */
static void put_qwen4_keys(writer *w)
{
    const struct {
        const char *name;
        uint32_t values[NGRAM]; /* up to the first 0 */
    } keys[] = {
        {"hyper_connection.count", {N_STREAMS}},
        {"hyper_connection.low_rank", {RANK}},
        {"attention.indexer.head_count", {N_HEADS}},
        {"attention.indexer.key_length", {INDEX_HEAD}},
        {"attention.indexer.top_k", {rig_window / INDEX_BLOCK * INDEX_BLOCK}},
        {"attention.compress_ratios", {INDEX_BLOCK}},
        {"expert_shared_feed_forward_length", {RIG_WIDTH}},
        {"embedding_length_per_layer_input", {RIG_WIDTH / (NGRAM - 1)}},
        {"ple.layers", {2}},
        {"ple.ngram_size", {NGRAM}},
        {"ple.heads_per_ngram", {1}},
        {"ple.conv_kernel", {N_TAPS}},
        {"ple.eos_token_id", {7}},
        {"ple.layer_multipliers", {48271, 69621, 16807}},
        {"ple.head_offsets", {1, 48}},
        {"ple.head_vocab_sizes", {47, 53}},
    };
    for (size_t i = 0; i < PS_COUNT(keys); i++) {
        char name[64];
        snprintf(name, sizeof name, "%s.%s", w->arch->name, keys[i].name);
        size_t count = 1;
        while (count < NGRAM && keys[i].values[count])
            count++;
        if (count > 1)
            put_array_key(&w->header, name, PS_GGUF_U32, count);
        else
            put_key(&w->header, name, PS_GGUF_U32);
        put_bytes(&w->header, keys[i].values, count * sizeof(uint32_t));
    }
}

static void put_keys(writer *w)
{
    const ps_arch *arch = w->arch;
    const bool has_draft = arch->optional[PS_JOIN];
    const struct {
        const char *name;
        uint32_t value;
    } counts[] = {
        {"block_count", RIG_LAYERS + has_draft},
        {"nextn_predict_layers", has_draft},
        {"context_length", RIG_CONTEXT},
        {"embedding_length", RIG_WIDTH},
        {"feed_forward_length", RIG_WIDTH},
        {"attention.head_count", N_HEADS},
        {"attention.sliding_window", rig_window},
        {"expert_count", arch->experts == PS_EXPERTS_ALWAYS ? N_EXPERTS : 0},
        {"expert_used_count", N_EXPERTS},
        {"full_attention_interval", 2},
        {"ssm.time_step_rank", N_HEADS},
        {"ssm.group_count", 1},
        {"ssm.state_size", DELTA_HEAD},
        {"ssm.inner_size", N_HEADS * DELTA_HEAD},
        {"ssm.conv_kernel", N_TAPS},
    };
    put_string_key(&w->header, "general.architecture", arch->name);
    char name[64];
    for (size_t i = 0; i < PS_COUNT(counts); i++) {
        snprintf(name, sizeof name, "%s.%s", arch->name, counts[i].name);
        put_u32_key(&w->header, name, counts[i].value);
    }
    snprintf(name, sizeof name, "%s.attention.layer_norm_%sepsilon", arch->name,
             arch->layer_norm ? "" : "rms_");
    put_key(&w->header, name, PS_GGUF_F32);
    put_bytes(&w->header, &(float){1e-5F}, sizeof(float));
    if (arch->required[PS_STREAM_NORM])
        put_qwen4_keys(w);
}

/* Returns the room for them. */
static float *put_values(writer *w, const char *name, size_t n_in, size_t n_out)
{
    put_tensor(&w->header, name, PS_F32, n_in > 1 ? n_in : n_out, n_in > 1 ? n_out : 1,
               w->n_values * sizeof(float));
    float *values = w->values + w->n_values;
    w->n_values += ps_round_up(n_in * n_out, 32 / sizeof(float));
    assert_true(w->n_values <= PS_COUNT(w->values));
    return values;
}

/* Returns its values. */
static float *put_matrix(writer *w, const char *name, size_t n_in, size_t n_out)
{
    float *values = put_values(w, name, n_in, n_out);
    for (size_t i = 0; i < n_in * n_out; i++)
        values[i] = (float)(1.5 * ps_random_unit(&w->random) - 0.75);
    return values;
}

static void put_role(writer *w, const char *prefix, ps_role role)
{
    const uint32_t dims[PS_DIMS] = {
        [PS_DIM_ONE] = 1,
        [PS_DIM_EMBD] = RIG_WIDTH,
        [PS_DIM_JOINED] = 2 * RIG_WIDTH,
        [PS_DIM_HIDDEN] = (w->arch->required[PS_STREAM_NORM] ? N_STREAMS : 1) * RIG_WIDTH,
        [PS_DIM_STREAMS] = N_STREAMS,
        [PS_DIM_STREAM_RANK] = RANK,
        [PS_DIM_INDEX_HEAD] = INDEX_HEAD,
        [PS_DIM_INDEX_QUERIES] = N_HEADS * INDEX_HEAD,
        [PS_DIM_SHARED] = RIG_WIDTH,
        [PS_DIM_NGRAM_TAPS] = N_TAPS,
        [PS_DIM_HEAD] = HEAD,
        [PS_DIM_HEADS] = N_HEADS,
        [PS_DIM_QUERIES] = RIG_WIDTH,
        [PS_DIM_Q_OUT] = (1 + w->arch->gates_attention) * RIG_WIDTH,
        [PS_DIM_KEYS] = RIG_WIDTH,
        [PS_DIM_FF] = RIG_WIDTH,
        [PS_DIM_EXPERTS] = N_EXPERTS,
        [PS_DIM_VOCAB] = RIG_VOCAB,
        [PS_DIM_DELTA_HEAD] = DELTA_HEAD,
        [PS_DIM_DELTA_HEADS] = N_HEADS,
        [PS_DIM_DELTA_VALUES] = N_HEADS * DELTA_HEAD,
        [PS_DIM_CHANNELS] = (2 + N_HEADS) * DELTA_HEAD,
        [PS_DIM_TAPS] = N_TAPS,
    };
    const ps_role_info *info = &ps_roles[role];
    const bool is_experts = w->arch->experts == PS_EXPERTS_ALWAYS && ps_role_is_expert(role);
    for (int i = 0; i < (is_experts ? N_EXPERTS : 1); i++) {
        char name[96], number[16] = "";
        if (is_experts)
            snprintf(number, sizeof number, ".%d", i);
        snprintf(name, sizeof name, "%s%s%s%s", prefix, ps_arch_role_name(w->arch, role), number,
                 info->is_constant ? "" : ".weight");
        float *values = put_matrix(w, name, dims[info->n_in], dims[info->n_out]);
        if (role == PS_DELTA_RATES) /* one head remembers the whole context */
            memcpy(values, (float[N_HEADS]){-0.005F, -0.3F}, N_HEADS * sizeof *values);
        /* A gated mean of the streams is smaller than a norm's result, and would give flat logits.
         */
        for (size_t at = 0; role == PS_OUTPUT && w->arch->required[PS_STREAM_NORM] &&
                            at < (size_t)RIG_WIDTH * RIG_VOCAB;
             at++)
            values[at] *= 4;
        if (w->arch->biased[role] && !is_experts) {
            snprintf(name, sizeof name, "%s%s.bias", prefix, ps_arch_role_name(w->arch, role));
            memset(put_values(w, name, 1, dims[info->n_out]), 0, dims[info->n_out] * sizeof(float));
        }
    }
}

static void put_block(writer *w, const char *prefix, ps_block block)
{
    for (ps_role role = 0; role < PS_ROLES; role++)
        if (ps_roles[role].block == block &&
            (w->arch->required[role] || block == PS_BLOCK_JOIN ||
             (role == PS_FFN_ROUTER && w->arch->experts == PS_EXPERTS_ALWAYS)))
            put_role(w, prefix, role);
}

/* If the architecture has several. Those of the output write to none. */
static void put_streams(writer *w, const char *prefix, const char *word, bool is_output)
{
    char both[48];
    snprintf(both, sizeof both, "%s%s", prefix, word);
    for (ps_role role = PS_STREAM_NORM; role <= (is_output ? PS_STREAM_UP : PS_STREAM_INJECT);
         role++)
        if (w->arch->required[role])
            put_role(w, both, role);
}

void rig_write_model(int fd, const char *arch_name)
{
    static writer w;
    ps_error err;
    assert_ok(ps_arch_find(&w.arch, arch_name, "", &err));
    w.n_values = 0;
    w.random = (ps_random){1};
    put_start(&w.header);
    put_keys(&w);
    put_matrix(&w, "token_embd.weight", RIG_WIDTH, RIG_VOCAB);
    const bool has_draft = w.arch->optional[PS_JOIN];
    for (int layer = 0; layer < RIG_LAYERS + has_draft; layer++) {
        char prefix[16];
        snprintf(prefix, sizeof prefix, "blk.%d.", layer);
        const bool recurs = w.arch->local == PS_CACHE_STATE && layer % 2 == 0 && layer < RIG_LAYERS;
        put_block(&w, prefix, recurs ? PS_BLOCK_DELTA : PS_BLOCK_ATTENTION);
        put_block(&w, prefix, PS_BLOCK_FFN);
        put_streams(&w, prefix, "hc_attn_", false);
        put_streams(&w, prefix, "hc_ffn_", false);
        if (layer == 2)
            put_block(&w, prefix, PS_BLOCK_NGRAMS);
        if (layer == RIG_LAYERS) {
            put_block(&w, prefix, PS_BLOCK_JOIN);
            put_streams(&w, prefix, "nextn.hc_head_", true);
        }
    }
    if (w.arch->required[PS_NGRAM_KEY])
        put_matrix(&w, "per_layer_token_embd.weight", RIG_WIDTH / (NGRAM - 1), NGRAM_ROWS);
    put_streams(&w, "", "output_hc_", true);
    put_block(&w, "", PS_BLOCK_OUTPUT);
    put_data(&w.header, 0);
    assert_int_equal(write(fd, w.header.bytes, w.header.length), w.header.length);
    assert_int_equal(write(fd, w.values, w.n_values * sizeof(float)), w.n_values * sizeof(float));
}
