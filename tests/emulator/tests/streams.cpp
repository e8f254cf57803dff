/* Missing waits and synchronises, and the virtual clock. */
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "scenario.h"

namespace
{

constexpr int n_layers = 8;
constexpr int most_slots = 2;
constexpr size_t layer_ints = 1000;

/* Counts up, for another thread to wait on. */
class Progress
{
  public:
    void step()
    {
        const std::lock_guard<std::mutex> lock(mutex);
        count++;
        changed.notify_all();
    }
    void await(int least)
    {
        std::unique_lock<std::mutex> lock(mutex);
        changed.wait(lock, [&] { return count >= least; });
    }

  private:
    std::mutex mutex;
    std::condition_variable changed;
    int count = 0;
};

/* The engine in small: an upload stage thread uploads layers into a ring that the main thread's
 * kernels read. With `staged`, the layers pass through two pinned buffers, so the upload stage
 * synchronises. */
class Pipeline
{
  public:
    Pipeline(int ring_slots, bool is_staged) : n_slots(ring_slots), staged(is_staged)
    {
    }

    double run() /* returns virtual seconds */
    {
        cudaEvent_t start = new_event();
        cudaEvent_t end = new_event();
        int *results_dev = new_device<int>(n_layers);
        int *results = new_pinned<int>(n_layers);
        std::fill_n(results, n_layers, 0);

        OK(cudaMemsetAsync(results_dev, 0, sizeof(int), compute)); /* now it is a compute stream */
        OK(cudaEventRecord(start, copy));
        std::thread upload_stage([this] { feed(); });
        for (int layer = 0; layer < n_layers; layer++) {
            n_fed.await(layer + 1);
            OK(cudaStreamWaitEvent(compute, filled[layer % n_slots]));
            launch_assign(compute, results_dev + layer, slot(layer));
            OK(cudaEventRecord(freed[layer % n_slots], compute));
            n_used.step();
        }
        upload_stage.join();
        OK(cudaEventRecord(end, compute));
        download(results, results_dev, n_layers, compute);
        OK(cudaEventRecord(freed[0], compute));
        OK(cudaEventSynchronize(freed[0]));
        for (int layer = 0; layer < n_layers; layer++)
            EXPECT(results[layer] == 100 + layer);

        float ms = 0;
        OK(cudaEventElapsedTime(&ms, start, end));
        return ms / 1e3;
    }

  private:
    int *slot(int layer) const
    {
        return ring_dev + layer % n_slots * layer_ints;
    }

    void feed()
    {
        for (int layer = 0; layer < n_layers; layer++) {
            const int s = layer % n_slots;
            n_used.await(layer + 1 - n_slots);
            if (staged)
                OK(cudaEventSynchronize(filled[s]));
            int *source = host + (staged ? s : layer) * layer_ints;
            std::fill_n(source, layer_ints, 100 + layer);
            OK(cudaStreamWaitEvent(copy, freed[s]));
            upload(slot(layer), source, layer_ints, copy);
            OK(cudaEventRecord(filled[s], copy));
            n_fed.step();
        }
    }

