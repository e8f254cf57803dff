/* The warp-wide operations behind <mma.h>. Each lane passes its own eight elements of a tile. */
#pragma once

namespace ps_emu
{

constexpr int tile_side = 16;
constexpr int lane_elements = 8;

void load_operand(void *halves, const void *memory, unsigned stride);
void load_sums(float *sums, const float *memory, unsigned stride, bool by_column);
void store_sums(float *memory, const float *sums, unsigned stride, bool by_column);

/* d = a b + c. An operand that was loaded by column holds its transpose. */
struct TileProduct {
    float *d;
    const void *a;
    const void *b;
    const float *c;
    bool a_by_column;
    bool b_by_column;
};

void multiply_tiles(const TileProduct &product);

} // namespace ps_emu
