/* What a pass carries. A prompt, a batch and a tree of drafts differ only in their rows. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { PS_NO_PARENT = -1 };

/* A row attends to its sequence's stored KV, to its ancestors in the pass, and to itself. */
typedef struct {
    int32_t token;
    uint32_t sequence;
    uint32_t position;
    int32_t parent; /* an earlier row of the pass and of this sequence, or PS_NO_PARENT */
    bool wants_logits;
} ps_row;

/* The most that an engine will be asked for. Its memory is set aside for this. */
typedef struct {
    uint32_t n_sequences;
    uint32_t context;    /* slots of KV for each sequence */
    uint32_t rows;       /* worth putting in one pass; the plan may allow fewer */
    uint32_t logit_rows; /* in one pass */
    uint32_t tree_rows;  /* in a pass where some sequence branches; 0 if none does */
    uint32_t tile_rows;  /* in one operation; 0 for the device's choice */
} ps_workload;
