#include "base/memstream.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char **text;
    size_t *length, capacity;
    bool has_lost;
} memstream;

static ssize_t append(void *cookie, const char *bytes, size_t n_bytes)
{
    memstream *m = cookie;
    const size_t length = *m->length + n_bytes;
    if (length >= m->capacity) {
        char *grown = realloc(*m->text, 2 * length);
        if (!grown) {
            m->has_lost = true;
            return 0;
        }
        *m->text = grown;
        m->capacity = 2 * length;
    }
    memcpy(*m->text + *m->length, bytes, n_bytes);
    (*m->text)[length] = '\0';
    *m->length = length;
    return (ssize_t)n_bytes;
}

static int finish(void *cookie)
{
    const bool has_lost = ((memstream *)cookie)->has_lost;
    free(cookie);
    return has_lost ? EOF : 0;
}

FILE *ps_memstream_open(char **text, size_t *length)
{
    *length = 0;
    *text = calloc(1, 1);
    memstream *m = *text ? malloc(sizeof *m) : NULL;
    FILE *stream = NULL;
    if (m) {
        *m = (memstream){text, length, 1, false};
        stream = fopencookie(m, "w", (cookie_io_functions_t){.write = append, .close = finish});
    }
    if (!stream) {
        free(m);
        free(*text);
        *text = NULL;
    }
    return stream;
}
