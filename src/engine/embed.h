/* Turns rows' tokens and positions into numbers, on the host: embeddings and rope's angles. */
#pragma once

#include "engine/row.h"
#include "model/model.h"
#include "prefetch/files.h"

typedef struct ps_embedder ps_embedder;

/* Borrows the model and its files. */
ps_status ps_embedder_create(ps_embedder **out, const ps_model *model, const ps_file *files,
                             ps_error *err);
void ps_embedder_destroy(ps_embedder *embedder);

/* Checks the rows' tokens, and has the file system start on their embeddings. */
ps_status ps_embedder_expect(const ps_embedder *embedder, const ps_row *rows, uint32_t n_rows,
                             ps_error *err);

/* For rows that were expected. x: [n_rows][width]; turns: as ps_inputs has them. */
ps_status ps_embedder_fill(ps_embedder *embedder, float *x, float *rope_cos_sin, const ps_row *rows,
                           uint32_t n_rows, ps_error *err);
