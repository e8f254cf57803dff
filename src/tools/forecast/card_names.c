/* Finds a card by what people and drivers call it. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "tools/forecast/cards.h"

enum { MAX_KEY = 96 };

/* What is left of a name once spelling is taken out of it. */
typedef struct {
    char text[MAX_KEY];
    bool is_laptop;
    uint64_t vram_bytes; /* 0 if it names none */
} card_key;

static const char *const laptop_words[] = {"laptop", "mobile", "notebook", "maxq"};

/* In this order. No word is shorter than what it becomes. */
static const struct {
    const char *word, *meaning;
} spellings[] = {
    {"nvidia", ""},      {"geforce", ""},
    {"tesla", ""},       {"quadro", ""},
    {"rtx", ""},         {"gtx", ""},
    {"gpu", ""},         {"generation", ""},
    {"edition", ""},     {"founders", ""},
    {"lovelace", ""},    {"blackwell", ""},
    {"workstation", ""}, {"with", ""},
    {"design", ""},      {"lhr", ""},
    {"pcie", ""},        {"hbm2e", ""},
    {"hbm2", ""},        {"hbm3e", ""},
    {"hbm3", "sxm"},     {"sxm2", "sxm"},
    {"sxm3", "sxm"},     {"sxm4", "sxm"},
    {"sxm5", "sxm"},     {"sxmsxm", "sxm"},
    {"super", "s"},      {"h200sxm", "h200"},
    {"b200sxm", "b200"}, {"6000pro", "pro6000"},
    {"pascal", ""},      {"a6000ada", "6000ada"},
};

/* Board makers and their ranges. */
static const char *const brand_words[] = {"asus",   "evga",  "gainward", "gigabyte", "msi", "palit",
                                          "pny",    "zotac", "ftw3",     "gaming",   "rog", "strix",
                                          "suprim", "trio",  "tuf",      "ventus",   "fe",  "oc"};

static bool replace(char *text, const char *word, const char *meaning)
{
    char *found = strstr(text, word);
    if (!found)
        return false;
    const char *rest = found + strlen(word);
    memmove(mempcpy(found, meaning, strlen(meaning)), rest, strlen(rest) + 1);
    return true;
}

/* The length of a size such as "16GB" at `at`, or 0. The "10G" of "A10G" is none. */
static size_t size_length(const char *name, const char *at)
{
    const int before = at > name ? (unsigned char)at[-1] : ' ';
    const size_t n_digits = strspn(at, "0123456789");
    if (!n_digits || n_digits > 3 || isdigit(before))
        return 0;
    const char *unit = at + n_digits + strspn(at + n_digits, " ");
    size_t n_letters = 0;
    while (isalpha((unsigned char)unit[n_letters]))
        n_letters++;
    const bool is_unit = n_letters == 1 ? tolower((unsigned char)*unit) == 'g' && !isalpha(before)
                                        : n_letters && (strncasecmp(unit, "gb", n_letters) == 0 ||
                                                        strncasecmp(unit, "gib", n_letters) == 0);
    return is_unit ? (size_t)(unit - at) + n_letters : 0;
}

static card_key key_of(const char *name)
{
    card_key key = {0};
    size_t length = 0;
    for (const char *at = name; *at && length + 1 < MAX_KEY;) {
        const size_t skipped = size_length(name, at);
        if (skipped)
            key.vram_bytes = strtoull(at, NULL, 10) * PS_GIB;
        else if (isalnum((unsigned char)*at))
            key.text[length++] = (char)tolower((unsigned char)*at);
        at += PS_MAX(skipped, 1);
    }
    for (size_t i = 0; i < PS_COUNT(laptop_words); i++)
        key.is_laptop |= replace(key.text, laptop_words[i], "");
    for (size_t i = 0; i < PS_COUNT(spellings); i++)
        replace(key.text, spellings[i].word, spellings[i].meaning);
    for (size_t i = 0; i < PS_COUNT(brand_words); i++)
        replace(key.text, brand_words[i], "");
    return key;
}

/* Three generations of workstation cards share their numbers, and only memory tells them apart. */
static bool is_called(card_key key, const card_key *wanted, bool knows_memory)
{
    if (knows_memory && strcmp(key.text, wanted->text) != 0 && !replace(key.text, "ada", ""))
        replace(key.text, "pro", "");
    return strcmp(key.text, wanted->text) == 0;
}

const ps_card *ps_card_find(const char *name, uint64_t *vram_bytes)
{
    const card_key wanted = key_of(name);
    if (!*vram_bytes)
        *vram_bytes = wanted.vram_bytes;
    const double gib = (double)*vram_bytes / PS_GIB;
    const ps_card *best = NULL;
    for (const ps_card *card = ps_card_table; card < ps_card_table + ps_card_count; card++) {
        const card_key key = key_of(card->name);
        if (key.is_laptop == wanted.is_laptop && is_called(key, &wanted, gib > 0) &&
            (!best || (gib > 0 && fabs(card->vram_gib - gib) < fabs(best->vram_gib - gib))))
            best = card;
    }
    return best;
}

/* Edits count most; among equals, a longer common start is nearer, as 4070 is to 4075. */
static size_t distance(const card_key *a, const card_key *b)
{
    const size_t length = strlen(b->text);
    size_t edits[MAX_KEY] = {0};
    for (size_t j = 0; j <= length; j++)
        edits[j] = j;
    for (size_t i = 0; a->text[i]; i++) {
        size_t diagonal = edits[0]++;
        for (size_t j = 1; j <= length; j++) {
            const size_t changed = diagonal + (a->text[i] != b->text[j - 1]);
            diagonal = edits[j];
            edits[j] = PS_MIN(changed, PS_MIN(edits[j], edits[j - 1]) + 1);
        }
    }
    size_t n_common = 0;
    while (n_common < length && a->text[n_common] == b->text[n_common])
        n_common++;
    return (edits[length] + (a->is_laptop != b->is_laptop) + 1) * MAX_KEY - n_common;
}

void ps_card_nearest(const ps_card *nearest[PS_NEAREST_CARDS], const char *name)
{
    const card_key wanted = key_of(name);
    for (size_t n_found = 0; n_found < PS_NEAREST_CARDS; n_found++) {
        size_t least = SIZE_MAX;
        for (const ps_card *card = ps_card_table; card < ps_card_table + ps_card_count; card++) {
            bool is_new = true;
            for (size_t i = 0; i < n_found; i++)
                is_new &= strcmp(nearest[i]->name, card->name) != 0;
            const card_key key = key_of(card->name);
            const size_t far = distance(&wanted, &key);
            if (is_new && far < least) {
                least = far;
                nearest[n_found] = card;
            }
        }
    }
}
