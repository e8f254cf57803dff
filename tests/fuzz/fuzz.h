/* What the fuzz targets share. Each runs in a folder that seeds.py has filled. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "text/tokenizer/tokenizer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define check(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition);                \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

/* Expects a ps_error named `err` in scope. A failure must leave a message of one line. */
#define succeeds(call) (err.message[0] = '\0', fuzz_succeeded((call), &err))

static inline bool fuzz_succeeded(ps_status status, const ps_error *err)
{
    check(status == PS_OK || (err->message[0] && !strchr(err->message, '\n')));
    return status == PS_OK;
}

/* Marks an input as one that its parser took whole. A target that takes no seed tests little. */
void fuzz_accept(void);
size_t fuzz_count_accepted(void);

bool fuzz_is_utf8(const char *text, size_t length);

/* The files FOLDER/0.gguf, FOLDER/1.gguf and so on, which stay open for good. */
typedef struct {
    struct {
        ps_gguf *gguf;
        ps_tokenizer *tokenizer;
    } items[32];
    size_t count;
} fuzz_vocabularies;

void fuzz_open_vocabularies(fuzz_vocabularies *all, const char *folder);
