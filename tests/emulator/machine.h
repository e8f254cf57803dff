/* The ways in which a real machine is worse than its data sheet. Each is off until a setting asks
 * for it. Callers hold the device's lock. */
#pragma once

#include <set>

#include "memory.h"

namespace ps_emu
{

class Machine
{
  public:
    explicit Machine(Memory &device_memory) : memory(device_memory)
    {
    }

    /* These take VRAM as the driver would, and are false if there is none left. */
    bool load_kernel(const void *kernel);
    bool load_blas();
    bool open_blas_handle();
    bool pin(size_t bytes); /* also false beyond any cap on pinning */

    void close_blas_handle();
    void unpin(size_t bytes);

    /* How long the next copy or kernel takes, if at full speed it takes `seconds`. */
    double copy_seconds(double seconds) const;
    double kernel_seconds(double seconds, bool is_spin);

    uint64_t n_refused_pins = 0;

  private:
    bool take_lazily(size_t bytes);

    Memory &memory;
    std::set<const void *> loaded;
    bool has_loaded_blas = false;
    bool has_desktop_grown = false;
    double busy_seconds = 0;
    uint64_t n_launches = 0;
};

} // namespace ps_emu
