#include "tools/import/weights.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/infile.h"
#include "base/size.h"
#include "tools/import/quantise.h"

/* Two buffers of this many floats are all the memory that the weights take. */
enum { PIECE_VALUES = 1 << 19 };

/* Reading through a gap of this size costs about as much as another system call. */
enum { CHEAP_GAP_BYTES = 4096 };

/* Whole rows of the result, or part of one row that is longer than a buffer. */
typedef struct {
    uint64_t row, n_rows, column, n_columns;
} piece;

typedef struct {
    ps_outfile *output;
    const ps_import_config *config;
    bool is_quantising;
    char *values; /* a piece, in the source's type */
    float *spare;
    const ps_monitor *monitor;
    ps_progress progress;
    ps_error *err;
} copier;

static uint64_t source_row(const ps_import_config *config, ps_stored stored, uint64_t row)
{
    if (stored == PS_STORED_PLAIN)
        return row;
    const uint64_t size = config->head_size, head = row / size, i = row % size;
    if (stored == PS_STORED_HALVES)
        return head * size + i / 2 + i % 2 * (size / 2);

    /* From  q q k v | q q k v  to  q q q q | k k | v v. */
    const uint64_t n_queries = config->n_heads / config->n_kv_heads;
    if (head < config->n_heads)
        return (head + 2 * (head / n_queries)) * size + i;
    const uint64_t kv = head - config->n_heads;
    const uint64_t group = kv % config->n_kv_heads, is_v = kv / config->n_kv_heads;
    return (group * (n_queries + 2) + n_queries + is_v) * size + i;
}

static ps_status read_values(const ps_import_tensor *tensor, void *out, uint64_t first,
                             uint64_t count, ps_error *err)
{
    return ps_infile_read(tensor->place.fd, tensor->place.path, out,
                          ps_quant_bytes(tensor->source_type, count),
                          tensor->place.offset + ps_quant_bytes(tensor->source_type, first), err);
}

static ps_status gather_rows(copier *c, const ps_import_tensor *tensor, piece p)
{
    for (uint64_t done = 0, run; done < p.n_rows; done += run) {
        const uint64_t from = source_row(c->config, tensor->stored, p.row + done);
        for (run = 1; done + run < p.n_rows; run++)
            if (source_row(c->config, tensor->stored, p.row + done + run) != from + run)
                break;
        char *to = c->values + ps_quant_bytes(tensor->source_type, done * p.n_columns);
        PS_TRY(read_values(tensor, to, from * tensor->n_columns + p.column, run * p.n_columns,
                           c->err));
    }
    return PS_OK;
}

/* A constant size in each branch, so that neither is a call. */
static void copy_value(char *to, const char *from, size_t size)
{
    if (size == 2)
        memcpy(to, from, 2);
    else
        memcpy(to, from, 4);
}

/* A column of the piece is a strip of one of the source's rows. */
static ps_status gather_columns(copier *c, const ps_import_tensor *tensor, piece p)
{
    const size_t size = ps_quant_bytes(tensor->source_type, 1);
    const uint64_t stride = tensor->n_rows;
    const uint64_t batch =
        (stride - p.n_rows) * size <= CHEAP_GAP_BYTES ? PS_MAX(1, PIECE_VALUES / stride) : 1;
    const char *strips = (const char *)c->spare;
    for (uint64_t first = 0; first < p.n_columns; first += batch) {
        const uint64_t n = PS_MIN(batch, p.n_columns - first);
        PS_TRY(read_values(tensor, c->spare, (p.column + first) * stride + p.row,
                           (n - 1) * stride + p.n_rows, c->err));
        for (uint64_t row = 0; row < p.n_rows; row++)
            for (uint64_t i = 0; i < n; i++)
                copy_value(c->values + (row * p.n_columns + first + i) * size,
                           strips + (i * stride + row) * size, size);
    }
    return PS_OK;
}

static ps_status refuse_value(const copier *c, const ps_import_tensor *tensor, piece p, size_t at,
                              const char *what)
{
    char expert[32] = "";
    if (tensor->n_experts)
        snprintf(expert, sizeof expert, "expert %u of ", tensor->expert);
    return ps_fail(c->err, PS_BAD_INPUT,
                   "%s: row %" PRIu64
                   " of %s%s holds %s; the model is damaged: download or convert "
                   "it again",
                   tensor->place.path, p.row + at / p.n_columns, expert, tensor->name, what);
}

