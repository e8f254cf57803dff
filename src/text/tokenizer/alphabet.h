/* How vocabularies spell text. SentencePiece writes a space as U+2581. Byte-level BPE writes each
 * byte as one visible character. */
#pragma once

#include <stddef.h>

#define PS_SPACE_MARK "\xE2\x96\x81"
enum { PS_SPACE_MARK_BYTES = sizeof PS_SPACE_MARK - 1 };

/* Each returns the bytes written: at most PS_SPACE_MARK_BYTES for each byte of text. */
size_t ps_spell_spaces(char *out, const char *text, size_t length);
size_t ps_spell_bytes(char *out, const char *text, size_t length);

/* The reverse, which is never longer. What is not in the alphabet stands for itself. */
size_t ps_unspell_spaces(char *out, const char *spelling, size_t length);
size_t ps_unspell_bytes(char *out, const char *spelling, size_t length);
