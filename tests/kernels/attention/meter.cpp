/* The linker sends the emulator's calls of two of its own functions through here. */
#include "meter.h"

#include "block.h"
#include "fault.h"
#include "loads.h"
#include "tensor_core.h"
#include "work.h"

using namespace ps_emu;

kernel_meter meter;

#define RUN_KERNEL "_ZN6ps_emu10run_kernelERKNS_6KernelE"
#define MULTIPLY_TILES "_ZN6ps_emu14multiply_tilesERKNS_11TileProductE"
void real_run(const Kernel &kernel) __asm__("__real_" RUN_KERNEL);
void metered_run(const Kernel &kernel) __asm__("__wrap_" RUN_KERNEL);
void real_multiply(const TileProduct &product) __asm__("__real_" MULTIPLY_TILES);
void metered_multiply(const TileProduct &product) __asm__("__wrap_" MULTIPLY_TILES);

void metered_run(const Kernel &kernel)
{
    if (meter.n_launches == MAX_METERED_LAUNCHES)
        fault("more launches than the meter can note");
    meter.n_blocks[meter.n_launches++] = uint64_t{kernel.grid.x} * kernel.grid.y * kernel.grid.z;
    if (meter.skips_kernels)
        return;
    Work work;
    work.weights.push_back({Range(meter.watched, meter.watched_bytes), 1});
    begin_counting_loads(work);
    real_run(kernel);
    meter.loaded_bytes += end_counting_loads();
}

void metered_multiply(const TileProduct &product)
{
    meter.n_tiles += lane_id == 0;
    real_multiply(product);
}
