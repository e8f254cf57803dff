/* A copy of a task's outcome so far. It is far smaller than the JSON that is made from it. */
#pragma once

#include "schedule/task.h"

/* Starts zeroed. */
typedef struct {
    ps_outcome outcome; /* which points into the buffers */
    struct {
        char *bytes;
        size_t length, capacity;
    } buffers[4];
} ps_transcript;

/* Copies what `so_far` has beyond the last. False when out of memory. */
bool ps_transcript_update(ps_transcript *transcript, const ps_task *task, const ps_outcome *so_far);
void ps_transcript_free(ps_transcript *transcript);
