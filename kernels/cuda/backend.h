/* What the host files of the CUDA back end share. */
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include "base/device.h"
#include "base/size.h"
#include "kernels/cuda/launch.h"

typedef struct {
    ps_device base;
    int ordinal;
    int code_arch; /* see ps_cuda_probe_code */
    uint32_t n_multiprocessors;
} ps_cuda_device;

/* Codes that an operation left in the workspace. They stand for x during the queue's next call
 * only: any other might overwrite either of them, or let another queue do so. */
typedef struct {
    const float *x;
    size_t n_values;
    ps_cuda_coded coded;
    uint64_t call;
} ps_cuda_handover;

struct ps_queue {
    const ps_device *device;
    cudaStream_t stream;
    cublasHandle_t blas; /* NULL if the limits allow no product that needs it */
    /* Every operation has all of it in turn, and lays it out by its own shapes alone. */
    uint8_t *workspace;
    size_t workspace_bytes;
    uint32_t most_in; /* the limit on a product's n_in */
    uint64_t n_calls; /* of run, copy, record and wait */
    ps_cuda_handover handover;
};

struct ps_event {
    const ps_device *device;
    cudaEvent_t event;
};

ps_cuda_open_fn ps_cuda_open;

/* `doing` completes "the GPU failed while ...". */
ps_status ps_cuda_check(cudaError_t code, const char *doing, ps_error *err);
ps_status ps_cuda_check_blas(cublasStatus_t code, const char *doing, ps_error *err);

/* CUDA's current device belongs to the calling thread, so every entry point starts here. */
ps_status ps_cuda_select(const ps_device *device, ps_error *err);

/* Adds a part to a layout of `*total` bytes, and returns its offset, a multiple of 256. */
static inline size_t ps_cuda_carve(size_t *total, size_t bytes)
{
    const size_t offset = *total;
    *total += ps_round_up(bytes, 256);
    return offset;
}

/* Refuses an operation that would overrun the workspace. */
ps_status ps_cuda_check_room(const ps_queue *queue, size_t bytes, ps_error *err);

/* queue.c and event.c: entries of ps_device_api. */
size_t ps_cuda_workspace_bytes(const ps_device *device, const ps_op_limits *limits);
ps_status ps_cuda_queue_create(ps_device *device, ps_queue **out, const ps_op_limits *limits,
                               void *workspace, ps_error *err);
void ps_cuda_queue_destroy(ps_queue *queue);
ps_status ps_cuda_run(ps_queue *queue, const ps_op *op, ps_error *err);
ps_status ps_cuda_copy(ps_queue *queue, ps_copy_kind kind, void *to, const void *from, size_t bytes,
                       ps_error *err);
ps_status ps_cuda_event_create(ps_device *device, ps_event **out, bool timed, ps_error *err);
void ps_cuda_event_destroy(ps_event *event);
ps_status ps_cuda_record(ps_queue *queue, ps_event *event, ps_error *err);
ps_status ps_cuda_wait(ps_queue *queue, ps_event *event, ps_error *err);
ps_status ps_cuda_event_sync(ps_event *event, ps_error *err);
ps_status ps_cuda_event_seconds(ps_event *from, ps_event *to, double *seconds, ps_error *err);

/* matmul.c */
bool ps_cuda_matmul_uses_blas(uint32_t n_rows);
size_t ps_cuda_matmul_bytes(const ps_op_limits *limits);
/* Where the operation now running should also leave its result x as codes, so that a product that
 * comes next need not launch a kernel for them. NULL pointers if no product of few rows could. */
ps_cuda_coded ps_cuda_hand_over(ps_queue *queue, const float *x, size_t n_rows, size_t width);
ps_status ps_cuda_matmul(ps_queue *queue, const ps_op *op, ps_error *err);
ps_status ps_cuda_grouped(ps_queue *queue, const ps_op *op, ps_error *err);

/* attend.c */
size_t ps_cuda_attend_bytes(const ps_op_limits *limits);
ps_status ps_cuda_attend(ps_queue *queue, const ps_op *op, ps_error *err);

/* delta.c */
size_t ps_cuda_delta_bytes(const ps_op_limits *limits);
ps_status ps_cuda_delta(ps_queue *queue, const ps_op *op, ps_error *err);
ps_status ps_cuda_delta_branch(ps_queue *queue, const ps_op *op, ps_error *err);
ps_status ps_cuda_delta_keep(ps_queue *queue, const ps_op *op, ps_error *err);
