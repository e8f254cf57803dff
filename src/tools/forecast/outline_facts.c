/* A typical transformer of the stated size. tests/forecast/test_outline.c holds each rule to the
 * shapes of published models. */
#include "tools/forecast/outline_builder.h"

#include <math.h>

#include "base/size.h"

#define BILLION 1e9
#define USUAL_BITS 4.85 /* Q4_K_M's, over a whole file */
#define LEAST_BITS 1.0
#define MOST_BITS 33.0
#define LEAST_PARAMS 1e6
#define MOST_PARAMS 1e14
/* Quantisers spare the output matrix, and what every token uses of an MoE model. */
#define OUTPUT_BITS 6.5625
#define SPARED_BITS 4.5
#define LAYERS_AT_A_BILLION 17.0 /* depth grows as the cube root of size */
#define SQUARES_A_LAYER 13.0     /* the weights that a token uses in a layer, in width x width */
#define TIED_BELOW (5 * BILLION) /* a small model's output matrix is its embedding table */
/* Of what a token uses in an MoE model's layer, the part that is not routed grows with the ratio of
 * all parameters to active ones: a few large experts dwarf attention, unlike many small ones. */
#define UNROUTED_BY_RATIO 0.035
#define LEAST_UNROUTED 0.12
#define MOST_UNROUTED 0.38
#define COARSE_RATIO 5.0 /* below it 2 experts are used, and above it 8 */

enum { USUAL_VOCAB = 128000, HEAD_SIZE = 128, KV_HEADS = 8, LEAST_LAYER_PARAMS = 100000 };

/* Counts of weights; those of layers are for one layer. */
typedef struct {
    bool is_tied;
    double table, parts[PS_PARTS];
    double n_experts; /* the mean: the first layers may have one more than the others */
} tally;

static double clamp(double value, double least, double most)
{
    return fmin(fmax(value, least), most);
}

static ps_status check_count(double count, const char *flag, ps_error *err)
{
    if (count == 0 || (count >= LEAST_PARAMS && count <= MOST_PARAMS))
        return PS_OK;
    return ps_fail(err, PS_USAGE, "%s is in billions, from %g to %g, such as 70.6; %g is not", flag,
                   LEAST_PARAMS / BILLION, MOST_PARAMS / BILLION, count / BILLION);
}

static ps_status check_size(uint64_t bytes, ps_error *err)
{
    if (bytes && bytes < PS_MIB)
        return ps_fail(err, PS_USAGE,
                       "--size is %u bytes, and no model is so small; add a unit, "
                       "as in --size %uG",
                       (unsigned)bytes, bytes < 4096 ? (unsigned)bytes : 40);
    if ((double)bytes > MOST_PARAMS * USUAL_BITS / 8)
        return ps_fail(err, PS_USAGE, "--size is %s, and no model is so large; check its unit",
                       ps_size_format(bytes).text);
    return PS_OK;
}

static ps_status settle_size(ps_outline *outline, const ps_outline_facts *facts, ps_error *err)
{
    PS_TRY(check_size(facts->file_bytes, err));
    PS_TRY(check_count(facts->n_params, "--params", err));
    PS_TRY(check_count(facts->n_active_params, "--active-params", err));
    if (!facts->file_bytes && facts->n_params == 0)
        return ps_fail(err, PS_USAGE, "the model's size is missing; give --size, --params or both");

    outline->file_bytes =
        facts->file_bytes ? facts->file_bytes : (uint64_t)(facts->n_params * USUAL_BITS / 8);
    outline->n_params =
        facts->n_params > 0 ? facts->n_params : (double)facts->file_bytes * 8 / USUAL_BITS;
    const double billions = outline->n_params / BILLION;
    if (!facts->file_bytes)
        ps_assume(&outline->assumed, "%s, at Q4_K_M's %g bits a weight (--size)",
                  ps_size_format(outline->file_bytes).text, USUAL_BITS);
    if (facts->n_params == 0)
        ps_assume(&outline->assumed,
                  "%.3g billion parameters, at Q4_K_M's %g bits a weight (--params)", billions,
                  USUAL_BITS);

    const double bits = (double)outline->file_bytes * 8 / outline->n_params;
    if (bits < LEAST_BITS || bits > MOST_BITS)
        return ps_fail(err, PS_USAGE,
                       "%s for %g billion parameters is %.3g bits a weight, and models have 1 to "
                       "32; check --size and --params",
                       ps_size_format(outline->file_bytes).text, billions, bits);
    if (facts->n_active_params > outline->n_params)
        return ps_fail(err, PS_USAGE,
                       "--active-params is %g billion, more than the %g billion in all; %s",
                       facts->n_active_params / BILLION, billions,
                       facts->n_params > 0 ? "check it and --params" : "give --params too");
    outline->n_active_params =
        facts->n_active_params > 0 ? facts->n_active_params : outline->n_params;
    if (outline->n_params > 1000 * outline->n_active_params)
        return ps_fail(err, PS_USAGE,
                       "--active-params is under a thousandth of the %g billion in all; it is in "
                       "billions too",
                       billions);
    if (facts->n_active_params == 0)
        ps_assume(&outline->assumed, "a dense model (--active-params for a mixture of experts)");
    return PS_OK;
}

