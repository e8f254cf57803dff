/* The instructions of kernels/cuda/mma.cuh, by the PTX manual's formulas for which lane holds which
 * element. tests/emulator/tests/cute.cpp holds them to CuTe's tables. */
#pragma once

#include <cstdint>
#include <vector_types.h>

#include "block.h"

namespace ps_emu
{

/* One lane's registers. `sums` are c, and then d. */
struct IntegerFragments {
    uint32_t a[4], b[2];
    int32_t sums[4];
};

/* mma.sync.aligned.mMn8kK.row.col.s32.s8.s8.s32, for a whole warp. */
void multiply_fragments(IntegerFragments *const *lanes, unsigned m, unsigned k);

/* One lane's address for ldmatrix.x4, and its result. */
struct MatrixRow {
    const void *address;
    uint32_t words[4];
};

void deal_matrix_rows(MatrixRow *const *lanes);

/* For a kernel's thread. */
void run_integer_mma(IntegerFragments &own, unsigned m, unsigned k, int *d);
void run_ldmatrix(MatrixRow &own);

} // namespace ps_emu

inline void mma_m8n8k16(int *d, uint32_t a, uint32_t b, int c0, int c1)
{
    ps_emu::IntegerFragments own = {{a}, {b}, {c0, c1}};
    ps_emu::run_integer_mma(own, 8, 16, d);
}

inline void mma_m16n8k16(int *d, uint32_t a0, uint32_t a1, uint32_t b, int4 c)
{
    ps_emu::IntegerFragments own = {{a0, a1}, {b}, {c.x, c.y, c.z, c.w}};
    ps_emu::run_integer_mma(own, 16, 16, d);
}

inline void mma_m16n8k32(int *d, uint4 a, uint2 b, int4 c)
{
    ps_emu::IntegerFragments own = {{a.x, a.y, a.z, a.w}, {b.x, b.y}, {c.x, c.y, c.z, c.w}};
    ps_emu::run_integer_mma(own, 16, 32, d);
}

inline uint4 load_matrices(const uint4 *row)
{
    ps_emu::MatrixRow own = {row, {}};
    ps_emu::run_ldmatrix(own);
    return {own.words[0], own.words[1], own.words[2], own.words[3]};
}
