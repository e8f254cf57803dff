#include "tests/kernels/weights.h"

#include <math.h>

#include "tests/support/unit.h"

enum { STOCK_BLOCKS = 61, MAX_BLOCK_VALUES = 256 };

typedef struct {
    _Alignas(4) uint8_t bytes[MAX_BLOCK_VALUES];
    float squares;
} stock_block;

/* Draws bytes until they decode to a block of ordinary size. That reaches every code and scale,
 * subnormal ones too, and needs no knowledge of the layout. */
static void draw_block(ps_random *random, const ps_quant *quant, stock_block *block)
{
    float largest;
    do {
        for (size_t i = 0; i < quant->block_bytes; i += sizeof(uint64_t)) {
            const uint64_t bits = ps_random_next(random);
            memcpy(block->bytes + i, &bits, sizeof bits);
        }
        float values[MAX_BLOCK_VALUES];
        quant->decode_block(values, block->bytes);
        largest = block->squares = 0;
        for (size_t i = 0; i < quant->block_values; i++) {
            largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
            block->squares += values[i] * values[i];
        }
    } while (!isfinite(block->squares) || largest < 0.125F || largest > 1);
}

void weights_fill(ps_random *random, ps_type type, void *weights, float *lengths, size_t n_rows,
                  size_t n_in)
{
    const ps_quant *quant = ps_quant_find(type);
    require(quant->block_bytes <= MAX_BLOCK_VALUES, "a block of %s is too long", quant->name);
    stock_block stock[STOCK_BLOCKS];
    for (size_t i = 0; i < STOCK_BLOCKS; i++)
        draw_block(random, quant, &stock[i]);

    uint8_t *next = weights;
    for (size_t r = 0; r < n_rows; r++) {
        float squares = 0;
        for (size_t i = 0; i < n_in; i += quant->block_values, next += quant->block_bytes) {
            const stock_block *block = &stock[ps_random_below(random, STOCK_BLOCKS)];
            memcpy(next, block->bytes, quant->block_bytes);
            squares += block->squares;
        }
        lengths[r] = sqrtf(squares);
    }
}
