/* memory.c and pin.c: entries of ps_device_api. */
#pragma once

#include "kernels/cuda/backend.h"

ps_status ps_cuda_load_libraries(ps_device *device, const ps_op_limits *limits, ps_error *err);
ps_status ps_cuda_free_bytes(ps_device *device, size_t *bytes, ps_error *err);
ps_status ps_cuda_memory_alloc(ps_device *device, void **out, size_t bytes, ps_error *err);
void ps_cuda_memory_free(ps_device *device, void *memory);

ps_status ps_cuda_pin(ps_device *device, void *host, size_t bytes, ps_error *err);
void ps_cuda_unpin(ps_device *device, void *host);
/* Calls ps_cuda_copy for each of the driver's pinned ranges that the copy touches. */
ps_status ps_cuda_copy_pinned(ps_queue *queue, ps_copy_kind kind, void *to, const void *from,
                              size_t bytes, ps_error *err);
