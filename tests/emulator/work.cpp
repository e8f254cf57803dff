#include "work.h"

#include <algorithm>
#include <utility>

#include "settings.h"

namespace ps_emu
{
namespace
{

thread_local Launcher *current_launcher = nullptr;

double rate_of(Unit unit)
{
    const Rates &rates = settings().rates;
    const double by_unit[] = {rates.f32, rates.dp4a, rates.f16, rates.mma};
    return by_unit[static_cast<int>(unit)];
}

double seconds_at(uint64_t amount, double rate)
{
    return static_cast<double>(amount) / rate;
}

} // namespace

uint64_t Work::weight_bytes() const
{
    uint64_t bytes = 0;
    for (const WeightRead &read : weights)
        bytes += read.range.bytes * read.n_times;
    return bytes;
}

uint64_t Work::stored_weight_bytes() const
{
    uint64_t bytes = 0;
    for (const WeightRead &read : weights)
        bytes += read.range.bytes;
    return bytes;
}

uint64_t Work::vram_bytes() const
{
    return weight_bytes() + dequantised_bytes + activation_bytes + kv_bytes;
}

double gpu_seconds(const Work &work)
{
    if (settings().flat_seconds)
        return *settings().flat_seconds;
    const Rates &rates = settings().rates;
    return rates.start_seconds +
           std::max(
               {seconds_at(work.vram_bytes(), rates.vram), seconds_at(work.link_bytes, rates.link),
                seconds_at(work.multiply_adds, rate_of(work.unit)),
                static_cast<double>(work.n_serial_steps) * rates.step_seconds, work.spin_seconds});
}

double cpu_seconds(const Work &work)
{
    return std::max(seconds_at(work.vram_bytes(), settings().rates.ram),
                    seconds_at(work.multiply_adds, settings().rates.cpu));
}

Launcher::Launcher(const char *launcher_name, Work all) : name(launcher_name), work(std::move(all))
{
    current_launcher = this;
}

Launcher::~Launcher()
{
    current_launcher = nullptr;
}

Launcher *Launcher::current()
{
    return current_launcher;
}

Work Launcher::take_work()
{
    Work rest;
    rest.runs_dry = work.runs_dry;
    return std::exchange(work, rest);
}

} // namespace ps_emu
