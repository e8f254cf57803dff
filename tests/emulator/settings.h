/* The environment variables of docs/emulator.md, read at first use. */
#pragma once

#include <cstdint>

namespace ps_emu
{

enum class Order { copy_first, compute_first, seeded };
enum class Role { none, copy, compute }; /* of a stream */
enum class Caller { none, main, other }; /* a host thread */

/* A part of the card that misbehaves. */
enum class Break {
    none,
    mma,       /* integer tensor-core instructions give wrong sums */
    mma_hang,  /* they never return */
    mma_fault, /* they end the process */
    wmma,      /* the tensor cores give wrong sums of halves */
};

struct Settings {
    Order order = Order::copy_first;
    uint64_t seed = 0;
    bool check_races = true;

    bool has_device = true;
    uint64_t arch = 86;
    uint64_t code_arch = 0; /* `arch`, unless it is set */
    uint64_t vram_bytes = uint64_t{2} << 30;
    uint64_t pin_limit_bytes = UINT64_MAX;

    uint64_t failing_call = 0; /* counted from 1; 0 for none */
    Role drop_wait = Role::none;
    uint64_t dropped_wait = 0; /* counted from 1; 0 for all */
    Caller drop_sync = Caller::none;
    Break broken = Break::none;

    double link_bytes_per_second = 25e9;
    double kernel_seconds = 5e-6;
    const char *report_path = nullptr;
};

const Settings &settings();

} // namespace ps_emu
