/* Bugs inside kernels, and the values of the intrinsics. */
#include <mma.h>

#include "scenario.h"

namespace
{

constexpr unsigned whole_warp = 0xFFFFFFFF;

template <typename Kernel, typename... Arguments>
void launch(cudaStream_t stream, dim3 grid, dim3 block, Kernel kernel, Arguments... arguments)
{
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = block;
    config.stream = stream;
    OK(cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <typename... Arguments> void run(dim3 grid, dim3 block, Arguments... arguments)
{
    cudaStream_t stream = new_stream();
    launch(stream, grid, block, arguments...);
    OK(cudaStreamSynchronize(stream));
}

__global__ void assign(int *to, const int *from)
{
    *to = *from;
}

enum SumBug {
    no_barrier = 1,
    split_barrier,
    shared_unwritten,
    shared_left_by_last_block,
    shared_overrun,
    lane_exits,
    lane_skips,
    global_unwritten,
    global_overrun,
    far_overrun,
    misaligned,
    misaligned_ldg,
    big_block,
    big_grid,
    pageable_field,
};

struct SumArguments {
    int bug;
    const float *x;
};

template <int n_warps> __global__ void sum_rows(float *sums, SumArguments in)
{
    __shared__ __align__(16) float partial[n_warps];
    const int bug = in.bug;
    const unsigned lane = threadIdx.x % warpSize;
    const unsigned warp = threadIdx.x / warpSize;
    const float *x = in.x + 2 * (blockIdx.x * blockDim.x + threadIdx.x);
    x += bug == global_overrun ? 2 : bug == far_overrun ? 1024 : 0;
    const auto *pair = reinterpret_cast<const float2 *>(
        x + (threadIdx.x == 0 && (bug == misaligned || bug == misaligned_ldg)));
    float sum = bug == misaligned_ldg ? __ldg(pair).x : pair->x + pair->y;

    if (bug == lane_exits && lane == 9)
        return;
    if (bug != lane_skips || lane != 9)
        for (int flip = warpSize / 2; flip; flip /= 2)
            sum += __shfl_xor_sync(whole_warp, sum, flip);
    const bool forgets =
        bug == shared_unwritten || (bug == shared_left_by_last_block && blockIdx.x == 1);
    float *volatile parts = partial; /* so that only the red zones know where it ends */
    if (lane == 0 && !(forgets && warp == 1))
        parts[warp + (bug == shared_overrun)] = sum;
    if (bug == split_barrier && warp == 0)
        __syncthreads();
    else if (bug != no_barrier)
        __syncthreads();
    if (threadIdx.x == 0) {
        sums[blockIdx.x] = 0;
        for (const float part : partial)
            sums[blockIdx.x] += part;
    }
}

void sums(int bug)
{
    constexpr int n_rows = 3;
    constexpr int n_threads = 128;
    constexpr int n = n_rows * 2 * n_threads;
    auto *x = new_pinned<float>(n);
    auto *x_dev = new_device<float>(n + 1); /* so that slack follows it */
    auto *out = new_pinned<float>(n_rows);
    std::fill_n(x, n, 0.5F);
    cudaStream_t stream = new_stream();
    upload(x_dev, x, n - (bug == global_unwritten), stream);
    OK(cudaStreamSynchronize(stream));

    const float pageable = 0;
    run(dim3(n_rows, bug == big_grid ? 65536 : 1), dim3(n_threads, bug == big_block ? 9 : 1),
        sum_rows<n_threads / warpSize>, out,
        SumArguments{bug, bug == pageable_field ? &pageable : x_dev});
    for (int row = 0; row < n_rows; row++)
        EXPECT(out[row] == n_threads);
}

__global__ void rotate_lanes(int bug)
{
    __shared__ int values[warpSize];
    values[threadIdx.x] = threadIdx.x;
    if (!bug)
        __syncwarp();
    EXPECT(values[threadIdx.x ^ 1] == int(threadIdx.x ^ 1));
}

__global__ void number_threads(int *counts)
{
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    EXPECT(__shfl_sync(whole_warp, thread, 0) == thread / warpSize * warpSize);
    if (thread % 3 == 0)
        __syncthreads(); /* the others have exited */
    counts[block * blockDim.x * blockDim.y * blockDim.z + thread]++;
}

void every_thread_runs_once(int /* no bug */)
{
    constexpr int n = 2 * 3 * 4 * 5 * 3 * 7;
    int *counts = new_pinned<int>(n);
    std::fill_n(counts, n, 0);
    run(dim3(2, 3, 4), dim3(5, 3, 7), number_threads, counts);
    for (int i = 0; i < n; i++)
        EXPECT(counts[i] == 1);
}

__global__ void check_intrinsics()
{
    const int lane = threadIdx.x;
    EXPECT(__shfl_sync(whole_warp, lane, 11, 8) == lane / 8 * 8 + 3);
    EXPECT(__shfl_xor_sync(whole_warp, lane, 5) == (lane ^ 5));
    EXPECT(__shfl_xor_sync(whole_warp, lane, 16, 16) == lane % 16);
    EXPECT(__shfl_down_sync(whole_warp, lane, 3, 16) == (lane % 16 < 13 ? lane + 3 : lane));
    EXPECT(__shfl_up_sync(whole_warp, lane, 3, 16) == (lane % 16 >= 3 ? lane - 3 : lane));
    const unsigned own_half = lane < 16 ? 0xFFFF : 0xFFFF0000;
    EXPECT(__ballot_sync(own_half, lane % 2) == (0xAAAAAAAA & own_half));
    EXPECT(__any_sync(own_half, lane == 20) == (lane >= 16));
    EXPECT(__all_sync(own_half, lane != 20) == (lane < 16));

    EXPECT(__dp4a(int(0x80FF027F), int(0x8003FE7F), 5) == 128 * 128 - 3 - 4 + 127 * 127 + 5);
    EXPECT(vmad<3>(int(0x80FF027F), int(0x7F03FE7F), 5) == -128 * 127 + 5);
    EXPECT(__funnelshift_rc(1, 2, 32) == 2 && __funnelshift_rc(0x100, 2, 8) == 0x02000001);
    EXPECT(__dp4a(0xFF000002U, 0xFF000003U, 1U) == 255 * 255 + 6 + 1);
    EXPECT(__byte_perm(0x33221100, 0x77665544, 0x7150) == 0x77115500);
    EXPECT(__vsub4(0x80000510, 0x01010220) == 0x7FFF03F0);
    EXPECT(__vsubss4(0x807F0510, 0x01FF0220) == 0x807F03F0);
    EXPECT(__funnelshift_r(0x33221100, 0x77665544, 48) == 0x55443322);
    EXPECT(__popc(0xF1) == 5 && __clz(0) == 32 && __clz(2) == 30 && __ffs(8) == 4);
    EXPECT(__float2int_rn(2.5F) == 2 && __float2int_rn(-3.5F) == -4 && __float2int_rn(NAN) == 0);
    EXPECT(__float2int_rn(1e20F) == INT32_MAX && __float2int_rn(-1e20F) == INT32_MIN);
    EXPECT(__float_as_uint(1.0F) == 0x3F800000 && rsqrtf(4.0F) == 0.5F);
    EXPECT(max(NAN, 1.0F) == 1 && min(-1, 2U) == 2);
    EXPECT(__half2float(__float2half(2049.0F)) == 2048 && isinf(__half2float(__float2half(7e4F))));
}

enum TileBug { tile_misaligned = 1, tile_stride, tile_layout_assumed, tile_half_warp };
constexpr int tile_ld = 24;

template <typename LayoutA, typename LayoutB>
__global__ void multiply_tile(float *c, const __half *a, const __half *b, int bug)
{
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, __half, LayoutA> a_tile;
    fragment<matrix_b, 16, 16, 16, __half, LayoutB> b_tile;
    fragment<accumulator, 16, 16, 16, float> c_tile;
    if (bug == tile_half_warp && threadIdx.x >= 16)
        return;
    load_matrix_sync(a_tile, a + (bug == tile_misaligned ? 8 : 0), tile_ld);
    load_matrix_sync(b_tile, b, bug == tile_stride ? 20 : tile_ld);
    load_matrix_sync(c_tile, c, 16, mem_col_major);
    mma_sync(c_tile, a_tile, b_tile, c_tile);
    if (bug == tile_layout_assumed)
        std::copy_n(c_tile.x, c_tile.num_elements, c + threadIdx.x * c_tile.num_elements);
    else
        store_matrix_sync(c, c_tile, 16, mem_row_major);
}

template <bool a_by_column, bool b_by_column> void tile(int bug)
{
    using nvcuda::wmma::col_major;
    using nvcuda::wmma::row_major;
    auto *a = new_pinned<__half>(2 * 16 * tile_ld);
    const __half *b = a + 16 * tile_ld;
    auto *c = new_pinned<float>(256);
    for (int i = 0; i < 2 * 16 * tile_ld; i++)
        a[i] = __float2half(i * i % 19 - 9);
    for (int i = 0; i < 256; i++)
        c[i] = i;
    run(1, warpSize,
        multiply_tile<std::conditional_t<a_by_column, col_major, row_major>,
                      std::conditional_t<b_by_column, col_major, row_major>>,
        c, a, b, bug);
    for (int i = 0; i < 16; i++)
        for (int j = 0; j < 16; j++) {
            float sum = j * 16 + i;
            for (int k = 0; k < 16; k++)
                sum += float(a[a_by_column ? k * tile_ld + i : i * tile_ld + k]) *
                       float(b[b_by_column ? j * tile_ld + k : k * tile_ld + j]);
            EXPECT(c[i * 16 + j] == sum);
        }
}

void tiles(int bug)
{
    tile<false, false>(bug);
    tile<false, true>(bug);
    tile<true, false>(bug);
    tile<true, true>(bug);
}

} // namespace

void launch_assign(cudaStream_t stream, int *to, const int *from)
{
    launch(stream, 1, 1, assign, to, from);
}

std::vector<Scenario> kernel_scenarios()
{
    const auto intrinsics = [](int) { run(1, warpSize, check_intrinsics); };
    return {
        {"every thread runs once", every_thread_runs_once},
        {"intrinsics", intrinsics},
        {"no __syncthreads", sums, no_barrier, wrong, by_copy_first},
        {"no __syncwarp", [](int bug) { run(1, warpSize, rotate_lanes, bug); }, 1, wrong},
        {"different __syncthreads", sums, split_barrier, "different __syncthreads"},
        {"unwritten shared memory", sums, shared_unwritten, wrong},
        {"shared memory left by another block", sums, shared_left_by_last_block, wrong},
        {"a shared overrun", sums, shared_overrun, "global-buffer-overflow", by_sanitizer},
        {"a shuffle from an exited lane", sums, lane_exits, "lane 9, which takes no part"},
        {"a lane missing from a shuffle", sums, lane_skips, "never join"},
        {"unwritten device memory", sums, global_unwritten, wrong},
        {"a short overrun", sums, global_overrun, "use-after-poison", by_sanitizer},
        {"a long overrun", sums, far_overrun, ""},
        {"a misaligned load", sums, misaligned, "misaligned address", by_sanitizer},
        {"a misaligned __ldg", sums, misaligned_ldg, "misaligned load"},
        {"too large a block", sums, big_block, "a block of 128 x 9"},
        {"too large a grid", sums, big_grid, "a grid of 3 x 65536"},
        {"pageable memory in a structure", sums, pageable_field, "neither device nor pinned"},
        {"a misaligned tile", tiles, tile_misaligned, "not aligned to 32"},
        {"a tile's stride", tiles, tile_stride, "not a multiple of 16"},
        {"an assumed fragment layout", tiles, tile_layout_assumed, wrong},
        {"half a warp in wmma", tiles, tile_half_warp, "only lanes 0xffff"},
        {"an exited lane on Pascal",
         sums,
         lane_exits,
         "may not name exited",
         by_both,
         {},
         {"PENSTOCK_EMU_ARCH=61"}},
        {"wmma on Pascal", tiles, 0, "wmma needs", by_both, {}, {"PENSTOCK_EMU_ARCH=61"}},
        {"dp4a on a P100", intrinsics, 0, "dp4a needs", by_both, {}, {"PENSTOCK_EMU_ARCH=60"}},
    };
}
