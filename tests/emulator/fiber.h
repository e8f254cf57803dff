/* Coroutines for x86-64. swapcontext is ten times slower, as it makes a system call. */
#pragma once

#include <cstddef>
#include <sanitizer/common_interface_defs.h>

extern "C" __attribute__((visibility("hidden"))) void ps_emu_switch_stack(void **save, void *load);

namespace ps_emu
{

/* As constructed, it stands for the host thread that first switches away from it. */
struct Fiber {
    void *stack_pointer = nullptr;
    const void *stack = nullptr;
    size_t stack_bytes = 0;

    /* Gives it a stack for life. `entry` calls arrive() first, and never returns. */
    void create(void (*entry)());

    void switch_to(Fiber &next)
    {
#ifdef PS_EMU_ASAN
        void *fake_stack = nullptr;
        departed = this;
        __sanitizer_start_switch_fiber(&fake_stack, next.stack, next.stack_bytes);
        ps_emu_switch_stack(&stack_pointer, next.stack_pointer);
        arrive(fake_stack);
#else
        ps_emu_switch_stack(&stack_pointer, next.stack_pointer);
#endif
    }

    static void arrive([[maybe_unused]] void *fake_stack = nullptr)
    {
#ifdef PS_EMU_ASAN
        __sanitizer_finish_switch_fiber(fake_stack, &departed->stack, &departed->stack_bytes);
#endif
    }

    static inline Fiber *departed = nullptr;
};

} // namespace ps_emu
