/* Holds the emulator's int8 mma and ldmatrix to CuTe's tables of which lane has which element,
 * which real cards have proved. tests/e2e/test_fused.py builds it, since pip brings the headers. */
#include <cstdio>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <random>

#include "integer_mma.h"

using namespace ps_emu;

namespace
{

std::mt19937 random_bits(1);

/* Each layout takes a lane and one of its values to a place in a column-major matrix. */
template <class Instruction> void check_mma(const char *name)
{
    using Traits = cute::MMA_Traits<Instruction>;
    constexpr int m = cute::size<0>(typename Traits::Shape_MNK());
    constexpr int k = cute::size<2>(typename Traits::Shape_MNK());
    int8_t a[k][m], b[k][8];
    int32_t sums[8][m];
    IntegerFragments fragments[n_lanes] = {}, *lanes[n_lanes];
    const auto deal = [&](auto layout, auto *matrix, auto member, unsigned reach) {
        for (int i = 0; i < cute::size(layout); i++) {
            auto *held = reinterpret_cast<decltype(matrix)>(fragments[i % n_lanes].*member);
            held[i / n_lanes] = matrix[layout(i)] =
                static_cast<int>(random_bits() % reach - reach / 2);
        }
    };
    deal(typename Traits::ALayout(), &a[0][0], &IntegerFragments::a, 256);
    deal(typename Traits::BLayout(), &b[0][0], &IntegerFragments::b, 256);
    deal(typename Traits::CLayout(), &sums[0][0], &IntegerFragments::sums, 1 << 30);
    for (unsigned lane = 0; lane < n_lanes; lane++)
        lanes[lane] = &fragments[lane];
    multiply_fragments(lanes, m, k);

    int n_right = 0;
    for (int i = 0; i < 8 * m; i++) {
        const int place = typename Traits::CLayout()(i), row = place % m, column = place / m;
        int32_t wanted = sums[column][row];
        for (int j = 0; j < k; j++)
            wanted += a[j][row] * b[j][column];
        n_right += fragments[i % n_lanes].sums[i / n_lanes] == wanted;
    }
    printf("%s %d of %d\n", name, n_right, 8 * m);
}

/* These layouts take a lane and one of its bits to a bit of the four matrices. */
void check_ldmatrix()
{
    using Traits = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;
    uint32_t memory[4 * n_lanes];
    for (uint32_t &word : memory)
        word = random_bits();
    MatrixRow rows[n_lanes], *lanes[n_lanes];
    for (int lane = 0; lane < static_cast<int>(n_lanes); lane++) {
        rows[lane].address = memory + Traits::SrcLayout()(lane, 0) / 32;
        lanes[lane] = &rows[lane];
    }
    deal_matrix_rows(lanes);
    int n_right = 0;
    for (int i = 0; i < static_cast<int>(4 * n_lanes); i++)
        n_right += rows[i / 4].words[i % 4] == memory[Traits::DstLayout()(i / 4, i % 4 * 32) / 32];
    printf("ldmatrix %d of %u\n", n_right, 4 * n_lanes);
}

} // namespace

int main()
{
    check_mma<cute::SM75_8x8x16_S32S8S8S32_TN>("m8n8k16");
    check_mma<cute::SM80_16x8x16_S32S8S8S32_TN>("m16n8k16");
    check_mma<cute::SM80_16x8x32_S32S8S8S32_TN>("m16n8k32");
    check_ldmatrix();
}
