/* Streams tensors from their source to the GGUF, rearranged and quantised on the way. */
#pragma once

#include "base/outfile.h"
#include "tools/import/tensors.h"

/* The data section: each tensor, padded. */
uint64_t ps_import_weights_bytes(const ps_import_tensors *tensors);
ps_status ps_import_weights_write(ps_outfile *output, const ps_import_tensors *tensors,
                                  const ps_import_config *config, const ps_monitor *monitor,
                                  ps_error *err);

enum { PS_IMPORT_ALIGNMENT = 32 }; /* GGUF's default */

void ps_import_weights_align(ps_outfile *output);
