#include "integer_mma.h"

#include <cstring>
#include <immintrin.h>
#include <unistd.h>

#include "settings.h"

namespace ps_emu
{
namespace
{

/* Sixteen bytes of a row or a column, widened: a word from each of a group's four lanes. */
template <typename Word> __m256i gather(IntegerFragments *const *group, Word word)
{
    return _mm256_cvtepi8_epi16(
        _mm_setr_epi32(word(*group[0]), word(*group[1]), word(*group[2]), word(*group[3])));
}

/* Element i is the total of parts[i]. */
__m256i add_across(const __m256i *parts)
{
    const auto four = [](const __m256i *p) {
        return _mm256_hadd_epi32(_mm256_hadd_epi32(p[0], p[1]), _mm256_hadd_epi32(p[2], p[3]));
    };
    const __m256i low = four(parts), high = four(parts + 4);
    return _mm256_add_epi32(_mm256_permute2x128_si256(low, high, 0x20),
                            _mm256_permute2x128_si256(low, high, 0x31));
}

template <typename T>
void find_lanes(T **lanes, const Seat *seats, unsigned present, unsigned least_arch)
{
    if (code_arch < least_arch)
        kernel_fault("this mma or ldmatrix needs compute capability %.1f", least_arch / 10.0);
    if (present != all_lanes)
        kernel_fault("only lanes %#x take part in an mma or ldmatrix", present);
    for (unsigned lane = 0; lane < n_lanes; lane++) {
        if (seats[lane].detail != seats[0].detail)
            kernel_fault("lanes 0 and %u are at different mma instructions", lane);
        lanes[lane] = reinterpret_cast<T *>(seats[lane].value);
    }
}

void exchange_fragments(Seat *seats, unsigned present)
{
    const unsigned m = seats[0].detail >> 8, k = seats[0].detail & 255;
    IntegerFragments *lanes[n_lanes];
    find_lanes(lanes, seats, present, m == 16 ? 80 : 75);
    while (settings().broken == Break::mma_hang)
        pause();
    if (settings().broken == Break::mma_fault)
        kernel_fault("an mma instruction faulted, as PENSTOCK_EMU_BREAK asks");
    multiply_fragments(lanes, m, k);
    /* As if each group's first two lanes had been confused. */
    for (unsigned lane = 0; settings().broken == Break::mma && lane < n_lanes; lane += 4)
        std::swap(lanes[lane]->sums, lanes[lane + 1]->sums);
}

void exchange_rows(Seat *seats, unsigned present)
{
    MatrixRow *lanes[n_lanes];
    find_lanes(lanes, seats, present, 75);
    for (const MatrixRow *lane : lanes)
        if (reinterpret_cast<uintptr_t>(lane->address) % 16)
            kernel_fault("a row of ldmatrix at %p is not aligned to 16 bytes", lane->address);
    deal_matrix_rows(lanes);
}

} // namespace

void multiply_fragments(IntegerFragments *const *lanes, unsigned m, unsigned k)
{
    __m256i columns[2][8];
    for (unsigned half = 0; half < k / 16; half++)
        for (unsigned n = 0; n < 8; n++)
            columns[half][n] = gather(lanes + 4 * n, [&](auto &lane) { return lane.b[half]; });

    for (unsigned row = 0; row < m; row++) {
        IntegerFragments *const *group = lanes + 4 * (row % 8);
        __m256i parts[8] = {};
        for (unsigned half = 0; half < k / 16; half++) {
            const __m256i a = gather(group, [&](auto &lane) { return lane.a[2 * half + row / 8]; });
            for (unsigned n = 0; n < 8; n++)
                parts[n] = _mm256_add_epi32(parts[n], _mm256_madd_epi16(a, columns[half][n]));
        }
        alignas(32) uint32_t totals[8];
        _mm256_store_si256(reinterpret_cast<__m256i *>(totals), add_across(parts));
        for (unsigned n = 0; n < 8; n++) {
            int32_t &sum = group[n / 2]->sums[row / 8 * 2 + n % 2];
            sum = static_cast<int32_t>(static_cast<uint32_t>(sum) + totals[n]);
        }
    }
}

void deal_matrix_rows(MatrixRow *const *lanes)
{
    for (unsigned lane = 0; lane < n_lanes; lane++)
        for (unsigned i = 0; i < 4; i++)
            memcpy(&lanes[lane]->words[i],
                   static_cast<const char *>(lanes[8 * i + lane / 4]->address) + lane % 4 * 4, 4);
}

void run_integer_mma(IntegerFragments &own, unsigned m, unsigned k, int *d)
{
    meet_warp(all_lanes, exchange_fragments, reinterpret_cast<uintptr_t>(&own), m << 8 | k);
    memcpy(d, own.sums, m / 4 * sizeof *d);
}

void run_ldmatrix(MatrixRow &own)
{
    meet_warp(all_lanes, exchange_rows, reinterpret_cast<uintptr_t>(&own), 0);
}

} // namespace ps_emu
