/* Opening the GPU, and its memory. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/launch.h"

enum {
    /* The driver loads each kernel at its first launch, and cuBLAS allocates for its handle:
     * both after the plan has been made. Never more than an eighth of the card. */
    RESERVE_MIB = 320,
    /* From about here a product takes much longer than dequantising its weights. */
    TILE_ROWS = 1024,
    OLDEST_ARCH = 60,
    OLDEST_CUDA_13_ARCH = 75,
};

ps_status ps_cuda_check(cudaError_t code, const char *doing, ps_error *err)
{
    if (code == cudaSuccess)
        return PS_OK;
    (void)cudaGetLastError(); /* reported here, so no later call should see it */
    return ps_fail(err, code == cudaErrorMemoryAllocation ? PS_NO_MEMORY : PS_DEVICE,
                   "the GPU failed while %s (CUDA: %s)", doing, cudaGetErrorString(code));
}

ps_status ps_cuda_check_blas(cublasStatus_t code, const char *doing, ps_error *err)
{
    if (code == CUBLAS_STATUS_SUCCESS)
        return PS_OK;
    return ps_fail(err, code == CUBLAS_STATUS_ALLOC_FAILED ? PS_NO_MEMORY : PS_DEVICE,
                   "the GPU failed while %s (cuBLAS: %s)", doing, cublasGetStatusString(code));
}

ps_status ps_cuda_select(const ps_device *device, ps_error *err)
{
    return ps_cuda_check(cudaSetDevice(((const ps_cuda_device *)device)->ordinal), "starting up",
                         err);
}

static void close_device(ps_device *device)
{
    free(device);
}

static ps_status free_bytes(ps_device *device, size_t *bytes, ps_error *err)
{
    size_t unused = 0;
    size_t total = 0;
    PS_TRY(ps_cuda_select(device, err));
    PS_TRY(ps_cuda_check(cudaMemGetInfo(&unused, &total), "counting its free memory", err));
    const size_t reserve = PS_MIN(RESERVE_MIB * PS_MIB, total / 8);
    *bytes = unused > reserve ? unused - reserve : 0;
    return PS_OK;
}

static ps_status memory_alloc(ps_device *device, void **out, size_t bytes, ps_error *err)
{
    *out = NULL;
    PS_TRY(ps_cuda_select(device, err));
    void *memory = NULL;
    /* Kernels read weights in aligned words, to the end of the last. */
    const cudaError_t code = cudaMalloc(&memory, ps_round_up(bytes, sizeof(uint2)));
    if (code == cudaErrorMemoryAllocation) {
        (void)cudaGetLastError();
        return ps_fail(err, PS_NO_MEMORY,
                       "the GPU has no room for %s (CUDA: %s); lower --vram-budget, or close "
                       "other programs that use it",
                       ps_size_format(bytes).text, cudaGetErrorString(code));
    }
    PS_TRY(ps_cuda_check(code, "allocating memory", err));
    *out = memory;
    return PS_OK;
}

/* Releases have nobody to report to. A broken device fails the next call that does. */
static void memory_free(ps_device *device, void *memory)
{
    ps_error ignored;
    if (!memory)
        return;
    (void)ps_cuda_select(device, &ignored);
    (void)ps_cuda_check(cudaFree(memory), "freeing memory", &ignored);
}

static ps_status pin(ps_device *device, void *host, size_t bytes, ps_error *err)
{
    PS_TRY(ps_cuda_select(device, err));
    /* Only advice: the driver would fault the pages in itself, but with its locks held. */
    madvise(host, bytes, MADV_POPULATE_WRITE);
    /* Mapped, because PS_UPLOAD_URGENT reads it from a kernel. */
    const cudaError_t code = cudaHostRegister(host, bytes, cudaHostRegisterMapped);
    if (code == cudaSuccess)
        return PS_OK;
    (void)cudaGetLastError();
    return ps_fail(err, PS_NO_MEMORY, "host pinning of %s of RAM failed (CUDA: %s)",
                   ps_size_format(bytes).text, cudaGetErrorString(code));
}

static void unpin(ps_device *device, void *host)
{
    ps_error ignored;
    if (!host)
        return;
    (void)ps_cuda_select(device, &ignored);
    (void)ps_cuda_check(cudaHostUnregister(host), "unpinning memory", &ignored);
}

static const ps_device_api api = {
    .close = close_device,
    .free_bytes = free_bytes,
    .memory_alloc = memory_alloc,
    .memory_free = memory_free,
    .pin = pin,
    .unpin = unpin,
    .workspace_bytes = ps_cuda_workspace_bytes,
    .queue_create = ps_cuda_queue_create,
    .queue_destroy = ps_cuda_queue_destroy,
    .run = ps_cuda_run,
    .copy = ps_cuda_copy,
    .event_create = ps_cuda_event_create,
    .event_destroy = ps_cuda_event_destroy,
    .record = ps_cuda_record,
    .wait = ps_cuda_wait,
    .event_sync = ps_cuda_event_sync,
    .event_seconds = ps_cuda_event_seconds,
};

