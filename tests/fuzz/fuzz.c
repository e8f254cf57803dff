#include "tests/fuzz/fuzz.h"
#include "base/utf8.h"

#include <unistd.h>

static size_t n_accepted;

void fuzz_accept(void)
{
    n_accepted++;
}

size_t fuzz_count_accepted(void)
{
    return n_accepted;
}

bool fuzz_is_utf8(const char *text, size_t length)
{
    for (size_t at = 0, n; at < length; at += n)
        if (!(n = ps_utf8_read(text + at, length - at, &(int32_t){0})))
            return false;
    return true;
}

void fuzz_open_vocabularies(fuzz_vocabularies *all, const char *folder)
{
    for (size_t i = 0;; all->count = ++i) {
        char path[64];
        snprintf(path, sizeof path, "%s/%zu.gguf", folder, i);
        if (i > 0 && access(path, F_OK) != 0)
            return;
        ps_error err;
        check(i < PS_COUNT(all->items) && succeeds(ps_gguf_open(&all->items[i].gguf, path, &err)));
        check(succeeds(
            ps_tokenizer_create(&all->items[i].tokenizer, all->items[i].gguf, NULL, &err)));
    }
}
