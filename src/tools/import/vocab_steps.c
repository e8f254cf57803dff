/* GGUF names a way of preparing text; tokenizer.json spells it out, as the steps of a normalizer
 * and a pre_tokenizer. The steps are written as one line, and the line is looked up. */
#include <string.h>

#include "base/json.h"
#include "base/size.h"
#include "tools/import/vocab.h"

#define SPLIT(regex) " Split(" regex ")(Isolated)"
#define NFC " NFC"
#define RAW_BYTES " ByteLevel(not use_regex)"
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORDS CONTRACTION "|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|"
#define MARKS_AND_SPACES "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define CAMEL(after_word, number)                                                                  \
    LEAD UPPER "*" LOWER "+" after_word "|" LEAD UPPER "+" LOWER "*" after_word "|" number         \
               "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static const struct {
    const char *steps;
    const char *pre; /* NULL for SentencePiece */
    bool add_space_prefix;
    const char *prepend_scheme;
} known[] = {
    {" ByteLevel", .pre = "gpt-2"},
    {" Digits(individual_digits) ByteLevel", .pre = "smollm"},
    {" Punctuation(Contiguous) ByteLevel Digits" SPLIT("[0-9][0-9][0-9]"), .pre = "falcon"},
    {SPLIT(WORDS "\\p{N}{1,3}" MARKS_AND_SPACES) RAW_BYTES, .pre = "llama-bpe"},
    {NFC SPLIT(WORDS "\\p{N}" MARKS_AND_SPACES) RAW_BYTES, .pre = "qwen2"},
    {SPLIT(CAMEL("", "\\p{N}")) RAW_BYTES, .pre = "tekken"},
    /* The pattern matches all of any text, so to keep only its matches is to cut at them. */
    {NFC " Split(" CAMEL(CONTRACTION "?", "\\p{N}{1,3}") ")(Removed)(invert)" RAW_BYTES,
     .pre = "minimax-m2"},
    {" Prepend(▁) Replace( )(▁)", .add_space_prefix = true},
    {" Replace( )(▁)", .add_space_prefix = false},
    {" Replace( )(▁) Split( )(MergedWithPrevious)",
     .add_space_prefix = false}, /* no space is left */
    {" Metaspace(▁)(always)(not split)", .add_space_prefix = true, .prepend_scheme = "always"},
    {" Metaspace(▁)(first)(not split)", .add_space_prefix = true, .prepend_scheme = "first"},
    {" Metaspace(▁)(never)(not split)", .add_space_prefix = false},
};

/* The members that change what a step does. A flag is written only where it is unusual. */
static const char *const texts[] = {"behavior", "content", "prepend", "replacement",
                                    "prepend_scheme"};
static const struct {
    const char *key;
    bool usual;
} flags[] = {
    {"add_prefix_space", false}, {"individual_digits", false}, {"invert", false}, {"split", true},
    {"use_regex", true},
};

static void write_step(FILE *line, const json_t *step)
{
    fprintf(line, " %s", ps_json_text(step, "type", "?"));
    const json_t *pattern = json_object_get(step, "pattern");
    if (pattern)
        fprintf(line, "(%s)", ps_json_text(pattern, "Regex", ps_json_text(pattern, "String", "")));
    for (size_t i = 0; i < PS_COUNT(texts); i++)
        if (json_is_string(json_object_get(step, texts[i])))
            fprintf(line, "(%s)", ps_json_text(step, texts[i], ""));
    for (size_t i = 0; i < PS_COUNT(flags); i++) {
        const json_t *flag = json_object_get(step, flags[i].key);
        if (json_is_boolean(flag) && json_is_true(flag) != flags[i].usual)
            fprintf(line, "(%s%s)", flags[i].usual ? "not " : "", flags[i].key);
    }
}

static void write_stage(FILE *line, const json_t *stage, const char *list_key)
{
    const json_t *list = json_object_get(stage, list_key);
    if (stage && !list)
        write_step(line, stage);
    for (size_t i = 0; i < json_array_size(list); i++)
        write_step(line, json_array_get(list, i));
}

ps_status ps_import_vocab_recognise(ps_import_vocab *vocab, const json_t *tokenizer,
                                    const char *path, ps_error *err)
{
    char steps[512] = {0}; /* longer than any known line, so a cut one matches none */
    FILE *line = fmemopen(steps, sizeof steps - 1, "w");
    if (!line)
        return ps_fail_memory(err, path);
    write_stage(line, ps_json_get(tokenizer, "normalizer"), "normalizers");
    write_stage(line, ps_json_get(tokenizer, "pre_tokenizer"), "pretokenizers");
    fclose(line);

    for (size_t i = 0; i < PS_COUNT(known); i++)
        if (strcmp(steps, known[i].steps) == 0) {
            vocab->pre = known[i].pre;
            vocab->add_space_prefix = known[i].add_space_prefix;
            vocab->prepend_scheme = known[i].prepend_scheme;
            vocab->normalises = strncmp(steps, NFC, strlen(NFC)) == 0;
            return PS_OK;
        }
    return ps_fail(err, PS_UNSUPPORTED,
                   "%s has a normalizer and pre_tokenizer that penstock does not know, and a guess "
                   "would give wrong tokens; use a GGUF of this model. Its steps:%s",
                   path, *steps ? steps : " none");
}
