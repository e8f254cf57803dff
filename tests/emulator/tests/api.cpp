/* The rules of the runtime and of cuBLAS, and the settings that limit the device. */
#include <cstring>
#include <cublas_v2.h>

#include "gpu.h"
#include "scenario.h"

namespace
{

enum CopyBug {
    default_stream = 1,
    pageable,
    crosses_pins,
    pinned_twice,
    too_long,
    host_reads_device,
    freed_early,
    unpinned_early,
    pageable_argument,
    leaks_memory,
    leaks_pin,
    leaks_stream,
    leaks_event,
};

void round_trip(int bug)
{
    constexpr size_t n = 1024;
    alignas(4096) static int host[3 * n];
    OK(cudaHostRegister(host, n * sizeof(int), 0));
    OK(cudaHostRegister(bug == pinned_twice ? host + n / 2 : host + n, n * sizeof(int), 0));
    int *device = new_device<int>(n);
    cudaStream_t stream = new_stream();
    cudaEvent_t event = new_event();

    host[0] = 7;
    const int *source = bug == pageable ? host + 2 * n : host;
    upload(device + (bug == too_long), source + (bug == crosses_pins), n,
           bug == default_stream ? nullptr : stream);
    launch_assign(stream, device + 1, bug == pageable_argument ? host + 2 * n + 1 : device);
    download(host + n, device, n, stream);
    if (bug != freed_early && bug != unpinned_early) {
        OK(cudaStreamSynchronize(stream));
        EXPECT((bug == host_reads_device ? device : host + n)[1] == 7);
    }

    if (bug != leaks_memory && bug != unpinned_early)
        OK(cudaFree(device));
    OK(cudaHostUnregister(host));
    if (bug != leaks_pin)
        OK(cudaHostUnregister(host + n));
    if (bug != leaks_stream)
        OK(cudaStreamDestroy(stream));
    if (bug != leaks_event)
        OK(cudaEventDestroy(event));
    ps_emu::audit();
}

void report(int /* no bug */)
{
    const std::string path = ask_for_report();
    setenv("PENSTOCK_EMU_LINK_RATE", "4096", 1);
    setenv("PENSTOCK_EMU_KERNEL_SECONDS", "0.5", 1);
    round_trip(0);

    const std::pair<const char *, double> expected[] = {
        {"launches", 1},           {"uploaded_bytes", 4096},    {"downloaded_bytes", 4096},
        {"device_allocations", 1}, {"peak_device_bytes", 4096}, {"peak_pinned_bytes", 8192},
        {"virtual_seconds", 2.5},  {"fallible_calls", 8},       {"submissions", 1},
        {"host_waits", 1},
    };
    for (const auto &[key, value] : expected)
        EXPECT(reported(path, key) == value);
}

void limits(int /* no bug */)
{
    void *memory = new_device<char>(768 << 10);
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    OK(cudaMemGetInfo(&free_bytes, &total_bytes));
    EXPECT(free_bytes == 256 << 10 && total_bytes == 1 << 20);
    EXPECT(cudaMalloc(&memory, free_bytes + 1) == cudaErrorMemoryAllocation);
    OK(cudaMalloc(&memory, free_bytes));

    alignas(4096) static char host[8192];
    new_pinned<char>(4096);
    EXPECT(cudaHostRegister(host, 8192, 0) == cudaErrorMemoryAllocation);
    OK(cudaHostRegister(host, 4096, 0));
    EXPECT(cudaGetLastError() == cudaErrorMemoryAllocation);
    OK(cudaGetLastError());

    cudaDeviceProp prop = {};
    OK(cudaGetDeviceProperties(&prop, 0));
    EXPECT(prop.major == 12 && prop.minor == 0 && strcmp(prop.name, "Emulated GPU") == 0);
}

void count_devices(int /* planted by a mutation */)
{
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    fputs(cudaGetErrorName(error), stderr);
    EXPECT(error == cudaSuccess && count == 1);
}

enum GemmBug { stream_set_last = 1, no_stream, short_rows, past_the_end };

/* Small integers, which every format holds exactly, in all four transpositions. */
template <typename T> void gemm(cudaDataType type, int bug)
{
    constexpr int m = 5;
    constexpr int n = 3;
    constexpr int k = 37;
    constexpr int ld = 40;
    constexpr size_t count = size_t{ld} * ld;
    cudaStream_t stream = new_stream();
    cublasHandle_t blas = nullptr;
    OK(cublasCreate(&blas));
    if (bug != no_stream && bug != stream_set_last)
        OK(cublasSetStream(blas, stream));
    OK(cublasSetWorkspace(blas, new_device<char>(1024), 1024));
    if (bug == stream_set_last)
        OK(cublasSetStream(blas, stream));

    T *host = new_pinned<T>(2 * count);
    for (size_t i = 0; i < 2 * count; i++)
        host[i] = T(static_cast<float>(i * i % 17) - 8);
    T *inputs = new_device<T>(2 * count);
    upload(inputs, host, 2 * count, stream);
    auto *c = new_pinned<float>(count);

    for (int flips = 0; flips < 4; flips++) {
        const bool flip_a = flips & 1;
        const bool flip_b = flips & 2;
        float *c_dev = new_device<float>(count) + (bug == past_the_end ? count - ld : 0);
        const float alpha = 2;
        for (const float beta : {0.0F, 3.0F})
            OK(cublasGemmEx(blas, flip_a ? CUBLAS_OP_T : CUBLAS_OP_N,
                            flip_b ? CUBLAS_OP_T : CUBLAS_OP_N, m, n, k, &alpha, inputs, type, ld,
                            inputs + count, type, bug == short_rows ? k - 1 : ld, &beta, c_dev,
                            CUDA_R_32F, ld, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
        download(c, c_dev, count, stream);
        OK(cudaStreamSynchronize(stream));
        for (int i = 0; i < m; i++)
            for (int j = 0; j < n; j++) {
                float sum = 0;
                for (int l = 0; l < k; l++)
                    sum += float(host[flip_a ? i * ld + l : l * ld + i]) *
                           float(host[count + (flip_b ? l * ld + j : j * ld + l)]);
                EXPECT(c[j * ld + i] == 2 * sum + 3 * 2 * sum);
            }
    }
}

void gemms(int bug)
{
    gemm<float>(CUDA_R_32F, bug);
    gemm<__half>(CUDA_R_16F, bug);
    gemm<__nv_bfloat16>(CUDA_R_16BF, bug);
}

} // namespace

std::vector<Scenario> api_scenarios()
{
    const auto mutant = [](const char *name, void (*run)(int), const char *mutation,
                           const char *message) {
        return Scenario{name, run, 0, message, by_both, {}, {mutation}};
    };
    const std::vector<const char *> small = {"PENSTOCK_EMU_VRAM=1M", "PENSTOCK_EMU_PIN_LIMIT=8192",
                                             "PENSTOCK_EMU_ARCH=120"};
    return {
        {"the default stream", round_trip, default_stream, "on the default stream"},
        {"a pageable copy", round_trip, pageable, "are not pinned"},
        {"a copy across two pinned ranges", round_trip, crosses_pins, "cross the end of a pinned"},
        {"pinning twice", round_trip, pinned_twice, "already pinned"},
        {"a copy past an allocation", round_trip, too_long, "not within one device allocation"},
        {"the host reads device memory", round_trip, host_reads_device, ""},
        {"freeing memory in use", round_trip, freed_early, "cudaFree of memory"},
        {"unpinning memory in use", round_trip, unpinned_early, "cudaHostUnregister of memory"},
        {"a pageable kernel argument", round_trip, pageable_argument, "neither device nor pinned"},
        {"leaked memory", round_trip, leaks_memory, "leak: device allocations"},
        {"a leaked pin", round_trip, leaks_pin, "leak: pinned ranges"},
        {"a leaked stream", round_trip, leaks_stream, "leak: streams"},
        {"a leaked event", round_trip, leaks_event, "leak: events"},
        {"the report", report},
        {"memory limits and properties", limits, 0, nullptr, by_both, small},
        mutant("an injected failure", round_trip, "PENSTOCK_EMU_FAIL=3", "call 3, cudaMalloc"),
        mutant("no visible device", count_devices, "CUDA_VISIBLE_DEVICES=", "cudaErrorNoDevice"),
        mutant("device -1", count_devices, "CUDA_VISIBLE_DEVICES=-1", "cudaErrorNoDevice"),
        mutant("a misspelt setting", count_devices, "PENSTOCK_EMU_ORDER=copy", "it takes"),
        mutant("bfloat16 on Turing", gemms, "PENSTOCK_EMU_ARCH=75", "cublasGemmEx("),
        {"a discarded workspace", gemms, stream_set_last, "discarded"},
        {"cuBLAS on the default stream", gemms, no_stream, "on the default stream"},
        {"a short leading dimension", gemms, short_rows, "leading dimension"},
        {"a product past its allocation", gemms, past_the_end, "C is not within"},
    };
}
