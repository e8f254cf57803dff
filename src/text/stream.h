/* Turns the bytes of generated tokens into text that can be shown at once.
 *
 * The pieces are valid UTF-8, and join to the same text however the bytes were cut. Each invalid
 * byte or unfinished character becomes one U+FFFD. The text ends before the first stop string to
 * be completed (the longest, if several end together); no part of that string is given out. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

typedef struct ps_stream ps_stream;

typedef struct {
    const char *text; /* not terminated, and may hold NULs; lasts until the stream's next call */
    size_t length;
    bool stopped; /* a stop string has been met: later pieces are empty */
} ps_stream_piece;

/* Copies the stop strings. PS_USAGE if one is empty or is not UTF-8. */
ps_status ps_stream_create(ps_stream **out, const char *const *stops, size_t n_stops,
                           ps_error *err);
void ps_stream_destroy(ps_stream *stream);

/* Holds back an unfinished character, and text that may be the start of a stop string. */
ps_status ps_stream_push(ps_stream *stream, ps_stream_piece *piece, const char *bytes,
                         size_t n_bytes, ps_error *err);

/* Ends the text, and gives what was held back. */
ps_status ps_stream_flush(ps_stream *stream, ps_stream_piece *piece, ps_error *err);
