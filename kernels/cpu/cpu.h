/* The CPU as a device. Its queues do their work before they return, on a pool of threads of which
 * the caller is one. */
#pragma once

#include <pthread.h>

#include "base/device.h"

enum { PS_CPU_MAX_THREADS = 1024, PS_CPU_USUAL_ROWS = 128 /* its ps_device.ubatch_rows */ };

/* isa is "portable", "avx2", "avx512", or NULL for the best that this
 * processor has; one that it lacks gives PS_UNSUPPORTED. */
ps_status ps_cpu_open(ps_device **out, uint32_t n_threads, const char *isa, ps_error *err);

/* What such a device with the best kernels would answer, without opening one. */
size_t ps_cpu_workspace_bytes(const ps_op_limits *limits, uint32_t n_threads);

/* Gives its threads other than the caller, n_threads - 1 of them. They last until it is closed. */
void ps_cpu_list_workers(const ps_device *cpu, pthread_t *workers);

/* Whether its kernels fuse multiply-adds. Then quantised weights give the bits that a GPU gives. */
bool ps_cpu_has_fma(const ps_device *cpu);
