/* CUDA does not say which lane holds which element of a tile, so this layout is scrambled, and
 * differently for operands and sums: a kernel that assumes one gets wrong answers. */
#include "tensor_core.h"

#include <cstring>
#include <immintrin.h>

#include "block.h"
#include "settings.h"

namespace ps_emu
{
namespace
{

using Tile = float[tile_side][tile_side];

/* A lane holds half a row: where it starts. */
struct Place {
    size_t row;
    size_t column;
};

Place place_of(unsigned half_row)
{
    return {half_row % n_lanes / 2, size_t{half_row} % 2 * lane_elements};
}

Place operand_place(unsigned lane)
{
    return place_of(lane * 11 + 6);
}

Place sums_place(unsigned lane)
{
    return place_of(lane * 13 + 7);
}

void require_whole_warp(unsigned present)
{
    if (code_arch < 70)
        kernel_fault("wmma needs compute capability 7.0");
    if (present != all_lanes)
        kernel_fault("only lanes %#x take part in a wmma operation", present);
}

void check_transfer(Seat *seats, unsigned present)
{
    require_whole_warp(present);
    for (unsigned lane = 1; lane < n_lanes; lane++)
        if (seats[lane].value != seats[0].value || seats[lane].detail != seats[0].detail)
            kernel_fault("lanes 0 and %u give a wmma load or store different arguments", lane);
    if (seats[0].value % 32)
        kernel_fault("a wmma load or store at %#lx is not aligned to 32 bytes", seats[0].value);
    if (seats[0].detail % 16)
        kernel_fault("a wmma stride of %u bytes is not a multiple of 16", seats[0].detail);
}

/* Each lane then moves its own elements in its own turn, so that a missing __syncwarp between
 * the transfer and other lanes' later accesses shows. */
void begin_transfer(const void *memory, unsigned stride_bytes)
{
    meet_warp(all_lanes, check_transfer, reinterpret_cast<uintptr_t>(memory), stride_bytes);
}

size_t sums_offset(Place place, int element, size_t stride, bool by_column)
{
    const size_t column = place.column + element;
    return by_column ? column * stride + place.row : place.row * stride + column;
}

const TileProduct &product_of(const Seat &seat)
{
    return *reinterpret_cast<const TileProduct *>(seat.value);
}

void gather(Tile &tile, const Seat *seats, const void *TileProduct::*operand)
{
    for (unsigned lane = 0; lane < n_lanes; lane++) {
        const Place place = operand_place(lane);
        const auto *halves = static_cast<const __m128i_u *>(product_of(seats[lane]).*operand);
        _mm256_storeu_ps(&tile[place.row][place.column], _mm256_cvtph_ps(_mm_loadu_si128(halves)));
    }
}

void transpose(Tile &tile)
{
    for (int row = 1; row < tile_side; row++)
        for (int column = 0; column < row; column++)
            std::swap(tile[row][column], tile[column][row]);
}

/* It touches only registers, as a GPU would see it, so there is nothing for sanitisers to check. */
__attribute__((no_sanitize("address", "undefined"))) void multiply(Seat *seats, unsigned present)
{
    require_whole_warp(present);
    alignas(32) Tile a;
    alignas(32) Tile b;
    gather(a, seats, &TileProduct::a);
    gather(b, seats, &TileProduct::b);
    if (product_of(seats[0]).a_by_column)
        transpose(a);
    if (product_of(seats[0]).b_by_column)
        transpose(b);

    const bool is_broken = settings().broken == Break::wmma;
    for (unsigned lane = 0; lane < n_lanes; lane++) {
        const Place place = sums_place(lane);
        __m256 sums = _mm256_loadu_ps(product_of(seats[lane]).c);
#pragma GCC unroll 16
        for (int k = 0; k < tile_side; k++)
            sums = _mm256_fmadd_ps(_mm256_set1_ps(a[place.row][k]),
                                   _mm256_load_ps(&b[k][place.column]), sums);
        if (is_broken)
            sums = _mm256_permute_ps(sums, _MM_SHUFFLE(2, 3, 0, 1));
        _mm256_storeu_ps(product_of(seats[lane]).d, sums);
    }
}

} // namespace

void load_operand(void *halves, const void *memory, unsigned stride)
{
    begin_transfer(memory, stride * sizeof(uint16_t));
    const Place place = operand_place(lane_id);
    memcpy(halves, static_cast<const uint16_t *>(memory) + place.row * stride + place.column,
           lane_elements * sizeof(uint16_t));
}

void load_sums(float *sums, const float *memory, unsigned stride, bool by_column)
{
    begin_transfer(memory, stride * sizeof(float));
    for (int i = 0; i < lane_elements; i++)
        sums[i] = memory[sums_offset(sums_place(lane_id), i, stride, by_column)];
}

void store_sums(float *memory, const float *sums, unsigned stride, bool by_column)
{
    begin_transfer(memory, stride * sizeof(float));
    for (int i = 0; i < lane_elements; i++)
        memory[sums_offset(sums_place(lane_id), i, stride, by_column)] = sums[i];
}

void multiply_tiles(const TileProduct &product)
{
    meet_warp(all_lanes, multiply, reinterpret_cast<uintptr_t>(&product), 0);
}

} // namespace ps_emu
