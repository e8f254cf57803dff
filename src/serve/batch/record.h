/* The lines of an output, in OpenAI's Batch format. Each says whose it is in its `id`:
 *
 *     batch_req_v2_MODEL_IofN_MARK
 *
 * with the format's version, the model's digest, the shard, and a digest that for an answer is the
 * request's content, and for an error is that of the error. Version 1 differs only in the model's
 * digest, which left out the metadata. Its records stay as they are, beside newer ones.
 *
 * Version 1 was answered with other defaults, which its output keeps. The newer records of such an
 * output say so in the model's digest, since those of version 1 may be taken out. */
#pragma once

#include "model/digest.h"
#include "serve/api/response.h"
#include "serve/batch/lines.h"
#include "serve/batch/shard.h"

/* What all the records of one output have in common. */
typedef struct {
    ps_model_digests model;
    ps_shard shard;
    bool has_old_defaults;
} ps_stamp;

typedef struct {
    const ps_stamp *stamp;
    uint64_t content;
    json_t *custom_id;
    ps_response *response;
    bool has_begun;
} ps_answer;

/* A ps_output_printer whose context is a ps_answer. */
bool ps_record_print_answer(void *answer, FILE *out, bool *is_done);

/* NULL when out of memory. `custom_id` may be NULL. */
json_t *ps_record_error(const ps_stamp *stamp, uint32_t line, json_t *custom_id,
                        const ps_refusal *why);
uint64_t ps_record_error_mark(uint32_t line, const json_t *custom_id, const ps_refusal *why);

typedef enum { PS_RECORD_ANSWER, PS_RECORD_ERROR, PS_RECORD_TORN } ps_record_kind;

typedef struct {
    ps_record_kind kind; /* nothing else is known of a torn one */
    bool has_old_defaults;
    uint64_t mark;
    uint64_t id;   /* as in ps_entry */
    uint32_t line; /* of an error: in the input */
    char name[64]; /* the start of its custom_id, for messages */
} ps_record;

/* Of the line just read. PS_BAD_INPUT if it lacks this stamp, with a clause to follow "line N". */
ps_status ps_record_read(ps_record *record, const ps_lines *lines, const ps_stamp *stamp,
                         ps_error *err);
