/* Runs a kernel: one block at a time, with a fiber for each thread. A warp runs alone until all
 * its lanes reach a block barrier, and a lane alone until it meets its warp. */
#pragma once

#include <cstdint>
#include <functional>
#include <vector_types.h>

#pragma GCC visibility push(hidden)

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace ps_emu
{

constexpr unsigned n_lanes = 32;
constexpr unsigned all_lanes = 0xFFFFFFFF;
constexpr unsigned most_block_threads = 1024;

struct Kernel {
    const char *name;
    dim3 grid;
    dim3 block;
    std::function<void()> thread;
};

void run_kernel(const Kernel &kernel);

/* The rest is for the kernel's threads. */

extern unsigned lane_id;
extern unsigned code_arch; /* the compute capability that kernels count as compiled for */

/* Where a lane waits for its warp: what it brings, and what it takes away. */
struct Seat {
    uint64_t value;
    uint64_t result;
    unsigned detail;
};

/* Fills the results of the lanes in `present`: those of the mask that have not exited. */
using Exchange = void (*)(Seat *seats, unsigned present);

/* Waits until every lane of `mask` has called with the same mask and exchange, or has exited. */
uint64_t meet_warp(unsigned mask, Exchange exchange, uint64_t value, unsigned detail);
/* Waits until every thread of the block has called from the same line, or has exited. */
void meet_block(unsigned line);

void shuffle_exchange(Seat *seats, unsigned present); /* detail: the lane to read */
void ballot_exchange(Seat *seats, unsigned present);

/* A fault that names the running kernel and block. */
[[noreturn]] __attribute__((format(printf, 1, 2))) void kernel_fault(const char *format, ...);

} // namespace ps_emu

#pragma GCC visibility pop
