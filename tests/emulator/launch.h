/* Turns a typed kernel launch into queued work. */
#pragma once

#include <cstring>
#include <cuda_runtime_api.h>
#include <functional>
#include <type_traits>
#include <vector>

namespace ps_emu
{

struct Pointer {
    const void *address;
    /* The kernel takes it as a pointer to const or to mutable, or it is a word of a structure,
     * which may or may not be a pointer. */
    enum { to_const, to_mutable, maybe } kind;
};

/* `thread` is the kernel bound to its arguments, called once for each thread of the grid. */
cudaError_t queue_kernel(const cudaLaunchConfig_t &config, const void *kernel,
                         const std::vector<Pointer> &pointers, std::function<void()> thread);

template <typename T> void find_pointers(T argument, std::vector<Pointer> &pointers)
{
    static_assert(std::is_trivially_copyable_v<T>, "a launch copies its arguments as bytes");
    if constexpr (std::is_pointer_v<T>) {
        const bool to_const = std::is_const_v<std::remove_pointer_t<T>>;
        pointers.push_back({argument, to_const ? Pointer::to_const : Pointer::to_mutable});
    } else if constexpr (std::is_class_v<T> && alignof(T) >= alignof(void *)) {
#if __has_builtin(__builtin_clear_padding)
        __builtin_clear_padding(&argument);
        const void *words[sizeof argument / sizeof(void *)];
        memcpy(words, &argument, sizeof words);
        for (const void *word : words)
            pointers.push_back({word, Pointer::maybe});
#endif
    }
}

/* Stands in for cudaLaunchKernelEx. */
template <typename... Parameters, typename... Arguments>
cudaError_t launch(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                   Arguments &&...arguments)
{
    return [&](Parameters... copies) {
        std::vector<Pointer> pointers;
        (find_pointers(copies, pointers), ...);
        return queue_kernel(*config, reinterpret_cast<const void *>(kernel), pointers,
                            [=] { kernel(copies...); });
    }(std::forward<Arguments>(arguments)...);
}

} // namespace ps_emu
