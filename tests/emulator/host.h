/* How penstock-emulated tells the module what no CUDA call shows. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/device.h"

typedef struct {
    bool (*is_dry)(void);
    void (*adopt_cpu)(ps_device *cpu); /* puts its work on the virtual clock */
    void (*begin_pass)(uint32_t n_rows);
    void (*end_pass)(void);
} ps_emu_calls;

/* The program exports a `const ps_emu_calls *` of this name, and the module sets it. */
#define PS_EMU_CALLS "ps_emu_module"