static ps_status explain_no_gpu(cudaError_t code, ps_error *err)
{
    const char *reason = cudaGetErrorString(code);
    /* CUDA gives one code for a missing driver and an old one. Only the version tells. */
    int driver = 0;
    if (code == cudaErrorInsufficientDriver || code == cudaErrorStubLibrary) {
        if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0 ||
            code == cudaErrorStubLibrary)
            return ps_fail(err, PS_DEVICE, "no NVIDIA driver was found (CUDA: %s)", reason);
        return ps_fail(err, PS_DEVICE,
                       "the NVIDIA driver is too old: it supports CUDA %d.%d, and this build "
                       "needs one for CUDA %d; update it, or build with an older nvcc (CUDA: %s)",
                       driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000, reason);
    }
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (code == cudaErrorNoDevice || code == cudaErrorInvalidDevice))
        return ps_fail(err, PS_DEVICE,
                       "CUDA_VISIBLE_DEVICES is \"%s\", which leaves no GPU visible (CUDA: %s)",
                       visible, reason);
    if (code == cudaErrorNoDevice)
        return ps_fail(err, PS_DEVICE, "the NVIDIA driver sees no GPU (CUDA: %s)", reason);
    return ps_fail(err, PS_DEVICE, "the NVIDIA driver could not start (CUDA: %s)", reason);
}

/* Finds out now, not at the first launch, whether the kernels run on this card. */
static ps_status check_code(const struct cudaDeviceProp *card, int *code_arch, ps_error *err)
{
    const cudaError_t code = ps_cuda_probe_code(code_arch);
    const int arch = 10 * card->major + card->minor;
    const bool is_missing =
        code == cudaErrorNoKernelImageForDevice || code == cudaErrorInvalidDeviceFunction;
    if (is_missing && arch < OLDEST_ARCH)
        return ps_fail(err, PS_DEVICE,
                       "the %s (compute capability %d.%d) is too old: penstock needs 6.0 or later, "
                       "as in the GeForce 10 series; use --device cpu",
                       card->name, card->major, card->minor);
    if (is_missing)
        return ps_fail(err, PS_DEVICE,
                       "this build has no code for the %s (compute capability %d.%d); build with "
                       "-Dgpu_archs=%d%s (CUDA: %s)",
                       card->name, card->major, card->minor, arch,
                       arch < OLDEST_CUDA_13_ARCH ? " and the nvcc of CUDA 12" : "",
                       cudaGetErrorString(code));
    if (code == cudaErrorUnsupportedPtxVersion)
        return ps_fail(err, PS_DEVICE,
                       "the NVIDIA driver is too old to compile the kernels for the %s (CUDA: "
                       "%s); update it, or build with -Dgpu_archs=%d",
                       card->name, cudaGetErrorString(code), arch);
    return ps_cuda_check(code, "loading the kernels", err);
}

/* CUDA does not give the driver's release. Linux does, except under WSL2. */
static void name_driver(char *name, size_t capacity)
{
    int cuda = 0;
    (void)cudaDriverGetVersion(&cuda); /* it fails only for a null pointer */
    char release[32] = "";
    FILE *file = fopen("/sys/module/nvidia/version", "re");
    const bool has_release = file && fscanf(file, "%31s", release) == 1;
    if (file)
        fclose(file);
    snprintf(name, capacity, "%s%sCUDA %d.%d%s", release, has_release ? " (" : "", cuda / 1000,
             cuda % 1000 / 10, has_release ? ")" : "");
}

static ps_paths offer_paths(const struct cudaDeviceProp *card, int code_arch)
{
    const bool has_tensor_cores = code_arch >= 70;
    const bool has[PS_PATHS] = {
        [PS_PATH_MMA] = has_tensor_cores && code_arch >= 75,
        [PS_PATH_DP4A] = card->major < 8,
        [PS_PATH_ROUTING] = true,
        [PS_PATH_ATTEND_TENSOR] = has_tensor_cores,
        [PS_PATH_ATTEND_WIDE] = has_tensor_cores && code_arch >= 75,
        [PS_PATH_ATTEND_ROWS] = true,
        [PS_PATH_DELTA_CHUNKS] = true,
    };
    ps_paths paths;
    for (ps_path path = 0; path < PS_PATHS; path++)
        paths.steps[path] = has[path] ? ps_path_info_of(path)->steps : 0;
    return paths;
}

ps_status ps_cuda_open(ps_device **out, ps_error *err)
{
    *out = NULL;
    int n_devices = 0;
    const cudaError_t code = cudaGetDeviceCount(&n_devices);
    if (code != cudaSuccess || n_devices == 0)
        return explain_no_gpu(code != cudaSuccess ? code : cudaErrorNoDevice, err);

    ps_cuda_device found = {.base = {.api = &api, .tile_rows = TILE_ROWS, .weight_alignment = 16}};
    struct cudaDeviceProp card;
    PS_TRY(ps_cuda_select(&found.base, err));
    PS_TRY(ps_cuda_check(cudaGetDeviceProperties(&card, found.ordinal), "describing itself", err));
    PS_TRY(check_code(&card, &found.code_arch, err));
    PS_TRY(ps_cuda_check(
        cudaDeviceGetPCIBusId(found.base.bus_id, sizeof found.base.bus_id, found.ordinal),
        "giving its PCI address", err));
    name_driver(found.base.driver, sizeof found.base.driver);
    found.n_multiprocessors = (uint32_t)card.multiProcessorCount;
    found.base.offered = found.base.paths = offer_paths(&card, found.code_arch);
    snprintf(found.base.name, sizeof found.base.name, "%.*s", (int)sizeof found.base.name - 1,
             card.name);

    ps_cuda_device *device = malloc(sizeof *device);
    if (!device)
        return ps_fail_memory(err, "the GPU's description");
    *device = found;
    *out = &device->base;
    return PS_OK;
}
