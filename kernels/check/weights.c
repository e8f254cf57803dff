#include "kernels/check/weights.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum { STOCK_BLOCKS = 61, MAX_BLOCK_VALUES = 256 };

typedef struct {
    _Alignas(4) uint8_t bytes[MAX_BLOCK_VALUES];
    float squares;
} stock_block;

/* Also sets block->squares. */
static bool is_ordinary(const ps_quant *quant, stock_block *block, float most)
{
    float values[MAX_BLOCK_VALUES], largest = 0;
    quant->decode_block(values, block->bytes);
    block->squares = 0;
    for (size_t i = 0; i < quant->block_values; i++) {
        largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
        block->squares += values[i] * values[i];
    }
    return isfinite(block->squares) && largest >= 0.125F && largest <= most;
}

/* Draws bytes until they decode to a block of ordinary size. That reaches every code and scale,
 * subnormal ones too, and needs no knowledge of the layout. */
static void draw_block(ps_random *random, const ps_quant *quant, stock_block *block)
{
    do {
        for (size_t i = 0; i < quant->block_bytes; i += sizeof(uint64_t)) {
            const uint64_t bits = ps_random_next(random);
            memcpy(block->bytes + i, &bits, sizeof bits);
        }
    } while (!is_ordinary(quant, block, 1));
}

/* Sets every byte that can take `fill` without making the block huge or tiny: all of its codes. */
static void flood_block(const ps_quant *quant, stock_block *block, uint8_t fill)
{
    for (size_t i = 0; i < quant->block_bytes; i++) {
        stock_block changed = *block;
        changed.bytes[i] = fill;
        if (is_ordinary(quant, &changed, 2))
            *block = changed;
    }
}

void weights_fill(ps_random *random, ps_type type, void *weights, float *lengths, size_t n_rows,
                  size_t n_in, bool extreme)
{
    const ps_quant *quant = ps_quant_find(type);
    assert(quant->block_bytes <= MAX_BLOCK_VALUES);
    stock_block stock[STOCK_BLOCKS];
    static const uint8_t fills[] = {0xFF, 0x80, 0x7F, 0x00};
    const uint32_t n_stock = extreme ? 2 * sizeof fills : STOCK_BLOCKS;
    for (size_t i = 0; i < n_stock; i++) {
        draw_block(random, quant, &stock[i]);
        if (extreme)
            flood_block(quant, &stock[i], fills[i % sizeof fills]);
    }

    uint8_t *next = weights;
    for (size_t r = 0; r < n_rows; r++) {
        float squares = 0;
        for (size_t i = 0; i < n_in; i += quant->block_values, next += quant->block_bytes) {
            const stock_block *block = &stock[ps_random_below(random, n_stock)];
            memcpy(next, block->bytes, quant->block_bytes);
            squares += block->squares;
        }
        lengths[r] = sqrtf(squares);
    }
}
