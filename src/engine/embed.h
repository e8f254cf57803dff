/* Turns rows' tokens and positions into numbers, on the host: embeddings and rope's angles. */
#pragma once

#include "engine/activations.h"
#include "model/model.h"
#include "prefetch/files.h"

typedef struct ps_embedder ps_embedder;

/* Borrows the model and its files. */
ps_status ps_embedder_create(ps_embedder **out, const ps_model *model, const ps_file *files,
                             ps_error *err);
void ps_embedder_destroy(ps_embedder *embedder);

/* Fills inputs->x and inputs->turns. */
ps_status ps_embedder_fill(ps_embedder *embedder, const ps_inputs *inputs, const ps_row *rows,
                           uint32_t n_rows, ps_error *err);