    const int n_slots;
    const bool staged;
    cudaStream_t copy = new_stream();
    cudaStream_t compute = new_stream();
    cudaEvent_t filled[most_slots] = {new_event(), new_event()};
    cudaEvent_t freed[most_slots] = {new_event(), new_event()};
    int *ring_dev = new_device<int>(most_slots * layer_ints);
    int *host = new_pinned<int>(n_layers * layer_ints);
    Progress n_fed;
    Progress n_used;
};

void ring(int /* planted by a mutation */)
{
    Pipeline(2, false).run();
}

void staged_ring(int /* planted by a mutation */)
{
    Pipeline(2, true).run();
}

bool near(double seconds, double expected)
{
    return std::abs(seconds - expected) < 1e-6; /* events give milliseconds as floats */
}

/* A layer's copy takes 4 ms and its kernel 3 ms. */
const std::vector<const char *> slow_link = {"PENSTOCK_EMU_LINK_RATE=1e6",
                                             "PENSTOCK_EMU_KERNEL_SECONDS=3e-3"};

void two_slots_overlap(int /* no bug */)
{
    EXPECT(near(Pipeline(2, true).run(), n_layers * 4e-3 + 3e-3));
}

void one_slot_does_not(int /* no bug */)
{
    EXPECT(near(Pipeline(1, true).run(), n_layers * (4e-3 + 3e-3)));
}

void engines_and_host_time(int /* no bug */)
{
    int *host = new_pinned<int>(3 * layer_ints);
    int *device = new_device<int>(3 * layer_ints);
    cudaStream_t streams[] = {new_stream(), new_stream(), new_stream(), new_stream()};
    cudaEvent_t start = new_event();
    OK(cudaEventRecord(start, streams[0]));
    const auto finish = [&](cudaStream_t stream) {
        cudaEvent_t end = new_event();
        float ms = 0;
        OK(cudaEventRecord(end, stream));
        OK(cudaEventSynchronize(end));
        OK(cudaEventElapsedTime(&ms, start, end));
        return ms / 1e3;
    };

    upload(device, host, layer_ints, streams[0]);
    upload(device + layer_ints, host + layer_ints, layer_ints, streams[1]);
    download(host + 2 * layer_ints, device + 2 * layer_ints, layer_ints, streams[2]);
    EXPECT(near(finish(streams[2]), 4e-3)); /* downloads have their own engine */
    EXPECT(near(finish(streams[1]), 8e-3)); /* uploads share one */
    launch_assign(streams[3], device + layer_ints + 1, device + layer_ints);
    EXPECT(near(finish(streams[3]), 11e-3)); /* the host had waited until 8 ms */
}

void wait_binds_to_earlier_record(int bug)
{
    cudaStream_t copy = new_stream();
    cudaStream_t compute = new_stream();
    cudaEvent_t filled = new_event();
    int *host = new_pinned<int>(2);
    int *device = new_device<int>(1);
    host[0] = 7;
    upload(device, host, 1, copy);
    if (!bug)
        OK(cudaEventRecord(filled, copy));
    OK(cudaStreamWaitEvent(compute, filled));
    OK(cudaEventRecord(filled, copy));
    launch_assign(compute, host + 1, device);
    OK(cudaStreamSynchronize(compute));
    EXPECT(host[1] == 7);
}

void polling(int /* no bug */)
{
    cudaStream_t stream = new_stream();
    cudaEvent_t done = new_event();
    int *host = new_pinned<int>(2);
    host[0] = 7;
    host[1] = 0;
    OK(cudaEventQuery(done));
    launch_assign(stream, host + 1, host);
    OK(cudaEventRecord(done, stream));
    float ms = 0;
    EXPECT(cudaEventElapsedTime(&ms, done, done) == cudaErrorNotReady);
    EXPECT(cudaEventQuery(done) == cudaErrorNotReady && host[1] == 0);
    while (cudaEventQuery(done) == cudaErrorNotReady)
        EXPECT(host[1] == 0);
    EXPECT(host[1] == 7);
}

} // namespace

std::vector<Scenario> stream_scenarios()
{
    const std::vector<const char *> by_order_alone = {"PENSTOCK_EMU_RACES=off"};
    const auto mutant = [](const char *name, void (*run)(int), const char *mutation,
                           const char *message, Caught caught, std::vector<const char *> settings) {
        return Scenario{name, run, 0, message, caught, std::move(settings), {mutation}};
    };
    const char *race = "emulator: race";
    return {
        mutant("no wait for a free slot", ring, "PENSTOCK_EMU_DROP_WAIT=copy", wrong, by_copy_first,
               by_order_alone),
        mutant("no wait for a filled slot", ring, "PENSTOCK_EMU_DROP_WAIT=compute", wrong,
               by_compute_first, by_order_alone),
        mutant("one layer does not wait for a free slot", ring, "PENSTOCK_EMU_DROP_WAIT=copy:5",
               wrong, by_copy_first, by_order_alone),
        mutant("one layer does not wait for a filled slot", ring,
               "PENSTOCK_EMU_DROP_WAIT=compute:5", wrong, by_compute_first, by_order_alone),
        mutant("a race for a free slot, though the feeder synchronises", staged_ring,
               "PENSTOCK_EMU_DROP_WAIT=copy:5", race, by_both, {}),
        mutant("a race for a filled slot, though the feeder synchronises", staged_ring,
               "PENSTOCK_EMU_DROP_WAIT=compute:5", race, by_both, {}),
        mutant("staging reused early", staged_ring, "PENSTOCK_EMU_DROP_SYNC=other", wrong, by_both,
               by_order_alone),
        mutant("results read early", staged_ring, "PENSTOCK_EMU_DROP_SYNC=main", wrong, by_both,
               {}),
        {"a wait issued before its record", wait_binds_to_earlier_record, 1, race},
        {"polling", polling},
        {"clock: two slots overlap", two_slots_overlap, 0, nullptr, by_both, slow_link},
        {"clock: one slot does not", one_slot_does_not, 0, nullptr, by_both, slow_link},
        {"clock: engines and host time", engines_and_host_time, 0, nullptr, by_both, slow_link},
    };
}
