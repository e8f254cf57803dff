#include "tools/html/axis.h"

#include <math.h>

#include "base/size.h"

/* Beyond these, rounding a range outwards could overflow. */
static const double vast = 1e100, tiny = 1e-100;
/* So that 0.3 / 0.1 counts as 3. */
static const double slack = 1e-9;

static bool is_log(const ps_ruler *ruler)
{
    return ruler->axis->scale == PS_AXIS_LOG || ruler->axis->scale == PS_AXIS_LOG2;
}

ps_ruler ps_ruler_start(const ps_axis *axis)
{
    return (ps_ruler){.axis = axis, .least = INFINITY, .most = -INFINITY};
}

bool ps_ruler_admits(const ps_ruler *ruler, double value)
{
    if (ruler->axis->scale == PS_AXIS_CATEGORY)
        return value >= -0.5 && value <= (double)ruler->axis->n_categories - 0.5;
    return value < vast && value > (is_log(ruler) ? tiny : -vast);
}

void ps_ruler_include(ps_ruler *ruler, double value)
{
    ruler->least = fmin(ruler->least, value);
    ruler->most = fmax(ruler->most, value);
}

/* ... 0.5, 1, 2, 5, 10 ..., where number 0 is 1. */
static double round_number(int number)
{
    static const double leads[] = {1, 2, 5};
    const int decade = (int)floor(number / 3.0);
    return leads[number - 3 * decade] * pow(10, decade);
}

/* The number of the last that is not above `value`. */
static int round_number_below(double value)
{
    int number = 3 * (int)floor(log10(value)) - 1;
    while (round_number(number + 1) <= value * (1 + slack))
        number++;
    return number;
}

static void fit_linear(ps_ruler *ruler, size_t most_ticks)
{
    ps_ruler_include(ruler, 0);
    if (ruler->most - ruler->least < tiny)
        ruler->most = 1;
    for (int number = round_number_below((ruler->most - ruler->least) / (double)most_ticks);;
         number++) {
        const double step = round_number(number);
        const int first = (int)floor(ruler->least / step + slack);
        const int last = (int)ceil(ruler->most / step - slack);
        if (last - first >= (int)most_ticks)
            continue;
        for (int i = first; i <= last; i++)
            ruler->ticks[ruler->n_ticks++] = i * step;
        ruler->least = first * step;
        ruler->most = last * step;
        return;
    }
}

static double power_of_two(int number)
{
    return ldexp(1, number);
}

static void fit_log(ps_ruler *ruler, size_t most_ticks)
{
    if (ruler->least > ruler->most)
        ps_ruler_include(ruler, 1);
    const bool is_binary = ruler->axis->scale == PS_AXIS_LOG2;
    double (*const nth)(int) = is_binary ? power_of_two : round_number;
    int first = is_binary ? ilogb(ruler->least) : round_number_below(ruler->least);
    int last = first;
    while (nth(last) < ruler->most * (1 - slack))
        last++;
    if (first == last) {
        first--;
        last++;
    }
    ruler->least = nth(first);
    ruler->most = nth(last);

    /* Where 2 and 5 do not fit, only powers of ten are marked. */
    const int unit = is_binary ? 1 : 3;
    int stride = 1;
    for (int times = 1; (last - first) / stride >= (int)most_ticks; times++)
        stride = times * unit;
    for (int number = first; number <= last; number++)
        if (number % stride == 0)
            ruler->ticks[ruler->n_ticks++] = nth(number);
}

static void fit_categories(ps_ruler *ruler, size_t most_ticks)
{
    const size_t count = ruler->axis->n_categories;
    ruler->least = -0.5;
    ruler->most = (double)PS_MAX(count, 1) - 0.5;
    for (size_t i = 0; i < count; i += ps_div_up(count, most_ticks))
        ruler->ticks[ruler->n_ticks++] = (double)i;
}

void ps_ruler_fit(ps_ruler *ruler, size_t most_ticks)
{
    static void (*const fits[])(ps_ruler *, size_t) = {
        [PS_AXIS_LINEAR] = fit_linear,
        [PS_AXIS_LOG] = fit_log,
        [PS_AXIS_LOG2] = fit_log,
        [PS_AXIS_CATEGORY] = fit_categories,
    };
    fits[ruler->axis->scale](ruler, most_ticks);
}

double ps_ruler_place(const ps_ruler *ruler, double value)
{
    if (is_log(ruler))
        return log(value / ruler->least) / log(ruler->most / ruler->least);
    return (value - ruler->least) / (ruler->most - ruler->least);
}
