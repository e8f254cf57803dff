#include "cli/rates.h"

ps_profile ps_rates_find(const ps_devices *devices, const ps_type_mix *mix, const char *path,
                         const ps_monitor *monitor)
{
    (void)devices, (void)mix, (void)path, (void)monitor;
    return (ps_profile){0};
}
