/* The CPU's work beside the emulated GPU. */
#pragma once

extern "C" {
#include "base/device.h"
}

namespace ps_emu
{

/* From now on the device's operations advance the calling thread's virtual time, which its events
 * report. In dry mode they are skipped. */
void adopt_cpu(ps_device *cpu);

} // namespace ps_emu
