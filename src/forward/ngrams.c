/* Adds a row's n-gram embeddings to the residual streams. ngram_rows.c has put them in the
 * micro-batch's input plane. The block's cache is its convolution's last inputs for each sequence,
 * and then the input of each branch of their trees. */
#include "forward/blocks.h"

static ps_convolve_op describe_convolution(const ps_step *s)
{
    const ps_context *c = s->kv_context;
    return (ps_convolve_op){
        .shape = ps_step_layer(s)->ngram_convolution,
        .states = ps_step_region(s, PS_REGION_STATES),
        .transient = c->activations.transient_state,
        .notes = ps_step_region(s, PS_REGION_NOTES),
        .taps = ps_constant(c, s->unit, PS_NGRAM_TAPS),
    };
}

/* In the order of a delta net's recurrence: wave by wave, and then the trees. */
static ps_status convolve(const ps_step *s)
{
    const ps_context *c = s->kv_context;
    const ps_ubatch *ubatch = s->ubatch;
    ps_convolve_op op = describe_convolution(s);
    op.input = c->activations.buffers[PS_NGRAM_K];
    op.out = c->activations.buffers[PS_NGRAM_Q];
    op.n_rows = ubatch->n_rows;
    for (uint32_t i = 0; i < ubatch->n_waves; i++) {
        const ps_wave *wave = &s->layout->waves[ubatch->first_wave + i];
        ps_convolve_op runs = op;
        runs.runs = c->inputs.delta.runs + wave->first_run;
        runs.n_runs = wave->n_runs;
        runs.max_rows = wave->max_run_rows;
        PS_TRY(ps_run(c, (ps_op){PS_OP_CONVOLVE, .convolve = runs}, s->err));
    }
    op.trees = c->inputs.delta.trees + ubatch->first_tree;
    op.parents = c->inputs.delta.parents;
    op.n_trees = ubatch->n_trees;
    op.max_rows = ubatch->max_tree_rows;
    return op.n_trees ? ps_run(c, (ps_op){PS_OP_CONVOLVE, .convolve = op}, s->err) : PS_OK;
}

ps_status ps_ngrams_block(const ps_step *s)
{
    const ps_context *c = s->context;
    float *const *b = c->activations.buffers;

    /* Each stream's query, from itself. Its key, and one value for all, from the embeddings. */
    ps_streams_write_op write = ps_streams_catch_up(s);
    write.gain = ps_step_weights(s, PS_NGRAM_QUERY_NORM);
    write.normed = b[PS_NGRAM_Q];
    PS_TRY(ps_run(c, (ps_op){PS_OP_STREAMS_WRITE, .streams_write = write}, s->err));
    PS_TRY(PS_PROJECT(s, ps_step_plane(s, PS_INPUT), {PS_NGRAM_KEY, b[PS_NGRAM_K]},
                      {PS_NGRAM_VALUE, b[PS_NGRAM_V]}));

    /* Each stream takes some of the value. What it took, normed, replaces its key. */
    const ps_streams_match_op match = {
        .streams = write.streams,
        .keys = b[PS_NGRAM_K],
        .queries = b[PS_NGRAM_Q],
        .value = b[PS_NGRAM_V],
        .key_gain = ps_step_weights(s, PS_NGRAM_KEY_NORM),
        .out_gain = ps_step_weights(s, PS_NGRAM_OUT_NORM),
        .n_rows = write.n_rows,
        .n_streams = write.n_streams,
        .width = write.width,
        .eps = write.eps,
    };
    PS_TRY(ps_run(c, (ps_op){PS_OP_STREAMS_MATCH, .streams_match = match}, s->err));

    /* The convolution of that replaces its query, where the states are, and is added too. */
    if (s->kv_context) {
        PS_TRY(ps_step_send(s, PS_NGRAM_K, PS_NGRAM_K));
        PS_TRY(convolve(s));
        PS_TRY(ps_step_fetch(s, PS_NGRAM_Q));
    }
    write = ps_streams_catch_up(s);
    write.update = PS_STREAMS_ADD;
    write.result = b[PS_NGRAM_Q];
    return ps_run(c, (ps_op){PS_OP_STREAMS_WRITE, .streams_write = write}, s->err);
}

/* The draft tokens that were accepted after the last pass are added to their sequences' states. */
ps_status ps_ngrams_begin(const ps_step *s)
{
    ps_convolve_op op = describe_convolution(s);
    op.paths = s->kv_context->inputs.delta.paths;
    op.path_notes = s->kv_context->inputs.delta.path_notes;
    op.n_paths = s->layout->n_paths;
    return op.n_paths ? ps_run(s->kv_context, (ps_op){PS_OP_CONVOLVE, .convolve = op}, s->err)
                      : PS_OK;
}
