#include "fiber.h"

#include <sys/mman.h>

#include "fault.h"

/* To its caller this is a function like any other, so only the callee-saved registers matter. */
asm(R"(
    .pushsection .text
    .globl ps_emu_switch_stack
    .hidden ps_emu_switch_stack
    .type ps_emu_switch_stack, @function
    .p2align 4
ps_emu_switch_stack:
    push %rbp
    push %rbx
    push %r12
    push %r13
    push %r14
    push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15
    pop %r14
    pop %r13
    pop %r12
    pop %rbx
    pop %rbp
    ret
    .size ps_emu_switch_stack, . - ps_emu_switch_stack
    .popsection
)");

namespace ps_emu
{

void Fiber::create(void (*entry)())
{
    constexpr size_t page_bytes = 4096;
    constexpr size_t n_saved_registers = 6;

    /* Room for a sanitiser to write its report. The odd page count and the stagger below keep the
     * tops of a warp's stacks out of each other's TLB and cache sets. */
    stack_bytes = 65 * page_bytes;
    void *mapping = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED || mprotect(mapping, page_bytes, PROT_NONE) != 0)
        fault("the host has no room for a thread's stack");
    stack = mapping;

    static size_t n_created = 0;
    const size_t stagger = n_created++ * 7 % 64 * 64;
    auto *top = reinterpret_cast<void **>(static_cast<char *>(mapping) + stack_bytes - stagger);
    /* The first switch "returns" to the entry, whose own return address is null. */
    top[-2] = reinterpret_cast<void *>(entry);
    stack_pointer = top - 2 - n_saved_registers;
}

} // namespace ps_emu
