/* Attention: which kernel runs, and how a long context is shared out when rows are few. */
#include "kernels/cuda/backend.h"
#include "kernels/cuda/launch.h"

enum {
    TENSOR_GROUP_ROWS = 8,  /* with fewer, most of a tensor-core tile is padding */
    TENSOR_LEAST_HEAD = 33, /* likewise: that kernel pads heads to 64 values */
    MAX_SPANS = 64,         /* one thread merges them in turn */
};

typedef struct {
    cudaError_t (*launch)(cudaStream_t stream, const ps_attend_op *op, ps_cuda_spans spans);
    uint32_t least_pages; /* in a span that is worth a block */
    uint32_t row_spans;   /* rows times spans that fill a card: this bounds the workspace */
} attend_kernel;

static const attend_kernel vector_kernel = {ps_cuda_launch_attend_vector, 4, 128};
static const attend_kernel tensor_kernel = {ps_cuda_launch_attend_tensor, 8, 512};

/* Offsets into the workspace. */
typedef struct {
    size_t sums, weights;
    size_t bytes;
} parts_layout;

static parts_layout lay_out_parts(size_t n_parts, uint32_t head_size)
{
    parts_layout layout = {0};
    layout.sums = ps_cuda_carve(&layout.bytes, n_parts * head_size * sizeof(float));
    layout.weights = ps_cuda_carve(&layout.bytes, n_parts * sizeof(float2));
    return layout;
}

static size_t most_spans(const attend_kernel *kernel, uint32_t n_slots)
{
    return PS_MIN(ps_div_up(ps_div_up(n_slots, PS_PAGE_SLOTS), kernel->least_pages), MAX_SPANS);
}

static size_t most_row_spans(const attend_kernel *kernel, const ps_op_limits *limits)
{
    const size_t n_spans = most_spans(kernel, limits->n_slots);
    return n_spans > 1 ? PS_MIN(limits->n_rows * n_spans, kernel->row_spans) : 0;
}

size_t ps_cuda_attend_bytes(const ps_op_limits *limits)
{
    size_t row_spans = most_row_spans(&vector_kernel, limits);
    if (limits->n_rows >= TENSOR_GROUP_ROWS && limits->head_size >= TENSOR_LEAST_HEAD)
        row_spans = PS_MAX(row_spans, most_row_spans(&tensor_kernel, limits));
    return lay_out_parts(row_spans * limits->n_heads, limits->head_size).bytes;
}

static const attend_kernel *choose_kernel(const ps_queue *queue, const ps_attend_op *op)
{
    const uint32_t head_size = op->kv.head_size;
    const int arch = ((const ps_cuda_device *)queue->device)->code_arch;
    if (head_size > (uint32_t)PS_CUDA_TENSOR_HEAD(arch))
        return &vector_kernel;
    const bool head_suits =
        head_size >= TENSOR_LEAST_HEAD && head_size % PS_CUDA_TENSOR_HEAD_STEP == 0;
    return head_suits && op->max_group_rows >= TENSOR_GROUP_ROWS ? &tensor_kernel : &vector_kernel;
}

/* From the start of a block's first page to its last slot. A window may begin on a page's last. */
static uint32_t most_slots_walked(const ps_attend_op *op)
{
    const size_t window = (size_t)op->max_span + PS_PAGE_SLOTS - 1;
    return op->firsts && window < op->max_slots ? (uint32_t)window : op->max_slots;
}

/* By the shapes alone, not by the card: the cuts decide the order of sums. */
static ps_cuda_spans cut_context(const attend_kernel *kernel, const ps_attend_op *op)
{
    const uint32_t n_slots = most_slots_walked(op);
    const size_t n_pages = ps_div_up(n_slots, PS_PAGE_SLOTS);
    const size_t useful = PS_MAX(kernel->row_spans / op->kv.n_rows, 1);
    const size_t wanted = PS_MIN(useful, most_spans(kernel, n_slots));
    const size_t span_pages = ps_round_up(ps_div_up(n_pages, wanted), kernel->least_pages);
    return (ps_cuda_spans){.n_spans = (uint32_t)ps_div_up(n_pages, span_pages),
                           .span_pages = (uint32_t)span_pages};
}

ps_status ps_cuda_attend(ps_queue *queue, const ps_op *op, ps_error *err)
{
    const ps_attend_op *attend = &op->attend;
    if (attend->kv.n_rows == 0)
        return PS_OK;
    const attend_kernel *kernel = choose_kernel(queue, attend);
    ps_cuda_spans spans = cut_context(kernel, attend);
    const char *doing = "starting attention";
    if (spans.n_spans == 1)
        return ps_cuda_check(kernel->launch(queue->stream, attend, spans), doing, err);

    const parts_layout layout = lay_out_parts(
        (size_t)attend->kv.n_rows * attend->kv.n_heads * spans.n_spans, attend->kv.head_size);
    PS_TRY(ps_cuda_check_room(queue, layout.bytes, err));
    spans.sums = (float *)(queue->workspace + layout.sums);
    spans.weights = (float2 *)(queue->workspace + layout.weights);
    PS_TRY(ps_cuda_check(kernel->launch(queue->stream, attend, spans), doing, err));
    return ps_cuda_check(ps_cuda_launch_attend_merge(queue->stream, attend, spans), doing, err);
}
