/* Finds a string's place in a GGUF array, without copying the array. */
#pragma once

#include "model/gguf/gguf.h"

typedef struct {
    const ps_gguf_string *strings; /* borrowed */
    uint32_t *slots;
    size_t n_slots;
    size_t max_length;
} ps_string_index;

ps_status ps_string_index_init(ps_string_index *index, const ps_gguf_string *strings, size_t count,
                               ps_error *err);
void ps_string_index_free(ps_string_index *index);

/* The first place that holds these bytes, or -1. */
int32_t ps_string_index_find(const ps_string_index *index, const char *bytes, size_t length);
