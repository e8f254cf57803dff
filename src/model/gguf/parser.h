/* A header on its way in. Only for gguf_parse.c and gguf_tensors.c. */
#pragma once

#include "model/gguf/header.h"

typedef struct {
    ps_gguf_header *header;
    const char *name;
    FILE *stream;
    uint64_t position, file_bytes;
    ps_error *err;
    ps_gguf_shortcut *shortcut; /* or NULL */
    ps_gguf_shortcut found;     /* in this file */
    uint64_t found_start;
} parser;

#define damaged(p, format, ...)                                                                    \
    ps_fail((p)->err, PS_BAD_INPUT, "%s: " format "; " PS_GGUF_DAMAGED, (p)->name, __VA_ARGS__)

ps_status ps_gguf_truncated(parser *p, const char *part, uint64_t needed, uint64_t present);
ps_status ps_gguf_expect(parser *p, uint64_t bytes);
ps_status ps_gguf_read_bytes(parser *p, void *out, size_t bytes);
ps_status ps_gguf_read_name(parser *p, const char **out);
ps_status ps_gguf_read_tensors(parser *p, uint64_t n_tensors);
