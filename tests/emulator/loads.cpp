#include "loads.h"

#include <algorithm>

#include "block.h"
#include "work.h"

namespace ps_emu
{
namespace
{

struct Watched {
    Range range;
    std::vector<uint32_t> last_blocks; /* by byte: the block that last loaded it, from 1 */
};

std::vector<Watched> watched;
uint64_t n_loaded;

} // namespace

bool is_counting_loads = false;

void begin_counting_loads(const Work &work)
{
    for (const WeightRead &read : work.weights)
        watched.push_back({read.range, std::vector<uint32_t>(read.range.bytes)});
    n_loaded = 0;
    is_counting_loads = true;
}

uint64_t end_counting_loads()
{
    is_counting_loads = false;
    watched.clear();
    return n_loaded;
}

void count_load(const void *address, size_t bytes)
{
    const Range load(address, bytes);
    const uint32_t block = 1 + blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    for (auto &[range, last_blocks] : watched) {
        const uintptr_t end = std::min(load.end(), range.end());
        for (uintptr_t at = std::max(load.start, range.start); at < end; at++) {
            n_loaded += last_blocks[at - range.start] != block;
            last_blocks[at - range.start] = block;
        }
    }
}

} // namespace ps_emu
