/* What the back end asks of the operating system. The linker sends the module's calls here. */
#include <sys/mman.h>

#include "gpu.h"

using namespace ps_emu;

extern "C" {

decltype(madvise) __real_madvise, __wrap_madvise;

/* A dry run's pinned memory takes no RAM. */
int __wrap_madvise(void *address, size_t bytes, int advice) noexcept
{
    const bool is_skipped = advice == MADV_POPULATE_WRITE && settings().is_dry;
    return is_skipped ? 0 : __real_madvise(address, bytes, advice);
}

/* How long a wait polls is decided by the virtual clock. */
double __wrap_ps_clock_seconds()
{
    return LockedGpu()->schedule.host_seconds();
}
}
