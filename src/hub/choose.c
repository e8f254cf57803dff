#include "hub/choose.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/size.h"

/* When no quant is named: four bits, then more, then fewer, then unquantised. */
static const char *const preferred_quants[] = {
    PS_HUB_DEFAULT_QUANT,
    "Q4_K_XL",
    "Q4_K_S",
    "Q4_K",
    "Q4_0",
    "Q4_1",
    "Q5_K_M",
    "Q5_K_S",
    "Q5_0",
    "Q6_K",
    "Q8_0",
    "Q3_K_L",
    "Q3_K_M",
    "Q3_K_S",
    "Q2_K",
    "F16",
    "BF16",
    "F32",
};

/* The length of the word at `text` if it fits the pattern, in which '#' is a digit; else 0. */
static size_t match_word(const char *text, const char *pattern)
{
    size_t i = 0;
    for (; pattern[i]; i++) {
        const unsigned char c = (unsigned char)text[i];
        if (pattern[i] == '#' ? !isdigit(c) : toupper(c) != pattern[i])
            return 0;
    }
    return isalnum((unsigned char)text[i]) ? 0 : i;
}

/* The length of variants such as "_K_XL". Longer words, as in "_imat", are not part of a quant. */
static size_t variant_length(const char *text)
{
    size_t length = 0;
    while (text[length] == '_') {
        size_t n = 0;
        while (isalnum((unsigned char)text[length + 1 + n]))
            n++;
        if (n == 0 || n > 3)
            break;
        length += 1 + n;
    }
    return length;
}

