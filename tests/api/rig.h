/* A model with no weights, for requests to be parsed against. */
#pragma once

#include "tests/support/unit.h"

#include "serve/api/response.h"

/* SentencePiece: <unk>, <s>, </s>, the 256 bytes, and these. */
enum { BOS = 1, EOS = 2, BYTES = 3, SPACE = 259, A, B, AB, SPACE_A, MIMIC, N_VOCAB };
enum { CONTEXT = 100 };

extern ps_api_model model;

/* A cmocka group's setup and teardown. */
int rig_open(void **state);
int rig_close(void **state);

/* JSON, but with ' for ". */
json_t *rig_json(const char *text);
void assert_json(const json_t *found, const char *expected);

/* A whole response as a client gets it: printed, and parsed again. */
json_t *rig_printed(ps_response *response, uint64_t id, int64_t created);
