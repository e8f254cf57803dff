/* Any bytes must come back from a vocabulary that has every byte. The input is a byte that picks
 * one of vocabularies/, which has SentencePiece and each pre-tokenizer, and then the text. */
#include "tests/fuzz/fuzz.h"

#include "text/tokenizer/alphabet.h"
#include "text/tokenizer/nfc.h"

static void check_spelling(const ps_tokenizer *tokenizer, const ps_tokens *tokens, const char *text,
                           size_t length)
{
    size_t at = 0;
    for (size_t i = 0; i < tokens->count; i++) {
        size_t n;
        const char *piece = ps_tokenizer_piece(tokenizer, tokens->ids[i], &n);
        if (!n)
            n = strlen(piece = ps_tokenizer_spelling(tokenizer, tokens->ids[i]));
        check(n && n <= length - at && memcmp(piece, text + at, n) == 0);
        at += n;
    }
    check(at == length && !tokens->n_lost_bytes);
}

static void check_normal_form(const char *text, size_t length)
{
    bool differs;
    const size_t n = ps_nfc_write(NULL, text, length, &differs);
    char *normal = malloc(n + 1);
    check(normal && ps_nfc_write(normal, text, length, &differs) == n);
    check(differs == (n != length || memcmp(normal, text, n) != 0));
    free(normal);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static fuzz_vocabularies all;
    if (!all.count)
        fuzz_open_vocabularies(&all, "vocabularies");
    if (size < 1)
        return 0;
    const size_t picked = data[0] % all.count, length = size - 1;
    const ps_tokenizer *tokenizer = all.items[picked].tokenizer;
    const char *text = (const char *)data + 1;

    /* The first is SentencePiece, whose mark for a space comes back as a space. */
    char *expected = malloc(size);
    check(expected);
    memcpy(expected, text, length);
    const size_t n_expected = picked ? length : ps_unspell_spaces(expected, text, length);
    for (unsigned flags = 0; flags <= PS_PARSE_SPECIAL; flags += PS_PARSE_SPECIAL) {
        ps_error err;
        ps_tokens tokens = {0};
        check(succeeds(ps_tokenizer_encode(tokenizer, text, length, flags, &tokens, &err)));
        check_spelling(tokenizer, &tokens, expected, n_expected);
        ps_tokens_free(&tokens);
    }
    free(expected);
    check_normal_form(text, length);
    fuzz_accept();
    return 0;
}
