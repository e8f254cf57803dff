#include <math.h>

#include "kernels/ref/ref.h"

static double share_of(double gate)
{
    return 1 / (1 + exp(-gate));
}

static double mean_square(const float *x, size_t n)
{
    double squares = 0;
    for (size_t i = 0; i < n; i++)
        squares += (double)x[i] * x[i];
    return squares / (double)n;
}

/* Value i of a stream. `item` counts through the streams of all rows. */
static double updated(const ps_streams_write_op *op, size_t item, size_t i)
{
    const size_t at = item * op->width + i, in_row = item / op->n_streams * op->width + i;
    if (op->update == PS_STREAMS_COPY)
        return op->result[in_row];
    if (op->update == PS_STREAMS_GATED)
        return op->streams[at] + 2 * share_of(op->gates[item]) * op->result[in_row];
    return op->update == PS_STREAMS_ADD ? (double)op->streams[at] + op->result[at]
                                        : op->streams[at];
}

void ps_ref_streams_write(const ps_streams_write_op *op)
{
    const size_t n = op->width;
    for (size_t item = 0; item < (size_t)op->n_rows * op->n_streams; item++) {
        for (size_t i = 0; i < n; i++)
            op->streams[item * n + i] = (float)updated(op, item, i);
        if (op->gain)
            ps_ref_norm(&(ps_norm_op){.x = op->streams + item * n,
                                      .y = op->normed + item * n,
                                      .gain = op->gain + item % op->n_streams * n,
                                      .n_rows = 1,
                                      .width = op->width,
                                      .eps = op->eps,
                                      .scale = op->scale});
    }
}

void ps_ref_streams_read(const ps_streams_read_op *op)
{
    for (size_t r = 0; r < op->n_rows; r++) {
        for (size_t i = 0; i < op->width; i++) {
            double sum = 0;
            for (size_t s = 0; s < op->n_streams; s++) {
                const size_t at = (r * op->n_streams + s) * op->width + i;
                sum += share_of(op->gates[at]) * op->normed[at];
            }
            op->y[r * op->width + i] = (float)sum;
        }
    }
}

void ps_ref_streams_match(const ps_streams_match_op *op)
{
    const size_t n = op->width;
    for (size_t item = 0; item < (size_t)op->n_rows * op->n_streams; item++) {
        float *stream = op->streams + item * n, *key = op->keys + item * n;
        const float *value = op->value + item / op->n_streams * n;
        const size_t gains = item % op->n_streams * n;

        double m = 0;
        for (size_t i = 0; i < n; i++)
            m += (double)op->queries[item * n + i] * key[i] * op->key_gain[gains + i];
        m /= sqrt(mean_square(key, n) + op->eps) * sqrt((double)n);
        const double size = fabs(m) < 1e-6 ? 1e-6 : fabs(m); /* fmax would hide a NaN */
        const double share = share_of(m == 0 ? 0 : copysign(sqrt(size), m));

        const double spread = sqrt(share * share * mean_square(value, n) + op->eps);
        for (size_t i = 0; i < n; i++) {
            stream[i] = (float)(stream[i] + share * value[i]);
            key[i] = (float)(share * value[i] / spread * op->out_gain[gains + i]);
        }
    }
}
