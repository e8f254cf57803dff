/* Products of the size of one head's state, in patches whose sums fill the registers. */
#include "kernels/cpu/delta.h"

enum {
    PATCH_ROWS = 4,
    PATCH_VECTORS = REGISTERS == 32 ? 4 : 3,
    PAIR_VECTORS = REGISTERS / 4, /* in a patch of two rows */
};

INLINE void multiply_patch(const delta_product *p, size_t row, size_t n_rows, size_t column,
                           size_t n_vectors)
{
    const size_t width = p->width, at = row * width + column;
    vf sums[2 * PATCH_ROWS * PATCH_VECTORS];
    UNROLL
    for (size_t i = 0; i < n_rows * n_vectors; i++) {
        const size_t offset = at + i / n_vectors * width + i % n_vectors * WORDS;
        sums[i] = p->from ? v_load(p->from + offset) * p->factor : (vf){0};
    }
    if (p->next) {
        UNROLL
        for (size_t r = 0; r < n_rows; r++) {
            UNROLL
            for (size_t i = 0; i < n_vectors * sizeof(vf); i += CACHE_LINE)
                prefetch_far(p->next, (at + r * width) * sizeof(float) + i);
        }
    }
    const float *a = p->a + row * p->row_step, *b = p->b + column;
    for (size_t k = 0; k < p->n_terms; k++, a += p->term_step, b += width) {
        UNROLL
        for (size_t i = 0; i < n_rows * n_vectors; i++)
            sums[i] = v_fma(v_splat(a[i / n_vectors * p->row_step]),
                            v_load(b + i % n_vectors * WORDS), sums[i]);
    }
    UNROLL
    for (size_t i = 0; i < n_rows * n_vectors; i++)
        v_store(p->to + at + i / n_vectors * width + i % n_vectors * WORDS, sums[i]);
}

INLINE void multiply_band(const delta_product *p, size_t row, size_t n_rows, uint32_t most_vectors)
{
    const uint32_t n_vectors = (uint32_t)(p->width / WORDS);
    for (uint32_t first = 0, piece; first < n_vectors; first += piece) {
        piece = even_piece(n_vectors - first, most_vectors);
        UNROLL
        for (size_t n = 1; n <= most_vectors; n++)
            if (n == piece)
                multiply_patch(p, row, n_rows, (size_t)first * WORDS, n);
    }
}

void ISA(delta_multiply)(const delta_product *product)
{
    const delta_product p = *product;
    size_t row = 0;
    for (; row + PATCH_ROWS <= p.n_rows; row += PATCH_ROWS)
        multiply_band(&p, row, PATCH_ROWS, PATCH_VECTORS);
    if (row < p.n_rows)
        multiply_band(&p, row, 2, PAIR_VECTORS);
}
