/* The AVX-512 kernels, built for any x86-64 processor, as a module that check-kernels can open. */
#include "kernels/cpu/isa.h"

ps_cuda_open_fn ps_cuda_open;

ps_status ps_cuda_open(ps_device **out, ps_error *err)
{
    return ps_cpu_open_kernels(out, 2, &ps_avx512_kernels, err);
}
