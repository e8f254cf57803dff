#include <math.h>

#include "kernels/ref/ref.h"

void ps_ref_norm(const ps_norm_op *op)
{
    for (size_t r = 0; r < op->n_rows; r++) {
        const float *x = op->x + r * (op->width + op->x_gap);
        float *y = op->y + r * (op->width + op->y_gap);

        double sum = 0;
        for (size_t i = 0; i < op->width; i++)
            sum += x[i];
        const double mean = op->centre ? sum / op->width : 0;

        double squares = 0;
        for (size_t i = 0; i < op->width; i++)
            squares += (x[i] - mean) * (x[i] - mean);
        const double spread = sqrt(squares / op->width + op->eps);

        for (size_t i = 0; i < op->width; i++) {
            const float bias = op->accumulate ? y[i] : op->bias ? op->bias[i] : 0;
            const float gain = op->gain ? op->gain[i] : 1;
            y[i] = (float)(((x[i] - mean) / spread * op->scale * gain + bias) *
                           (op->factor ? *op->factor : 1));
        }
    }
}
