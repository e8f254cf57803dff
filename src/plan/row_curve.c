#include "plan/row_curve.h"

#include <math.h>

enum { LAST = PS_ROW_POINTS - 1 };

static double smooth(double n_rows)
{
    return sqrt(fmax(n_rows * n_rows - 1, 0));
}

/* The cost model takes the hypotenuse of reading and arithmetic, and one row is all reading. */
static double arithmetic(const double *seconds, uint32_t point)
{
    return sqrt(fmax(seconds[point] * seconds[point] - seconds[0] * seconds[0], 0));
}

ps_row_curve ps_row_curve_fit(const double seconds[PS_ROW_POINTS], double bytes, double n_weights)
{
    const double each_row = arithmetic(seconds, LAST) / smooth(ps_point_rows(LAST));
    ps_row_curve curve = {0};
    for (uint32_t point = 0; point < PS_ROW_POINTS; point++) {
        if (!(seconds[point] > 0 && each_row > 0 && bytes > 0 && n_weights > 0))
            return (ps_row_curve){0};
        /* Where reading hides the arithmetic, noise can make it seem free. */
        const double least = smooth(ps_point_rows(point)) / 2;
        curve.rows[point] =
            point > 1 ? (float)fmax(arithmetic(seconds, point) / each_row, least) : 0;
    }
    curve.memory_rate = bytes / seconds[0];
    curve.matmul_rate = n_weights / each_row;
    return curve;
}

double ps_row_curve_at(const ps_row_curve *curve, double n_rows)
{
    if (!ps_row_curve_is_known(curve) || n_rows <= 1)
        return smooth(n_rows);
    if (n_rows >= ps_point_rows(LAST))
        return curve->rows[LAST] * n_rows / ps_point_rows(LAST);
    uint32_t point = 1;
    while (ps_point_rows(point) < n_rows)
        point++;
    const double before = ps_point_rows(point - 1);
    const double share = (n_rows - before) / (ps_point_rows(point) - before);
    return (1 - share) * curve->rows[point - 1] + share * curve->rows[point];
}
