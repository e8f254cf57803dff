/* A checkpoint's folder: safetensors headers, the config and the tokenizer's files. In the input
 * they follow one another, each after a line of "==" and its name. */
#include "tests/fuzz/fuzz.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/infile.h"
#include "tests/fuzz/outline.h"
#include "tools/import/vocab.h"

enum { N_TOKENS = 448, DATA_BYTES = 1 << 30 };

static const char folder[] = "checkpoint";
static const char *const names[] = {
    "config.json",       "model.safetensors",      "model.safetensors.index.json",
    "a.safetensors",     "b.safetensors",          "tokenizer.json",
    "tokenizer.model",   "tokenizer_config.json",  "special_tokens_map.json",
    "added_tokens.json", "generation_config.json", "chat_template.jinja",
};

/* A header that is bare JSON gets its length, which would not survive a mutation. */
static void write_file(const char *name, const char *bytes, uint64_t length)
{
    const bool has_weights = ps_infile_ends_with(name, ".safetensors");
    FILE *file = fopen(ps_infile_join(folder, name).text, "w");
    check(file);
    if (has_weights && length && bytes[0] == '{')
        fwrite(&length, sizeof length, 1, file);
    fwrite(bytes, 1, length, file);
    check(!has_weights || ftruncate(fileno(file), DATA_BYTES) == 0);
    check(fclose(file) == 0);
}

static void unpack(const char *input, size_t size)
{
    mkdir(folder, 0700);
    for (size_t i = 0; i < PS_COUNT(names); i++) {
        unlink(ps_infile_join(folder, names[i]).text);
        char title[64];
        const size_t n = (size_t)snprintf(title, sizeof title, "\n==%s\n", names[i]);
        const char *start = memmem(input, size, title, n);
        if (!start)
            continue;
        start += n;
        const char *next = memmem(start, (size_t)(input + size - start), "\n==", 3);
        write_file(names[i], start, (uint64_t)((next ? next : input + size) - start));
    }
}

static void try_weights(void)
{
    ps_error err;
    ps_safetensors set = {0};
    json_t *config = NULL;
    ps_outline outline = {0};
    const ps_infile_path path = ps_infile_join(folder, "config.json");
    if (succeeds(ps_safetensors_open(&set, folder, &err)) &&
        succeeds(ps_json_load(&config, path.text, NULL, NULL, &err)) &&
        succeeds(ps_outline_from_checkpoint(&outline, config, path.text, &set, &err))) {
        for (const ps_safetensor *t = set.tensors; t < set.tensors + set.n_tensors; t++)
            check(t->offset + t->bytes <= DATA_BYTES && ps_safetensors_find(&set, t->name) == t);
        fuzz_check_outline(&outline);
        if (!outline.why_not[0])
            fuzz_accept();
    }
    ps_outline_free(&outline);
    json_decref(config);
    ps_safetensors_close(&set);
}

static void try_tokenizer(void)
{
    ps_error err;
    ps_import_vocab vocab = {0};
    if (succeeds(ps_import_vocab_load(&vocab, folder, N_TOKENS, NULL, &err))) {
        for (size_t role = 0; role < PS_IMPORT_ROLES; role++)
            check(vocab.roles[role] >= -1 && vocab.roles[role] < N_TOKENS);
        size_t n_ends = 0;
        for (size_t at = 0; at < vocab.merges_bytes; at++)
            n_ends += !vocab.merges[at];
        check(!vocab.pre || n_ends == vocab.n_merges);
        fuzz_accept();
    }
    ps_import_vocab_free(&vocab);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    unpack((const char *)data, size);
    try_weights();
    try_tokenizer();
    return 0;
}