static ps_status settle_layers(ps_outline *outline, uint32_t n_given, ps_error *err)
{
    const double most = fmin(outline->n_active_params / LEAST_LAYER_PARAMS, PS_OUTLINE_MAX_LAYERS);
    if (n_given > most)
        return ps_fail(err, PS_USAGE, "--layers is %u, and a model of this size has at most %.0f",
                       n_given, floor(most));
    /* An MoE model is about as deep as a dense model between its two sizes. */
    const double billions = sqrt(outline->n_params * outline->n_active_params) / BILLION;
    outline->shape.n_layers =
        n_given ? n_given : (uint32_t)lround(LAYERS_AT_A_BILLION * cbrt(billions));
    if (!n_given)
        ps_assume(&outline->assumed, "%u layers, as is usual at this size (--layers)",
                  outline->shape.n_layers);
    return PS_OK;
}

/* Solves active = layers x SQUARES_A_LAYER x width^2 + tables x vocabulary x width. */
static void settle_width(ps_outline *outline, tally *weights)
{
    const double active = outline->n_active_params;
    weights->is_tied = outline->n_params < TIED_BELOW;
    const double n_tables = weights->is_tied ? 1 : 2;
    const double a = outline->shape.n_layers * SQUARES_A_LAYER;
    const double b = n_tables * USUAL_VOCAB;
    /* A tiny model has a smaller vocabulary, which takes a third of it. */
    const double n_embd =
        fmax((sqrt(b * b + 4 * a * active) - b) / (2 * a), sqrt(active * 2 / 3 / a));
    const double step = n_embd > 1024 ? HEAD_SIZE : PS_WIDTH_STEP;
    outline->shape.n_embd = (uint32_t)(fmax(round(n_embd / step), 1) * step);
    outline->shape.n_vocab =
        (uint32_t)fmin(USUAL_VOCAB, active / 3 / n_tables / outline->shape.n_embd);
    weights->table = (double)outline->shape.n_vocab * outline->shape.n_embd;
    weights->parts[PS_PART_FFN] = (active - n_tables * weights->table) / outline->shape.n_layers;
}

/* Shares out what settle_width left in the FFN. */
static void settle_parts(ps_outline *outline, ps_outline_builder *builder, tally *weights,
                         uint32_t n_keys)
{
    const double n_embd = outline->shape.n_embd;
    const double used = weights->parts[PS_PART_FFN];
    const double idle = (outline->n_params - outline->n_active_params) / outline->shape.n_layers;
    const double ratio = outline->n_params / outline->n_active_params;
    if (ratio < 1.05) { /* two roundings of one number */
        outline->n_active_params = outline->n_params;
        weights->parts[PS_PART_ATTENTION] = fmin(2 * n_embd * (n_embd + n_keys), used / 2);
        weights->parts[PS_PART_FFN] = used + idle - weights->parts[PS_PART_ATTENTION];
        builder->n_ff = (uint32_t)(weights->parts[PS_PART_FFN] / 3 / n_embd);
        return;
    }
    const double usual = used * clamp(UNROUTED_BY_RATIO * ratio, LEAST_UNROUTED, MOST_UNROUTED);
    outline->shape.n_used = ratio < COARSE_RATIO ? 2 : 8;
    /* The model has a whole number of experts, and the weights that are not routed take up the
     * rest. */
    const double n_layers = outline->shape.n_layers;
    const double n_idle =
        fmax(ceil(n_layers * outline->shape.n_used * idle / (used - usual)) / n_layers, 1);
    const double unrouted = used - outline->shape.n_used * idle / n_idle;
    weights->n_experts = outline->shape.n_used + n_idle;
    outline->shape.n_experts = (uint32_t)lround(weights->n_experts);
    weights->parts[PS_PART_ATTENTION] = unrouted;
    weights->parts[PS_PART_FFN] = 0;
    weights->parts[PS_PART_EXPERTS] = used - unrouted + idle;
    builder->n_ff = (uint32_t)((used - unrouted) / outline->shape.n_used / 3 / n_embd);
    ps_assume(
        &outline->assumed, "%u of %u experts a token; %.3g billion parameters that are not routed",
        outline->shape.n_used, outline->shape.n_experts,
        (outline->n_params - outline->shape.n_layers * weights->parts[PS_PART_EXPERTS]) / BILLION);
}

