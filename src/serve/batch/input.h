/* The file of requests, which is read several times. */
#pragma once

#include <sys/stat.h>

#include "base/held.h"
#include "serve/api/request.h"
#include "serve/batch/lines.h"

enum { PS_MAX_LINE_BYTES = 16 << 20, PS_MAX_CUSTOM_ID_BYTES = 1024 };

/* Starts zeroed. */
typedef struct {
    ps_lines lines;
    struct stat info; /* when it was opened */
    ps_held *held;    /* NULL for a copy */
} ps_input;

/* "-" is standard input. What cannot be read twice is first copied to a nameless file in TMPDIR. */
ps_status ps_input_open(ps_input *input, const char *path, const ps_monitor *monitor,
                        ps_error *err);
void ps_input_close(ps_input *input);

/* Whether its path now leads to anything but what was opened. */
bool ps_input_has_changed(const ps_input *input);

/* One line, as far as it can be made out. */
typedef struct {
    json_t *root;         /* the caller releases it, also after a failure */
    json_t *custom_id;    /* in the root; NULL unless it is usable */
    uint64_t id, content; /* as in ps_entry */
} ps_envelope;

/* Of the line just read. These two fail as ps_request_parse does. */
ps_status ps_envelope_open(ps_envelope *envelope, const ps_lines *lines, ps_refusal *why);
ps_status ps_envelope_request(ps_request **out, const ps_envelope *envelope,
                              const ps_api_model *model, ps_refusal *why);

/* Never 0. */
uint64_t ps_custom_id_digest(const json_t *custom_id);
