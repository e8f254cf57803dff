#include "block.h"

#include <cstdarg>
#include <cstdio>
#include <utility>

#include "fault.h"
#include "fiber.h"
#include "settings.h"
#include "shared_memory.h"

extern "C" {
#include "base/random.h"
}

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace ps_emu
{

unsigned lane_id;
unsigned code_arch;

namespace
{

struct Thread {
    Fiber fiber;
    uint3 index = {};
};

/* The running warp. Each live lane is ready, running, seated or at the block's barrier. */
struct Warp {
    Thread *threads;
    unsigned live;
    unsigned ready;
    unsigned seated;
    Seat seats[n_lanes];
    unsigned masks[n_lanes];
    Exchange exchanges[n_lanes];
};

/* The device's lock lets one kernel run at a time. */
const Kernel *running;
bool reversed;         /* the order of the running kernel's blocks, warps and lanes */
unsigned barrier_line; /* where the block's threads are gathering; 0 if nowhere yet */
Warp warp;
Fiber scheduler;
Thread threads[most_block_threads];

template <typename Visit> void for_each_lane(unsigned lanes, Visit visit)
{
    if (lanes == all_lanes) /* the usual case, in a form that vectorises */
        for (unsigned lane = 0; lane < n_lanes; lane++)
            visit(lane);
    else
        for (; lanes; lanes &= lanes - 1)
            visit(__builtin_ctz(lanes));
}

/* With no lane ready: holds each meeting at which all have arrived. */
__attribute__((noinline)) void hold_meetings()
{
    for (unsigned left = warp.seated; left;) {
        const unsigned mask = warp.masks[__builtin_ctz(left)];
        const Exchange exchange = warp.exchanges[__builtin_ctz(left)];
        unsigned present = 0;
        for_each_lane(left, [&](unsigned lane) {
            present |= unsigned(warp.masks[lane] == mask && warp.exchanges[lane] == exchange)
                       << lane;
        });
        left &= ~present;
        if (present == (mask & warp.live)) {
            if (present != mask && code_arch < 70)
                kernel_fault("on Pascal, a warp operation may not name exited lanes %#x",
                             mask & ~present);
            exchange(warp.seats, present);
            warp.ready |= present;
        }
    }
    if (!warp.ready)
        kernel_fault("lanes %#x wait in a warp operation for lanes that never join it",
                     warp.seated);
    warp.seated &= ~warp.ready;
}

/* Passes control to the warp's next lane, or to the scheduler if all are at the barrier. */
inline void leave(Fiber &current)
{
    if (!warp.ready) {
        if (!warp.seated) {
            current.switch_to(scheduler);
            return;
        }
        hold_meetings();
    }
    lane_id = reversed ? n_lanes - 1 - __builtin_clz(warp.ready) : __builtin_ctz(warp.ready);
    warp.ready &= ~(1U << lane_id);
    Thread &next = warp.threads[lane_id];
    threadIdx = next.index;
    if (&next.fiber != &current)
        current.switch_to(next.fiber);
}

[[noreturn]] void thread_main()
{
    Fiber::arrive();
    for (;;) {
        running->thread();
        warp.live &= ~(1U << lane_id);
        leave(warp.threads[lane_id].fiber);
    }
}

void run_block(unsigned n_threads)
{
    const unsigned n_warps = (n_threads + n_lanes - 1) / n_lanes;
    unsigned live[most_block_threads / n_lanes];
    for (unsigned w = 0; w < n_warps; w++)
        live[w] = all_lanes >> (n_lanes - std::min(n_lanes, n_threads - w * n_lanes));

    do {
        barrier_line = 0;
        for (unsigned i = 0; i < n_warps; i++) {
            const size_t w = reversed ? n_warps - 1 - i : i;
            if (!live[w])
                continue;
            warp.threads = threads + w * n_lanes;
            warp.live = warp.ready = live[w];
            leave(scheduler);
            live[w] = warp.live;
        }
    } while (barrier_line);
}

uint3 unflatten(uint64_t index, dim3 shape)
{
    return {static_cast<unsigned>(index % shape.x),
            static_cast<unsigned>(index / shape.x % shape.y),
            static_cast<unsigned>(index / shape.x / shape.y)};
}

bool picks_reverse()
{
    static ps_random random = {settings().seed};
    return settings().order == Order::seeded ? ps_random_below(&random, 2) == 1
                                             : settings().order == Order::compute_first;
}

} // namespace

void run_kernel(const Kernel &kernel)
{
    code_arch = static_cast<unsigned>(settings().code_arch);
    running = &kernel;
    reversed = picks_reverse();
    gridDim = kernel.grid;
    blockDim = kernel.block;

    const unsigned n_threads = blockDim.x * blockDim.y * blockDim.z;
    for (unsigned t = 0; t < n_threads; t++) {
        if (!threads[t].fiber.stack)
            threads[t].fiber.create(thread_main);
        threads[t].index = unflatten(t, blockDim);
    }

    SharedMemory shared;
    const uint64_t n_blocks = uint64_t{gridDim.x} * gridDim.y * gridDim.z;
    for (uint64_t b = 0; b < n_blocks; b++) {
        if (b > 0)
            shared.refill();
        blockIdx = unflatten(reversed ? n_blocks - 1 - b : b, gridDim);
        run_block(n_threads);
    }
    running = nullptr;
}

uint64_t meet_warp(unsigned mask, Exchange exchange, uint64_t value, unsigned detail)
{
    const unsigned lane = lane_id;
    if (!(mask >> lane & 1))
        kernel_fault("lane %u is not in the mask %#x of its own warp operation", lane, mask);
    warp.seats[lane].value = value;
    warp.seats[lane].detail = detail;
    warp.masks[lane] = mask;
    warp.exchanges[lane] = exchange;
    warp.seated |= 1U << lane;
    leave(warp.threads[lane].fiber);
    return warp.seats[lane].result;
}

void meet_block(unsigned line)
{
    if (barrier_line && barrier_line != line)
        kernel_fault("threads wait at different __syncthreads, on lines %u and %u", barrier_line,
                     line);
    barrier_line = line;
    leave(warp.threads[lane_id].fiber);
}

void shuffle_exchange(Seat *seats, unsigned present)
{
    for_each_lane(present, [&](unsigned lane) {
        const unsigned source = seats[lane].detail;
        if (!(present >> source & 1))
            kernel_fault("lane %u shuffles from lane %u, which takes no part", lane, source);
        seats[lane].result = seats[source].value;
    });
}

void ballot_exchange(Seat *seats, unsigned present)
{
    uint64_t votes = 0;
    for_each_lane(present, [&](unsigned lane) { votes |= seats[lane].value << lane; });
    for_each_lane(present, [&](unsigned lane) { seats[lane].result = votes; });
}

void kernel_fault(const char *format, ...)
{
    char message[256];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fault("%s, block (%u, %u, %u), warp %td: %s", running->name, blockIdx.x, blockIdx.y, blockIdx.z,
          (warp.threads - threads) / n_lanes, message);
}

} // namespace ps_emu
