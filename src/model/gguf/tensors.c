/* Parses and checks the list of tensors. gguf_parse.c has the format. */
#include "model/gguf/parser.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/size.h"

enum { TENSOR_BYTES = 8 + 4 + 4 + 8 }; /* the least that one takes in a file */

/* An exbibyte. Sums of a few sizes below it cannot overflow. */
#define MAX_EXTENT ((uint64_t)1 << 60)

static ps_status measure_tensor(parser *p, ps_gguf_tensor *tensor, const ps_quant *quant)
{
    if (tensor->dims[0] % quant->block_values)
        return damaged(p, "tensor %s has rows of %" PRIu64 " values, not whole %s blocks of %u",
                       tensor->name, tensor->dims[0], quant->name, quant->block_values);
    /* An empty dimension must not hide an absurd one. */
    uint64_t n_values = 1;
    bool is_empty = false;
    for (size_t i = 0; i < PS_COUNT(tensor->dims); i++) {
        is_empty |= tensor->dims[i] == 0;
        if (__builtin_mul_overflow(n_values, PS_MAX(tensor->dims[i], 1), &n_values) ||
            n_values > MAX_EXTENT / sizeof(double))
            return damaged(p, "tensor %s has impossibly large dimensions", tensor->name);
    }
    tensor->bytes =
        is_empty ? 0 : ps_quant_bytes(tensor->type, tensor->dims[0]) * (n_values / tensor->dims[0]);
    return PS_OK;
}

static ps_status read_tensor(parser *p, ps_gguf_tensor *tensor)
{
    uint32_t type;
    *tensor = (ps_gguf_tensor){.dims = {1, 1, 1, 1}};
    PS_TRY(ps_gguf_read_name(p, &tensor->name));
    PS_TRY(ps_gguf_read_bytes(p, &tensor->rank, sizeof tensor->rank));
    if (tensor->rank > PS_COUNT(tensor->dims))
        return damaged(p, "tensor %s has %u dimensions, over the limit of %zu", tensor->name,
                       tensor->rank, PS_COUNT(tensor->dims));
    PS_TRY(ps_gguf_read_bytes(p, tensor->dims, tensor->rank * sizeof tensor->dims[0]));
    PS_TRY(ps_gguf_read_bytes(p, &type, sizeof type));
    PS_TRY(ps_gguf_read_bytes(p, &tensor->offset, sizeof tensor->offset));

    const ps_quant *quant = ps_quant_find(type);
    if (!quant)
        return ps_fail(p->err, PS_UNSUPPORTED,
                       "%s: tensor %s has the unknown type id %u, which is withdrawn, new or "
                       "particular to another runtime; use a quantisation such as Q4_K_M or Q8_0",
                       p->name, tensor->name, type);
    tensor->type = type;
    if (tensor->offset > MAX_EXTENT)
        return damaged(p, "tensor %s has the impossible offset %" PRIu64, tensor->name,
                       tensor->offset);
    if (tensor->offset % p->header->alignment)
        return damaged(p, "tensor %s has offset %" PRIu64 ", off the alignment of %" PRIu64,
                       tensor->name, tensor->offset, p->header->alignment);
    return measure_tensor(p, tensor, quant);
}

/* An empty tensor shares its offset with the next, and must sort before it. */
static int compare_extents(const void *left, const void *right)
{
    const ps_gguf_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* Puts the tensors in the order of their data, with offsets from the start of the file. */
static ps_status place_tensors(parser *p, ps_gguf_tensor *tensors, size_t n_tensors)
{
    const uint64_t data_start = ps_round_up(p->position, p->header->alignment);
    uint64_t end = p->position;
    qsort(tensors, n_tensors, sizeof *tensors, compare_extents);
    for (size_t i = 0; i < n_tensors; i++) {
        tensors[i].offset += data_start;
        if (i > 0 && tensors[i].offset < end)
            return damaged(p, "tensors %s and %s overlap", tensors[i - 1].name, tensors[i].name);
        end = tensors[i].offset + tensors[i].bytes;
    }
    if (end > p->file_bytes)
        return ps_gguf_truncated(p, "tensors need", end, p->file_bytes);
    p->header->end = end;
    return PS_OK;
}

ps_status ps_gguf_read_tensors(parser *p, uint64_t n_tensors)
{
    ps_gguf_tensor *tensors;
    PS_TRY(ps_gguf_expect(p, n_tensors * TENSOR_BYTES));
    PS_TRY(ps_gguf_header_grow(p->header, &tensors, n_tensors, p->err));
    for (size_t i = 0; i < n_tensors; i++)
        PS_TRY(read_tensor(p, &tensors[i]));
    PS_TRY(place_tensors(p, tensors, n_tensors));
    return ps_gguf_header_index_tensors(p->header, p->err);
}
