/* Chooses the kernels that this processor can run. */
#include "kernels/cpu/isa.h"

#include "base/size.h"
#include "kernels/cpu/cpu.h"

static ps_status find_kernels(const ps_cpu_kernels **out, const char *isa, ps_error *err)
{
    const ps_cpu_kernels *avx2 = NULL, *avx512 = NULL;
#if defined(__x86_64__)
    /* Every processor with these two has F16C, which not every compiler can ask about. */
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        avx2 = &ps_avx2_kernels;
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni"))
        avx512 = &ps_avx512_kernels;
#endif
    const struct {
        const char *name;
        const ps_cpu_kernels *kernels;
    } best_first[] = {{"avx512", avx512}, {"avx2", avx2}, {"portable", &ps_portable_kernels}};

    for (size_t i = 0; i < PS_COUNT(best_first); i++) {
        if (isa && strcmp(isa, best_first[i].name) != 0)
            continue;
        *out = best_first[i].kernels;
        if (*out)
            return PS_OK;
        if (isa)
            return ps_fail(err, PS_UNSUPPORTED, "this processor cannot run the %s kernels", isa);
    }
    return ps_fail(err, PS_USAGE, "no CPU kernels are named \"%s\": use portable, avx2 or avx512",
                   isa);
}

ps_status ps_cpu_open(ps_device **out, uint32_t n_threads, const char *isa, ps_error *err)
{
    const ps_cpu_kernels *kernels;
    *out = NULL;
    PS_TRY(find_kernels(&kernels, isa, err));
    return ps_cpu_open_kernels(out, n_threads, kernels, err);
}

size_t ps_cpu_workspace_bytes(const ps_op_limits *limits, uint32_t n_threads)
{
    const ps_cpu_kernels *best = &ps_portable_kernels;
    find_kernels(&best, NULL, &(ps_error){0});
    return best->workspace_bytes(limits, n_threads);
}