/* From c->values. *result is whichever buffer then holds the piece in its new type. */
static ps_status convert_piece(copier *c, const ps_import_tensor *tensor, piece p,
                               const void **result)
{
    const size_t count = p.n_rows * p.n_columns;
    const bool changes = tensor->type != tensor->source_type;
    *result = changes && tensor->type == PS_F32 ? (void *)c->spare : c->values;
    if (changes || c->is_quantising)
        ps_quant_decode(tensor->source_type, c->spare, c->values, count);
    if (!c->is_quantising)
        return PS_OK;

    size_t at = ps_import_find_non_finite(c->spare, count);
    if (at < count)
        return refuse_value(c, tensor, p, at, "NaN or infinity");
    if (changes && tensor->type != PS_F32)
        at = ps_import_encode(tensor->type, c->values, c->spare, count);
    return at < count ? refuse_value(c, tensor, p, at, "a value too large to quantise") : PS_OK;
}

static ps_status copy_piece(copier *c, const ps_import_tensor *tensor, piece p)
{
    const size_t count = p.n_rows * p.n_columns;
    const void *result = c->spare;
    if (tensor->place.path) {
        PS_TRY(tensor->stored == PS_STORED_TRANSPOSED ? gather_columns(c, tensor, p)
                                                      : gather_rows(c, tensor, p));
        PS_TRY(convert_piece(c, tensor, p, &result));
    } else {
        for (size_t i = 0; i < count; i++)
            c->spare[i] = ps_import_config_rope_divisor(c->config, (uint32_t)(p.row + i));
    }
    ps_outfile_write(c->output, result, ps_quant_bytes(tensor->type, count));
    return ps_outfile_check(c->output, c->err);
}

static ps_status copy_tensor(copier *c, const ps_import_tensor *tensor)
{
    const uint64_t row_step = PS_MAX(1, PIECE_VALUES / tensor->n_columns);
    for (uint64_t row = 0; row < tensor->n_rows; row += row_step)
        for (uint64_t column = 0; column < tensor->n_columns; column += PIECE_VALUES) {
            c->progress.done = c->output->bytes;
            PS_TRY(ps_monitor_progress(c->monitor, c->progress, c->err));
            PS_TRY(copy_piece(c, tensor,
                              (piece){row, PS_MIN(row_step, tensor->n_rows - row), column,
                                      PS_MIN(PIECE_VALUES, tensor->n_columns - column)}));
        }
    if (tensor->expert + 1 == ps_import_tensor_run(tensor))
        ps_import_weights_align(c->output);
    return PS_OK;
}

void ps_import_weights_align(ps_outfile *output)
{
    static const char zeros[PS_IMPORT_ALIGNMENT];
    ps_outfile_write(output, zeros, ps_round_up(output->bytes, sizeof zeros) - output->bytes);
}

uint64_t ps_import_weights_bytes(const ps_import_tensors *tensors)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < tensors->count; i += ps_import_tensor_run(&tensors->items[i]))
        bytes += ps_round_up(ps_import_tensor_bytes(&tensors->items[i]), PS_IMPORT_ALIGNMENT);
    return bytes;
}

ps_status ps_import_weights_write(ps_outfile *output, const ps_import_tensors *tensors,
                                  const ps_import_config *config, const ps_monitor *monitor,
                                  ps_error *err)
{
    const uint64_t total = output->bytes + ps_import_weights_bytes(tensors);
    copier c = {.output = output,
                .config = config,
                .is_quantising = tensors->quant != PS_IMPORT_PLAIN,
                .values = malloc(ps_quant_bytes(PS_F32, PIECE_VALUES)),
                .spare = malloc(ps_quant_bytes(PS_F32, PIECE_VALUES)),
                .monitor = monitor,
                .progress = {"importing", 0, total, true},
                .err = err};
    ps_status status = c.values && c.spare ? PS_OK : ps_fail_memory(err, "the import's buffers");
    for (size_t i = 0; status == PS_OK && i < tensors->count; i++)
        status = copy_tensor(&c, &tensors->items[i]);
    free(c.values);
    free(c.spare);
    c.progress.done = total;
    return status == PS_OK ? ps_monitor_progress(monitor, c.progress, err) : status;
}
