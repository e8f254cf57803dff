#include "kernels/check/trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/check/require.h"
#include "kernels/ref/ref.h"

void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes ? bytes : 1);
    if (!memory)
        give_up(PS_NO_MEMORY, "out of memory for %zu bytes", bytes);
    return memory;
}

static size_t count_values(const buffer *b)
{
    return b->bytes / (b->role == OUTPUT_F16 ? sizeof(ps_f16) : sizeof(float));
}

buffer *trial_add(trial *t, const char *name, const void *field, buffer_role role, size_t bytes,
                  size_t skew)
{
    require(t->n_buffers < MAX_BUFFERS, "no room for %s", name);
    buffer *b = &t->buffers[t->n_buffers++];
    *b = (buffer){.name = name,
                  .role = role,
                  .bytes = bytes,
                  .skew = skew,
                  .field = (size_t)((const char *)field - (const char *)&t->op),
                  .data = memset(allocate(bytes), 0xFF, bytes)};
    if (role != INPUT)
        b->within = allocate(count_values(b) * sizeof *b->within);
    memcpy((char *)&t->op + b->field, &b->data, sizeof b->data);
    return b;
}

size_t trial_find(const trial *t, const char *name)
{
    size_t i = 0;
    while (i < t->n_buffers && strcmp(t->buffers[i].name, name) != 0)
        i++;
    require(i < t->n_buffers, "the case has no buffer named %s", name);
    return i;
}

float trial_uniform(trial *t, float reach)
{
    return (float)(2 * ps_random_unit(&t->random) - 1) * reach;
}

void trial_fill(trial *t, float *values, size_t n, float reach)
{
    for (size_t i = 0; i < n; i++)
        values[i] = trial_uniform(t, reach);
}

buffer *trial_add_floats(trial *t, const char *name, const void *field, buffer_role role, size_t n,
                         size_t skew, float reach)
{
    buffer *b = trial_add(t, name, field, role, n * sizeof(float), skew);
    trial_fill(t, b->data, n, reach);
    return b;
}

void link_parts(ps_grouped_op *op, ps_matmul_op *parts)
{
    op->parts = parts;
    for (uint32_t i = 1; i < op->n_parts; i++)
        parts[i].x = parts[i - 1].x + (size_t)parts[i - 1].n_rows * parts[i - 1].n_in;
}

static float value_at(const buffer *b, const void *data, size_t i)
{
    return b->role == OUTPUT_F16 ? ps_f16_to_float(((const ps_f16 *)data)[i])
                                 : ((const float *)data)[i];
}

static bool codes_are_close(const int8_t *got, const int8_t *wanted)
{
    return abs(got[0] - wanted[0]) <= 1 && abs(got[1] - wanted[1]) <= 1;
}

static bool is_close(const buffer *b, const void *result, const void *right, size_t i)
{
    if (b->within[i] == WITHIN_ONE_CODE)
        return codes_are_close((const int8_t *)result + 2 * i, (const int8_t *)right + 2 * i);
    const float got = value_at(b, result, i), wanted = value_at(b, right, i);
    if (b->within[i] == WITHIN_NOT_FINITE)
        return !isfinite(got) && !isfinite(wanted);
    return b->within[i] > 0 ? fabsf(got - wanted) <= b->within[i]
                            : ps_float_bits(got) == ps_float_bits(wanted);
}

/* The first value of an output that is not close to the right one, or the count of its values. */
static size_t find_mismatch(const buffer *b, const void *result, const void *right)
{
    size_t i = 0;
    while (i < count_values(b) && is_close(b, result, right, i))
        i++;
    return i;
}

bool trial_results_agree(const trial *t, const void *const *these, const void *const *those,
                         bool in_every_bit)
{
    for (size_t i = 0; i < t->n_buffers; i++) {
        const buffer *b = &t->buffers[i];
        if (in_every_bit || b->role == INPUT
                ? memcmp(these[i], those[i], b->bytes) != 0
                : find_mismatch(b, these[i], those[i]) < count_values(b))
            return false;
    }
    return true;
}

void trial_require_same_bits(const trial *t, const void *const *these, const void *const *those,
                             const char *label, const char *cause)
{
    for (size_t i = 0; i < t->n_buffers; i++)
        require(!memcmp(these[i], those[i], t->buffers[i].bytes),
                "%s: the bits of %s (buffer %zu) depend on %s", label, t->buffers[i].name, i + 1,
                cause);
}

static void judge_output(const buffer *b, const void *result, const char *label)
{
    const size_t i = find_mismatch(b, result, b->data);
    require(i == count_values(b), "%s: %s[%zu] is %.9g, not %.9g within %.3g", label, b->name, i,
            value_at(b, result, i), value_at(b, b->data, i), b->within[i]);
}

void trial_judge(trial *t, const void *const *results, const char *label)
{
    bool is_known = false;
    for (size_t i = 0; i < t->n_buffers; i++) {
        if (t->buffers[i].wanted) {
            memcpy(t->buffers[i].data, t->buffers[i].wanted, t->buffers[i].bytes);
            is_known = true;
        }
    }
    if (!is_known)
        ps_ref_run(&t->op);
    trial_compare(t, results, label);
}

void trial_compare(const trial *t, const void *const *results, const char *label)
{
    for (size_t i = 0; i < t->n_buffers; i++) {
        const buffer *b = &t->buffers[i];
        if (b->role == INPUT)
            require(!memcmp(results[i], b->data, b->bytes), "%s: %s was changed", label, b->name);
        else if (b->judge)
            b->judge(t, results[i], label);
        else
            judge_output(b, results[i], label);
    }
}

void trial_destroy(trial *t)
{
    for (size_t i = 0; i < t->n_buffers; i++) {
        free(t->buffers[i].data);
        free(t->buffers[i].within);
        free(t->buffers[i].wanted);
    }
    t->n_buffers = 0;
}
