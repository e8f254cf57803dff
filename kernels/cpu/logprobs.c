/* Log-probabilities, in one pass over each row. A piece's largest logit moves the peak, and says
 * whether any of it can be among the top. Float32 sums stay short, and meet in a double. */
#include <math.h>

#include "kernels/cpu/kernels.h"

enum {
    CHAINS = 4, /* of maxima or sums, side by side */
    STRIDE = CHAINS * WORDS,
    PIECE = 8 * STRIDE,
};

static void start_summary(ps_logprobs *summary)
{
    *summary = (ps_logprobs){.peak = -INFINITY, .target = NAN};
    for (size_t i = 0; i < PS_MAX_TOP; i++) {
        summary->top[i].token = -1;
        summary->top[i].logit = -INFINITY;
    }
}

/* Passes over NaN. Here and below, n is a multiple of STRIDE. */
INLINE float find_largest(const float *logits, size_t n)
{
    vf largest[CHAINS];
    UNROLL
    for (size_t c = 0; c < CHAINS; c++)
        largest[c] = v_splat(-INFINITY);
    for (size_t i = 0; i < n; i += STRIDE) {
        UNROLL
        for (size_t c = 0; c < CHAINS; c++)
            largest[c] = v_max(v_load(logits + i + c * WORDS), largest[c]);
    }
    return v_highest(v_max(v_max(largest[0], largest[1]), v_max(largest[2], largest[3])));
}

/* Asks for the logits that follow while it works. */
INLINE float sum_weights(const float *logits, size_t n, float peak)
{
    vf sums[CHAINS] = {0};
    for (size_t i = 0; i < n; i += STRIDE) {
        UNROLL
        for (size_t c = 0; c < CHAINS; c++) {
            if (c * sizeof(vf) % CACHE_LINE == 0)
                prefetch(logits + i + c * WORDS, 2 * sizeof(float[PIECE]));
            sums[c] += v_exp(v_load(logits + i + c * WORDS) - peak);
        }
    }
    return v_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static void rank_logits(ps_logprobs *summary, uint32_t n_top, const float *logits, size_t n,
                        uint32_t first_token)
{
    float least = summary->top[n_top - 1].logit;
    for (size_t i = 0; i < n; i++) {
        if (!(logits[i] > least))
            continue;
        uint32_t place = n_top - 1;
        for (; place > 0 && logits[i] > summary->top[place - 1].logit; place--)
            summary->top[place] = summary->top[place - 1];
        summary->top[place].token = (int32_t)(first_token + i);
        summary->top[place].logit = logits[i];
        summary->n_top += summary->n_top < n_top;
        least = summary->top[n_top - 1].logit;
    }
}

static void add_row(const ps_logprobs_op *op, ps_logprobs *summary, const float *logits)
{
    double total = summary->total;
    for (uint32_t first = 0; first < op->n_tokens; first += PIECE) {
        const float *piece = logits + first;
        size_t n = PS_MIN(PIECE, op->n_tokens - first);
        float padded[PIECE];
        if (n % STRIDE) {
            piece = memcpy(padded, piece, n * sizeof *piece);
            while (n % STRIDE)
                padded[n++] = -INFINITY;
        }

        const float largest = find_largest(piece, n);
        if (op->n_top && largest > summary->top[op->n_top - 1].logit)
            rank_logits(summary, op->n_top, piece, n, op->first_token + first);
        if (largest > summary->peak) {
            total *= exp((double)summary->peak - largest);
            summary->peak = largest;
        }
        /* -infinity less itself would be NaN. */
        total += sum_weights(piece, n, summary->peak == -INFINITY ? 0 : summary->peak);
    }
    summary->total = (float)total;
}

static void score_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const ps_logprobs_op *op = job;
    for (size_t r = first; r < end; r++) {
        const float *logits = op->logits + r * op->n_tokens;
        ps_logprobs *summary = &op->logprobs[r];
        if (op->first_token == 0)
            start_summary(summary);
        const uint32_t target = op->targets[r] - op->first_token; /* an earlier one wraps round */
        if (target < op->n_tokens)
            summary->target = logits[target];
        add_row(op, summary, logits);
    }
}

void ISA(logprobs)(const ps_cpu_context *context, const ps_op *op)
{
    ps_pool_run(context->pool, score_rows, &op->logprobs, op->logprobs.n_rows,
                grain_for(op->logprobs.n_tokens + PIECE));
}
