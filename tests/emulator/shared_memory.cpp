#include "shared_memory.h"

#include <immintrin.h>

extern "C" __attribute__((visibility("hidden"))) char ps_emu_shared_start[], ps_emu_shared_end[];

namespace ps_emu
{
namespace
{

constexpr int chunk_bytes = 256; /* shared_memory.ld aligns the region to it */
constexpr int chunk_vectors = chunk_bytes / sizeof(__m256i);

/* Not memset and memcmp: AddressSanitizer has red zones between the variables. */
void fill(char *chunk)
{
    for (int i = 0; i < chunk_vectors; i++)
        reinterpret_cast<volatile __m256i *>(chunk)[i] = _mm256_set1_epi8(-1);
}

bool is_filled(const char *chunk)
{
    const __m256i ones = _mm256_set1_epi8(-1);
    __m256i common = ones;
    for (int i = 0; i < chunk_vectors; i++)
        common &= reinterpret_cast<const __m256i *>(chunk)[i];
    return _mm256_testc_si256(common, ones);
}

} // namespace

SharedMemory::SharedMemory()
{
    for (char *chunk = ps_emu_shared_start; chunk < ps_emu_shared_end; chunk += chunk_bytes)
        fill(chunk);
}

void SharedMemory::refill()
{
    if (!surveyed)
        for (char *chunk = ps_emu_shared_start; chunk < ps_emu_shared_end; chunk += chunk_bytes)
            if (!is_filled(chunk))
                written.push_back(chunk);
    surveyed = true;
    for (char *chunk : written)
        fill(chunk);
}

} // namespace ps_emu
