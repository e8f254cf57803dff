/* What the virtual clock charges, how waits are counted, and what dry mode skips. */
#include <cmath>

#include "gpu.h"
#include "scenario.h"

using namespace ps_emu;

namespace
{

const std::vector<const char *> round_rates = {
    "PENSTOCK_EMU_VRAM_RATE=1e6",      "PENSTOCK_EMU_LINK_RATE=1e5",
    "PENSTOCK_EMU_MMA_RATE=8e6",       "PENSTOCK_EMU_DP4A_RATE=4e6",
    "PENSTOCK_EMU_F16_RATE=2e6",       "PENSTOCK_EMU_F32_RATE=1e6",
    "PENSTOCK_EMU_START_SECONDS=1e-3", "PENSTOCK_EMU_LAUNCH_SECONDS=2e-3",
    "PENSTOCK_EMU_WAKE_SECONDS=5e-3",
};

bool host_time_is(double seconds)
{
    return std::abs(LockedGpu()->schedule.host_seconds() - seconds) < 1e-9;
}

void launch_with(cudaStream_t stream, int *two, Work work)
{
    const Launcher launcher("planted", std::move(work));
    launch_assign(stream, two + 1, two);
}

Work reading(uint64_t bytes)
{
    Work work;
    work.activation_bytes = bytes;
    return work;
}

void kernels_take_their_slowest_part(int /* no bug */)
{
    cudaStream_t stream = new_stream();
    int *device = new_device<int>(2);
    double now = 0;
    const auto takes = [&](const Work &work, double seconds) {
        launch_with(stream, device, work);
        OK(cudaStreamSynchronize(stream));
        return host_time_is(now += 2e-3 + 1e-3 + seconds);
    };
    Work work = reading(1000);
    work.weights = {{{device, 2000}, 3}};
    work.kv_bytes = work.dequantised_bytes = 500;
    EXPECT(takes(work, 8e-3));
    work.multiply_adds = 40000;
    for (const auto &[unit, seconds] : {std::pair{Unit::f32, 40e-3},
                                        {Unit::f16, 20e-3},
                                        {Unit::dp4a, 10e-3},
                                        {Unit::mma, 8e-3}}) {
        work.unit = unit;
        EXPECT(takes(work, seconds));
    }
    work.link_bytes = 3000;
    EXPECT(takes(work, 30e-3));
    work.n_serial_steps = 50000;
    EXPECT(takes(work, 50e-3));
}

void launches_overlap_earlier_kernels(int /* no bug */)
{
    cudaStream_t stream = new_stream();
    int *device = new_device<int>(2);
    for (const uint64_t bytes : {0, 9000}) {
        for (int i = 0; i < 10; i++)
            launch_with(stream, device, reading(bytes));
        OK(cudaStreamSynchronize(stream));
        EXPECT(host_time_is(10 * 2e-3 + 1e-3 + (bytes ? 2e-3 + 10 * 10e-3 : 0)));
    }
}

void only_a_sleep_is_charged_for_waking(int /* no bug */)
{
    const std::string path = ask_for_report();
    cudaStream_t stream = new_stream();
    cudaEvent_t done = nullptr;
    OK(cudaEventCreateWithFlags(&done, cudaEventBlockingSync));
    int *device = new_device<int>(2);
    double now = 0;
    for (const int most_polls : {0, 5, 1000}) {
        launch_with(stream, device, reading(7000));
        OK(cudaEventRecord(done, stream));
        for (int i = 0; i < most_polls && cudaEventQuery(done) == cudaErrorNotReady; i++)
            continue;
        OK(cudaEventSynchronize(done));
        EXPECT(host_time_is(now += 10e-3 + (most_polls < 1000 ? 5e-3 : 0)));
    }
    OK(cudaFree(device));
    OK(cudaEventDestroy(done));
    OK(cudaStreamDestroy(stream));
    audit();
    EXPECT(reported(path, "host_waits") == 3 && reported(path, "host_sleeps") == 2);
    EXPECT(reported(path, "vram_bytes") == 3 * 7000);
}

void dry_mode_runs_only_what_asks_to(int /* no bug */)
{
    cudaStream_t stream = new_stream();
    int *host = new_pinned<int>(4);
    int *device = new_device<int>(size_t{1} << 28);
    host[0] = host[2] = 7;
    host[1] = host[3] = 1;
    Work asks;
    asks.runs_dry = true;
    launch_with(stream, host, {});
    launch_with(stream, host + 2, asks);
    upload(device, host, 1, stream);
    OK(cudaStreamSynchronize(stream));
    EXPECT(host[1] == 1 && host[3] == 7);
    EXPECT(!is_resident(reinterpret_cast<uintptr_t>(device)));
}

void launch_with_a_cost(int has_none)
{
    LockedGpu()->requires_costs = true;
    cudaStream_t stream = new_stream();
    int *device = new_device<int>(2);
    if (has_none)
        launch_assign(stream, device + 1, device);
    launch_with(stream, device, {});
}

} // namespace

std::vector<Scenario> clock_scenarios()
{
    const auto timed = [](const char *name, void (*run)(int)) {
        return Scenario{name, run, 0, nullptr, by_both, round_rates};
    };
    return {
        timed("clock: a kernel takes its slowest part", kernels_take_their_slowest_part),
        timed("clock: launches overlap earlier kernels", launches_overlap_earlier_kernels),
        timed("clock: only a sleep is charged for waking", only_a_sleep_is_charged_for_waking),
        {"a kernel with no cost", launch_with_a_cost, 1, "no row in the table of costs"},
        {"dry mode", dry_mode_runs_only_what_asks_to, 0, nullptr, by_both, {"PENSTOCK_EMU_DRY=1"}},
    };
}
