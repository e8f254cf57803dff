/* The GGUF's metadata and its table of tensors. */
#pragma once

#include "base/outfile.h"
#include "model/gguf/gguf.h"
#include "tools/import/sampling.h"
#include "tools/import/tensors.h"
#include "tools/import/vocab.h"

/* Stored as penstock.import.version. Raise it when the same checkpoint would give other results:
 * older imports of checkpoints in the cache are then made again, in place.
 *   1  has no sampling settings, Metaspace scheme, added tokens' flags or fourth end token
 */
enum { PS_IMPORT_VERSION = 2 };

typedef struct {
    ps_gguf *parent; /* if there is one, its metadata stand for the next four */
    const char *name;
    ps_import_config config;
    ps_import_vocab vocab;
    ps_import_sampling sampling;
    ps_import_tensors tensors;
} ps_import_model;

/* Padded up to the first tensor. */
void ps_import_header_write(ps_outfile *output, const ps_import_model *model);
