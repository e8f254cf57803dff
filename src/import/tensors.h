/* The GGUF's tensors, in the order written, each matched with its source in the checkpoint. */
#pragma once

#include "base/quant.h"
#include "import/config.h"
#include "import/import.h"
#include "import/safetensors.h"

typedef struct {
    char name[64];
    ps_type type;
    bool is_vector;
    uint64_t n_rows, n_columns; /* a vector is one column, so that a bias moves with its rows */
    struct {
        const char *path; /* NULL for a checkpoint's rope_freqs, which is computed */
        int fd;
        uint64_t offset;
    } place; /* of the source */
    ps_type source_type;
    ps_stored stored;
} ps_import_tensor;

typedef struct {
    ps_import_tensor *items; /* the caller frees it, even after a failure */
    size_t count;
    ps_type quant; /* what was asked for; PS_IMPORT_PLAIN if matrices keep their types */
} ps_import_tensors;

/* Fails unless the checkpoint has exactly the tensors, in the shapes, that the config implies. */
ps_status ps_import_tensors_match(ps_import_tensors *tensors, const ps_import_config *config,
                                  ps_safetensors *checkpoint, ps_error *err);

static inline uint64_t ps_import_tensor_bytes(const ps_import_tensor *tensor)
{
    return ps_quant_bytes(tensor->type, tensor->n_rows * tensor->n_columns);
}