ps_hub_quant ps_choose_quant_of(const char *path)
{
    /* The last in the path counts, but a float type beside a quant only names its source. */
    static const struct {
        const char *pattern;
        bool is_float;
    } kinds[] = {
        {"Q#", false},  {"IQ#", false}, {"TQ#", false}, {"MXFP4", false}, {"F16", true},
        {"FP16", true}, {"BF16", true}, {"F32", true},  {"FP32", true},
    };
    ps_hub_quant quant = {""};
    bool has_quantised = false;
    for (const char *word = path; *word; word++) {
        if (word > path && isalnum((unsigned char)word[-1]))
            continue;
        for (size_t i = 0; i < PS_COUNT(kinds); i++) {
            size_t length = match_word(word, kinds[i].pattern);
            if (length == 0 || (kinds[i].is_float && has_quantised))
                continue;
            has_quantised = !kinds[i].is_float;
            length += has_quantised ? variant_length(word + length) : 0;
            const bool is_dynamic = word - path >= 3 && match_word(word - 3, "UD") &&
                                    (word - path == 3 || !isalnum((unsigned char)word[-4]));
            snprintf(quant.text, sizeof quant.text, "%s%.*s", is_dynamic ? "UD-" : "", (int)length,
                     word);
        }
    }
    for (char *c = quant.text; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    if (strncmp(quant.text, "FP", 2) == 0)
        memmove(quant.text + 1, quant.text + 2, sizeof "16");
    return quant;
}

static bool is_gguf_model(const char *path)
{
    if (!ps_hub_ends_with(path, ".gguf") || strcasestr(path, "mmproj"))
        return false;
    if (!strcasestr(basename(path), "imatrix"))
        return true;
    /* Either an importance matrix, or a model of few bits that says it was made with one. */
    const ps_hub_quant quant = ps_choose_quant_of(path);
    return strchr(quant.text, 'Q') && !strstr(quant.text, "Q8");
}

/* STEM-00002-of-00003.gguf, or STEM.gguf with a count of 0. */
typedef struct {
    size_t stem_length;
    unsigned long count;
} shard_name;

static shard_name parse_shard(const char *path)
{
    static const char pattern[] = "-#####-OF-#####";
    const size_t end = strlen(path) - strlen(".gguf"), n = strlen(pattern);
    if (end < n || !match_word(path + end - n, pattern))
        return (shard_name){end, 0};
    return (shard_name){end - n, strtoul(path + end - 5, NULL, 10)};
}

static bool is_same_model(const char *a, const char *b)
{
    const size_t length = parse_shard(a).stem_length;
    return length == parse_shard(b).stem_length && memcmp(a, b, length) == 0;
}

ps_status ps_choose_add(ps_choice *choice, const ps_listing *listing, const char *repo,
                        const char *path, ps_error *err)
{
    const ps_hub_file *file = ps_listing_find(listing, path);
    if (!file)
        return ps_fail(err, PS_BAD_INPUT, "%s is incomplete: it lacks %.300s", repo, path);
    choice->files[choice->n_files++] = file;
    return PS_OK;
}

static ps_status add_shards(ps_choice *choice, const ps_listing *listing, const char *repo,
                            const char *any_shard, ps_error *err)
{
    const shard_name shard = parse_shard(any_shard);
    if (shard.count == 0)
        return ps_choose_add(choice, listing, repo, any_shard, err);
    for (unsigned long number = 1; number <= shard.count; number++) {
        char path[PS_HUB_MAX_PATH + 1];
        snprintf(path, sizeof path, "%.*s-%05lu%s", (int)shard.stem_length, any_shard, number,
                 any_shard + shard.stem_length + strlen("-00001"));
        PS_TRY(ps_choose_add(choice, listing, repo, path, err));
    }
    return PS_OK;
}

enum { UNWANTED = INT_MAX, LAST_RESORT = 2 * PS_COUNT(preferred_quants) };

/* Lower is better. An Unsloth dynamic quant stands in for the plain one of its name. */
static int rank(const char *path, const char *wanted)
{
    if (!is_gguf_model(path))
        return UNWANTED;
    const ps_hub_quant quant = ps_choose_quant_of(path);
    const char *const *quants = *wanted ? &wanted : preferred_quants;
    for (int i = 0; i < (*wanted ? 1 : (int)PS_COUNT(preferred_quants)); i++) {
        if (strcasecmp(quant.text, quants[i]) == 0)
            return 2 * i;
        if (strncmp(quant.text, "UD-", 3) == 0 && strcasecmp(quant.text + 3, quants[i]) == 0)
            return 2 * i + 1;
    }
    return *wanted ? UNWANTED : LAST_RESORT;
}

/* Ends the message with what there is: each model's quant, or its file if it names none. */
static ps_status offer_quants(const ps_listing *listing, const char *repo, ps_error *err)
{
    char list[700] = "";
    for (size_t i = 0; i < listing->n_files; i++) {
        const char *path = listing->files[i].path;
        const ps_hub_quant quant = ps_choose_quant_of(path);
        char item[sizeof list];
        snprintf(item, sizeof item, " %s,", quant.text[0] ? quant.text : path);
        if (is_gguf_model(path) && !strstr(list, item))
            strncat(list, item, sizeof list - strlen(list) - 1);
    }
    if (!list[0])
        return ps_fail(err, PS_BAD_INPUT,
                       "%s, and no GGUF model at all; name a GGUF repository, or %s alone for "
                       "its safetensors",
                       err->message, repo);
    return ps_fail(err, PS_BAD_INPUT, "%s; it has%s so write %s:QUANT or add -hff FILE",
                   err->message, list, repo);
}

bool ps_choose_wants_gguf(const ps_listing *listing, const ps_hub_name *name)
{
    if (name->file[0])
        return ps_hub_ends_with(name->file, ".gguf") || !ps_listing_find(listing, name->file) ||
               !ps_listing_find(listing, PS_HUB_CONFIG);
    for (size_t i = 0; i < listing->n_files; i++)
        if (is_gguf_model(listing->files[i].path))
            return true;
    return name->quant[0] != '\0';
}

static ps_status choose_file(ps_choice *choice, const ps_listing *listing, const ps_hub_name *name,
                             ps_error *err)
{
    if (ps_hub_ends_with(name->file, ".gguf") && ps_listing_find(listing, name->file))
        return add_shards(choice, listing, name->repo, name->file, err);
    ps_error_set(err, "%s has no GGUF file %.200s", name->repo, name->file);
    return offer_quants(listing, name->repo, err);
}

ps_status ps_choose_gguf(ps_choice *choice, const ps_listing *listing, const ps_hub_name *name,
                         ps_error *err)
{
    *choice = (ps_choice){.files = choice->files};
    if (name->file[0])
        return choose_file(choice, listing, name, err);

    const char *best = NULL, *rival = NULL;
    int best_rank = UNWANTED;
    for (size_t i = 0; i < listing->n_files; i++) {
        const char *path = listing->files[i].path;
        const int path_rank = rank(path, name->quant);
        if (path_rank < best_rank) {
            best = path;
            best_rank = path_rank;
            rival = NULL;
        } else if (best && path_rank == best_rank) {
            if (!is_same_model(path, best))
                rival = path;
            else if (parse_shard(path).count == 0) /* published both whole and split */
                best = path;
        }
    }
    if (best_rank == UNWANTED || (rival && best_rank == LAST_RESORT)) {
        ps_error_set(err, "%s has no %s", name->repo,
                     name->quant[0] ? name->quant : PS_HUB_DEFAULT_QUANT);
        return offer_quants(listing, name->repo, err);
    }
    if (rival)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s has several models in %s, such as %.300s and %.300s; choose one with "
                       "-hff FILE",
                       name->repo, ps_choose_quant_of(best).text, best, rival);
    choice->is_substitute = !name->quant[0] && best_rank > 0;
    return add_shards(choice, listing, name->repo, best, err);
}

void ps_choose_models(ps_choice *choice, const ps_listing *listing)
{
    *choice = (ps_choice){.files = choice->files};
    for (size_t i = 0; i < listing->n_files; i++) {
        const ps_hub_file *file = &listing->files[i];
        if (!is_gguf_model(file->path))
            continue;
        const shard_name shard = parse_shard(file->path);
        char whole[PS_HUB_MAX_PATH + 1];
        snprintf(whole, sizeof whole, "%.*s.gguf", (int)shard.stem_length, file->path);
        if (shard.count == 0 || (match_word(file->path + shard.stem_length, "-00001") &&
                                 !ps_listing_find(listing, whole)))
            choice->files[choice->n_files++] = file;
    }
}
