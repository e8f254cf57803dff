/* Several residual streams, and the n-gram embeddings that are added to them. */
#include "model/shape/reading.h"

/* Exactly, which a double would not be. */
static ps_status read_integers(uint64_t *out, const char *suffix, uint32_t count, ps_keys *in)
{
    const ps_gguf_value *value = ps_key_find(in, suffix);
    if (!value || value->count < count || value->kind == PS_GGUF_STRING)
        return ps_fail(in->err, PS_BAD_INPUT,
                       "%s needs %u numbers in the key %s; convert the model again", in->gguf->path,
                       count, in->key);
    const bool is_long = value->kind == PS_GGUF_U64 || value->kind == PS_GGUF_I64;
    for (uint32_t i = 0; i < count; i++) {
        const double number = ps_gguf_number(value, i);
        if (!(number >= 0 && (is_long || number <= UINT32_MAX)))
            return ps_fail(in->err, PS_BAD_INPUT, "%s has %g in the key %s", in->gguf->path, number,
                           in->key);
        out[i] = is_long ? ((const uint64_t *)value->elements)[i] : (uint64_t)number;
    }
    return PS_OK;
}

static ps_status read_hashes(ps_ngram_shape *ngrams, ps_keys *in)
{
    uint64_t firsts[PS_MAX_NGRAM_HEADS] = {0}, counts[PS_MAX_NGRAM_HEADS] = {0}, end_token = 0;
    PS_TRY(read_integers(&end_token, "ple.eos_token_id", 1, in));
    ngrams->end_token = (int32_t)PS_MIN(end_token, INT32_MAX);
    PS_TRY(read_integers(ngrams->multipliers, "ple.layer_multipliers", ngrams->size, in));
    PS_TRY(read_integers(firsts, "ple.head_offsets", ngrams->n_heads, in));
    PS_TRY(read_integers(counts, "ple.head_vocab_sizes", ngrams->n_heads, in));
    for (uint32_t head = 0; head < ngrams->n_heads; head++) {
        if (!counts[head] || counts[head] > INT32_MAX || firsts[head] > INT32_MAX)
            return ps_fail(in->err, PS_BAD_INPUT,
                           "%s gives head %u of its n-gram table no rows, or rows beyond %d, in "
                           "the keys ple.head_offsets and ple.head_vocab_sizes",
                           in->gguf->path, head, INT32_MAX);
        ngrams->first_rows[head] = (uint32_t)firsts[head];
        ngrams->n_rows[head] = (uint32_t)counts[head];
    }
    return PS_OK;
}

static ps_status read_ngrams(ps_shape *shape, const ps_gguf_value *layers, ps_keys *in)
{
    const char *path = in->gguf->path;
    uint64_t layer = 0;
    PS_TRY(read_integers(&layer, "ple.layers", 1, in));
    if (layers->count > 1 || layer >= shape->n_layers ||
        shape->layers[layer].mixer != PS_BLOCK_DELTA)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s must name one layer in %s, and that must have a delta net", path,
                       in->key);
    ps_ngram_shape *ngrams = &shape->ngrams;
    ngrams->size =
        ps_key_count(in, "ple.ngram_size", 0, PS_MIN(PS_MAX_NGRAM, (int)PS_MAX_DILATION));
    ngrams->n_heads =
        (ngrams->size - 1) * ps_key_count(in, "ple.heads_per_ngram", 0, PS_MAX_NGRAM_HEADS);
    ngrams->row_size = ps_key_count(in, "embedding_length_per_layer_input", 0, PS_MAX_WIDTH);
    const uint32_t n_taps = ps_key_count(in, "ple.conv_kernel", 0, PS_MAX_TAPS);
    PS_TRY(in->status);
    if (ngrams->n_heads > PS_MAX_NGRAM_HEADS ||
        ngrams->n_heads * ngrams->row_size != shape->n_embd || n_taps < 2)
        return ps_fail(
            in->err, PS_UNSUPPORTED,
            "%s takes %u rows of %u values from its n-gram table, into %u taps; penstock needs "
            "at most %d rows that add up to the width of %u, and at least 2 taps",
            path, ngrams->n_heads, ngrams->row_size, n_taps, PS_MAX_NGRAM_HEADS, shape->n_embd);
    shape->layers[layer].ngram_convolution =
        (ps_convolution_shape){ps_hidden_width(shape), n_taps, ngrams->size};
    return read_hashes(ngrams, in);
}

ps_status ps_shape_read_streams(ps_shape *shape, ps_keys *in)
{
    if (!shape->arch->required[PS_STREAM_NORM])
        return PS_OK;
    shape->n_streams = ps_key_count(in, "hyper_connection.count", 0, PS_MAX_STREAMS);
    shape->stream_rank = ps_key_count(in, "hyper_connection.low_rank", 0, PS_MAX_WIDTH);
    PS_TRY(in->status);
    if (shape->stream_rank % PS_WIDTH_STEP)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s gives %s as %u; penstock needs a multiple of %d", in->gguf->path,
                       in->key, shape->stream_rank, PS_WIDTH_STEP);
    const ps_gguf_value *layers = ps_key_find(in, "ple.layers");
    return layers && layers->count ? read_ngrams(shape, layers, in) : PS_OK;
}