static ps_type nearest_type(double bits)
{
    static const ps_type types[] = {PS_IQ1_S, PS_IQ2_XXS, PS_Q2_K, PS_Q3_K, PS_Q4_K,
                                    PS_Q5_K,  PS_Q6_K,    PS_Q8_0, PS_F16,  PS_F32};
    ps_type best = types[0];
    double least = INFINITY;
    for (size_t i = 0; i < PS_COUNT(types); i++) {
        const ps_quant *quant = ps_quant_find(types[i]);
        const double distance = fabs(8.0 * quant->block_bytes / quant->block_values - bits);
        if (distance < least)
            best = types[i];
        least = fmin(least, distance);
    }
    return best;
}

static ps_part part_of(double n_values, double bits)
{
    return (ps_part){(uint64_t)(n_values * bits / 8), (uint64_t)n_values};
}

/* What is spared takes its extra bits from the rest, which gives up at most a fifth of its own. */
static void share_bytes(ps_outline *outline, ps_outline_builder *builder, const tally *weights,
                        uint32_t n_keys)
{
    const double bits = (double)outline->file_bytes * 8 / outline->n_params;
    const double n_spared =
        outline->shape.n_experts ? weights->parts[PS_PART_ATTENTION] * outline->shape.n_layers : 0;
    const double n_rest = outline->n_params - weights->table - n_spared;
    const double output_extra = fmax(OUTPUT_BITS - bits, 0);
    const double spared_extra = n_spared > 0 ? fmax(SPARED_BITS - bits, 0) : 0;
    const double wanted = output_extra * weights->table + spared_extra * n_spared;
    const double granted = fmin(1, n_rest * bits / 5 / fmax(wanted, 1));
    const double rest_bits = bits - granted * wanted / n_rest;

    builder->output = part_of(weights->table, bits + granted * output_extra);
    outline->footprint.table_bytes =
        weights->is_tied ? builder->output.bytes : part_of(weights->table, rest_bits).bytes;
    ps_outline_layer layer = {.kv = {(uint64_t)2 * n_keys, (uint64_t)2 * outline->shape.n_embd}};
    uint64_t unit_bytes = builder->output.bytes;
    for (ps_part_kind kind = 0; kind < PS_PARTS; kind++) {
        const bool is_spared = n_spared > 0 && kind == PS_PART_ATTENTION;
        layer.parts[kind] =
            part_of(weights->parts[kind], is_spared ? bits + granted * spared_extra : rest_bits);
        unit_bytes += layer.parts[kind].bytes * outline->shape.n_layers;
    }
    const long n_experts = lround(weights->n_experts * outline->shape.n_layers);
    for (uint32_t i = 0; i < outline->shape.n_layers; i++) {
        ps_outline_layer *own = &builder->layers[i];
        *own = layer;
        own->n_experts = (uint32_t)(n_experts / outline->shape.n_layers) +
                         (i < n_experts % outline->shape.n_layers);
        if (n_experts)
            own->parts[PS_PART_EXPERTS] = part_of(
                weights->parts[PS_PART_EXPERTS] * own->n_experts / weights->n_experts, rest_bits);
    }
    outline->mix.bytes[nearest_type(rest_bits)] = unit_bytes;
}

ps_status ps_outline_from_facts(ps_outline *outline, const ps_outline_facts *facts, ps_error *err)
{
    *outline = (ps_outline){0};
    PS_TRY(settle_size(outline, facts, err));
    PS_TRY(settle_layers(outline, facts->n_layers, err));
    tally weights = {0};
    settle_width(outline, &weights);
    ps_outline_builder builder = {.n_heads = (uint32_t)ps_div_up(outline->shape.n_embd, HEAD_SIZE)};
    const uint32_t n_keys = PS_MIN(KV_HEADS * HEAD_SIZE, outline->shape.n_embd / 4);
    ps_assume(&outline->assumed, "width %u, %u tokens of vocabulary, and %s of KV a token",
              outline->shape.n_embd, outline->shape.n_vocab,
              ps_size_format((uint64_t)2 * n_keys * outline->shape.n_layers * sizeof(ps_f16)).text);
    settle_parts(outline, &builder, &weights, n_keys);
    share_bytes(outline, &builder, &weights, n_keys);
    return ps_outline_finish(&builder, outline, err);
}
