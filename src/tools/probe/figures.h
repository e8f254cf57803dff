/* What `penstock probe` measures. Units are those of ps_profile, and 0 is unknown. */
#pragma once

#include <limits.h>

#include "base/device.h"
#include "plan/cost.h"

typedef struct {
    double memory_rate, matmul_rate;
} ps_type_rates;

/* A ps_processor for each type of weights. */
typedef struct {
    ps_type_rates types[PS_TYPE_LIMIT];
    double attention_rate, unit_seconds;
} ps_kernel_rates;

typedef struct {
    double link_rate, staging_rate, shared_rate, handover_seconds;
} ps_link_rates;

/* One row of this type is the least arithmetic for a byte, so it stands for the memory itself. */
#define PS_BANDWIDTH_TYPE PS_F16

/* What tells one machine's figures from another's. Borrowed. */
typedef struct {
    const char *cpu_name; /* which has its kernels and threads */
    const char *cpu_model;
    const char *gpu_name, *bus_id; /* NULL without a GPU */
} ps_machine_key;

static inline ps_machine_key ps_machine_key_of(const ps_device *cpu, const char *cpu_model,
                                               const ps_device *gpu)
{
    return (ps_machine_key){cpu->name, cpu_model, gpu ? gpu->name : NULL, gpu ? gpu->bus_id : NULL};
}

/* A file system. Both are printable ASCII. */
typedef struct {
    char mount[PATH_MAX];
    char id[20];
} ps_disk_key;

typedef struct {
    bool is_simulated; /* the GPU is the emulator, and all shapes were small */
    ps_kernel_rates processors[PS_EXECUTORS]; /* as in ps_profile */
    ps_link_rates link;
    double disk_rate;
} ps_figures;

/* For a model of these types, each counting for the time that it takes. One that was not measured
 * takes the rates of the nearest in bits a weight. With no mix, or an empty one, it is all Q4_K. */
ps_profile ps_figures_blend(const ps_figures *figures, const ps_type_mix *mix);
