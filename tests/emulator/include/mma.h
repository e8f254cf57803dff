/* Replaces the toolkit's <mma.h>: 16 x 16 x 16 products of halves, summed in floats. */
#pragma once

#include <cuda_fp16.h>
#include <type_traits>

#include "tensor_core.h"

namespace nvcuda::wmma
{

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

template <typename Use, int m, int n, int k, typename T, typename Layout = void> struct fragment {
    static_assert(m == ps_emu::tile_side && n == m && k == m, "only 16 x 16 x 16 is emulated");
    static_assert(std::is_same_v<T, std::conditional_t<std::is_void_v<Layout>, float, __half>>,
                  "only half operands and float accumulators are emulated");

    static constexpr int num_elements = ps_emu::lane_elements;
    T x[num_elements];
};

template <typename Use, typename Layout> using operand = fragment<Use, 16, 16, 16, __half, Layout>;
using sums = fragment<accumulator, 16, 16, 16, float>;

template <typename Fragment, typename T> void fill_fragment(Fragment &tile, T value)
{
    for (auto &element : tile.x)
        element = value;
}

template <typename Use, typename Layout>
void load_matrix_sync(operand<Use, Layout> &tile, const __half *memory, unsigned ldm)
{
    ps_emu::load_operand(tile.x, memory, ldm);
}

inline void load_matrix_sync(sums &tile, const float *memory, unsigned ldm, layout_t layout)
{
    ps_emu::load_sums(tile.x, memory, ldm, layout == mem_col_major);
}

inline void store_matrix_sync(float *memory, const sums &tile, unsigned ldm, layout_t layout)
{
    ps_emu::store_sums(memory, tile.x, ldm, layout == mem_col_major);
}

template <typename LayoutA, typename LayoutB>
void mma_sync(sums &d, const operand<matrix_a, LayoutA> &a, const operand<matrix_b, LayoutB> &b,
              const sums &c)
{
    ps_emu::multiply_tiles({d.x, a.x, b.x, c.x, std::is_same_v<LayoutA, col_major>,
                            std::is_same_v<LayoutB, col_major>});
}

} // namespace nvcuda::wmma
