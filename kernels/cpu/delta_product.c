/* Passes over one head's S, in patches whose sums fill the registers. */
#include "kernels/cpu/delta.h"

enum {
    PATCH_ROWS = 4,
    PATCH_VECTORS = REGISTERS == 32 ? 4 : 2,
    RECALL_VECTORS = REGISTERS / 4,
};

typedef struct {
    float *to;
    const float *from, *next;
    const delta_term *terms;
    size_t n_terms, size;
} addition;

INLINE void add_to_patch(const addition *a, size_t row, size_t column, size_t n_vectors)
{
    const size_t size = a->size, at = row * size + column;
    vf sums[PATCH_ROWS * PATCH_VECTORS];
    UNROLL
    for (size_t i = 0; i < PATCH_ROWS * n_vectors; i++)
        sums[i] =
            a->from ? v_load(a->from + at + i / n_vectors * size + i % n_vectors * WORDS) : (vf){0};
    if (a->next) {
        UNROLL
        for (size_t r = 0; r < PATCH_ROWS; r++) {
            UNROLL
            for (size_t i = 0; i < n_vectors * sizeof(vf); i += CACHE_LINE)
                prefetch_far(a->next, (at + r * size) * sizeof(float) + i);
        }
    }
    for (const delta_term *t = a->terms; t < a->terms + a->n_terms; t++) {
        UNROLL
        for (size_t i = 0; i < PATCH_ROWS * n_vectors; i++)
            sums[i] = v_fma(v_splat(t->k[row + i / n_vectors]),
                            v_load(t->u + column + i % n_vectors * WORDS), sums[i] * t->decay);
    }
    UNROLL
    for (size_t i = 0; i < PATCH_ROWS * n_vectors; i++)
        v_store(a->to + at + i / n_vectors * size + i % n_vectors * WORDS, sums[i]);
}

void ISA(delta_add)(float *to, const float *from, const delta_term *terms, size_t n_terms,
                    size_t size, const float *next)
{
    const addition a = {to, from, next, terms, n_terms, size};
    for (size_t row = 0; row < size; row += PATCH_ROWS) {
        size_t column = 0;
        for (; column + (size_t)PATCH_VECTORS * WORDS <= size;
             column += (size_t)PATCH_VECTORS * WORDS)
            add_to_patch(&a, row, column, PATCH_VECTORS);
        for (; column < size; column += WORDS)
            add_to_patch(&a, row, column, 1);
    }
}

/* Adds the term, if there is one, to `n_vectors` columns from `column`, and recalls from them. */
INLINE void sweep(delta_strip to, const float *from, size_t from_stride, const delta_term *term,
                  float *recalled, const float *keys, size_t column, size_t size, size_t n_vectors)
{
    vf by_k[8], by_q[8], u[8];
    UNROLL
    for (size_t v = 0; v < n_vectors; v++) {
        by_k[v] = by_q[v] = (vf){0};
        u[v] = term ? v_load(term->u + column + v * WORDS) : (vf){0};
    }
    for (size_t i = 0; i < size; i++) {
        const vf k = v_splat(keys[i]), q = v_splat(keys[size + i]);
        const vf added = v_splat(term ? term->k[i] : 0);
        UNROLL
        for (size_t v = 0; v < n_vectors; v++) {
            vf s = v_load(from + i * from_stride + v * WORDS);
            if (term) {
                s = v_fma(added, u[v], s * term->decay);
                v_store(to.first + i * to.stride + v * WORDS, s);
            }
            by_k[v] = v_fma(k, s, by_k[v]);
            by_q[v] = v_fma(q, s, by_q[v]);
        }
    }
    UNROLL
    for (size_t v = 0; v < n_vectors; v++) {
        v_store(recalled + column + v * WORDS, by_k[v]);
        v_store(recalled + size + column + v * WORDS, by_q[v]);
    }
}

void ISA(delta_recall)(float *recalled, const float *keys, const float *matrix, size_t size)
{
    if (!matrix) {
        memset(recalled, 0, 2 * size * sizeof *recalled);
        return;
    }
    for (size_t column = 0, piece; column < size; column += piece * WORDS) {
        piece = even_piece((uint32_t)((size - column) / WORDS), RECALL_VECTORS);
        UNROLL
        for (size_t n = 1; n <= RECALL_VECTORS; n++)
            if (n == piece)
                sweep((delta_strip){0}, matrix + column, size, NULL, recalled, keys, column, size,
                      n);
    }
}

void ISA(delta_add_and_recall)(delta_strip to, delta_strip from, delta_term term, float *recalled,
                               const float *keys, size_t column, size_t size)
{
    static const float zeros[STRIP_COLUMNS];
    const float *first = from.first ? from.first : zeros;
    const size_t stride = from.first ? from.stride : 0;
    if (column + STRIP_COLUMNS <= size)
        sweep(to, first, stride, &term, recalled, keys, column, size, STRIP_COLUMNS / WORDS);
    else
        sweep(to, first, stride, &term, recalled, keys, column, size, STRIP_COLUMNS / 2 / WORDS);
}
