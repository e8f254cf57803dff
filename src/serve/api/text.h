/* Bytes and tokens as JSON strings, which must be valid UTF-8. Each is NULL when out of memory. */
#pragma once

#include <jansson.h>

#include "text/tokenizer/tokenizer.h"

/* With U+FFFD for what is not UTF-8. */
json_t *ps_json_mended(const char *bytes, size_t length);
/* Likewise, of a terminated string; null for NULL. */
json_t *ps_json_of_string(const char *text);

/* What the tokens print. `offsets`, [count] or NULL, gets the characters before each. */
json_t *ps_json_decoded(const ps_tokenizer *tokenizer, const int32_t *ids, size_t count,
                        size_t *offsets);

/* The same with control tokens spelt out. */
json_t *ps_json_spelt(const ps_tokenizer *tokenizer, const int32_t *ids, size_t count);

/* The most that it prints as, with escapes and U+FFFD. */
size_t ps_json_spelt_bytes(const ps_tokenizer *tokenizer, const int32_t *ids, size_t count);

json_t *ps_json_tokens(const int32_t *ids, size_t count);

/* One token alone, fit to be a key: its text, a control token's spelling, or `bytes:\xf0\x9f`. */
json_t *ps_json_token_name(const ps_tokenizer *tokenizer, int32_t id);

/* The same offsets, in the text that was encoded to give these tokens. */
void ps_text_locate(const ps_tokenizer *tokenizer, const int32_t *ids, size_t count,
                    const json_t *text, size_t *offsets);

/* If so, decoding from it on does not depend on what came before. */
bool ps_token_begins_character(const ps_tokenizer *tokenizer, int32_t id);

/* A request's text. Of a number too large for an integer, its field will complain. */
json_t *ps_json_of_request(const char *text, size_t length, json_error_t *error);
