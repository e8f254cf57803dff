/* The operations of a model that has several residual streams, and of the block that adds n-gram
 * embeddings to them. op.h has the conventions. */
#pragma once

#include "base/op_delta.h"

enum { PS_MAX_STREAMS = 8 };

/* What a block's result does to stream s of a row. */
typedef enum {
    PS_STREAMS_KEEP,  /* nothing; there is no result */
    PS_STREAMS_COPY,  /* stream = result, whatever it held */
    PS_STREAMS_GATED, /* stream += 2 sigmoid(gates[s]) result */
    PS_STREAMS_ADD,   /* stream += result[s]; the result is as wide as all the streams */
} ps_streams_update;

/* Updates the streams, and then gives each an RMSNorm of its own. */
typedef struct {
    float *streams; /* [n_rows][n_streams][width] */
    ps_streams_update update;
    const float *result; /* [n_rows][width], but for PS_STREAMS_ADD */
    const float *gates;  /* [n_rows][n_streams] */
    const float *gain;   /* [n_streams][width]; or NULL, for no norm */
    float *normed;       /* as the streams; it overlaps nothing */
    uint32_t n_rows, n_streams, width;
    float eps;
    float scale; /* multiplies every gain */
} ps_streams_write_op;

/* y = the sum over the streams of sigmoid(gates) normed. */
typedef struct {
    const float *normed, *gates; /* [n_rows][n_streams][width] */
    float *y;                    /* [n_rows][width]; it overlaps neither */
    uint32_t n_rows, n_streams, width;
} ps_streams_read_op;

/* Adds as much of a row's value to each stream as that stream's query matches its key:
 *
 *     m = dot(query, RMSNorm(key, key_gain)) / sqrt(width)
 *     added = sigmoid(sign(m) sqrt(max(|m|, 1e-6))) value
 *     stream += added;   key = RMSNorm(added, out_gain)
 */
typedef struct {
    float *streams, *keys;            /* [n_rows][n_streams][width] */
    const float *queries;             /* likewise */
    const float *value;               /* [n_rows][width] */
    const float *key_gain, *out_gain; /* [n_streams][width] */
    uint32_t n_rows, n_streams, width;
    float eps;
} ps_streams_match_op;

enum { PS_MAX_DILATION = 8 };

typedef struct {
    uint32_t n_channels; /* a multiple of PS_WIDTH_STEP */
    uint32_t n_taps;     /* 2 to PS_MAX_TAPS */
    uint32_t dilation;   /* the positions from one tap to the next */
} ps_convolution_shape;

/* A state is a sequence's last inputs, [this many][n_channels], the oldest first. A branch's note
 * is its input. */
#define PS_CONVOLUTION_HISTORY(shape) ((size_t)((shape).n_taps - 1) * (shape).dilation)

/* out = SiLU of each channel's causal convolution; inputs before a sequence's start are zeros.
 *
 * It takes runs, trees or paths, and only one of the three. They, and the states and notes, are as
 * op_delta.h has them. Paths have no rows. A row's bits depend only on the inputs that it sees. */
typedef struct {
    ps_convolution_shape shape;
    float *states, *transient, *notes;
    const float *taps;  /* [n_channels][n_taps], the newest input's last */
    const float *input; /* [n_rows][n_channels] */
    float *out;         /* likewise; not the input. Rows of no run or tree are left alone. */
    uint32_t n_rows;

    const ps_delta_run *runs;
    const ps_delta_tree *trees;
    const int32_t *parents;
    const ps_delta_path *paths;
    const uint32_t *path_notes;
    uint32_t n_runs, n_trees, n_paths;
    uint32_t max_rows; /* of one run or tree */
} ps_convolve_op;
