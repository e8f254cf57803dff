/* Splits a template into tokens, as Jinja2 does with trim_blocks and lstrip_blocks. */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "text/jinja/syntax.h"

enum { MAX_DIGITS = 100 };

typedef struct {
    context *c;
    value source;       /* a NUL follows it, so that looking ahead needs no bound */
    size_t at, counted; /* c->line is the line at `counted` */
    token **tail;
} lexer;

static const char *rest_of(const lexer *l)
{
    return l->source.bytes + l->at;
}

static bool take(lexer *l, const char *text)
{
    const bool is_there = strncmp(rest_of(l), text, strlen(text)) == 0;
    l->at += is_there ? strlen(text) : 0;
    return is_there;
}

static void count_lines(lexer *l)
{
    for (; l->counted < l->at; l->counted++)
        l->c->line += l->source.bytes[l->counted] == '\n';
}

static token *emit(lexer *l, token_kind kind, value content)
{
    token *t = ps_jinja_alloc(l->c, sizeof *t);
    *t = (token){kind, l->c->line, content, t};
    *l->tail = t;
    l->tail = &t->next;
    return t;
}

static void skip_spaces(lexer *l)
{
    for (size_t next = l->at;
         next < l->source.size && ps_py_is_space(ps_py_next(l->source, &next));)
        l->at = next;
}

/* Takes a tag's end, with its sign, and the whitespace that goes with it. */
static bool take_end(lexer *l, const char *end)
{
    const bool is_block = end[0] != '}';
    const size_t begin = l->at;
    const bool strips = take(l, "-"), keeps = !strips && is_block && take(l, "+");
    if (!take(l, end)) {
        l->at = begin;
        return false;
    }
    if (strips)
        skip_spaces(l);
    else if (is_block && !keeps)
        take(l, "\n");
    return true;
}

/* Emits the text from `begin` to the tag at `tag`, less the whitespace that the tag takes. */
static void emit_text(lexer *l, size_t begin, size_t tag)
{
    const char *bytes = l->source.bytes;
    value text = ps_py_bytes(bytes + begin, tag - begin);
    if (tag < l->source.size && bytes[tag + 2] == '-') {
        text = ps_py_strip(l->c, text, PY(NONE), PY_RIGHT);
    } else if (tag < l->source.size && bytes[tag + 1] != '{' && bytes[tag + 2] != '+') {
        size_t line = tag;
        while (line > begin && bytes[line - 1] != '\n')
            line--;
        const value margin = ps_py_bytes(bytes + line, tag - line);
        if ((!line || bytes[line - 1] == '\n') &&
            !ps_py_strip(l->c, margin, PY(NONE), PY_LEFT).size)
            text = ps_py_bytes(text.bytes, line - begin);
    }
    if (text.size)
        emit(l, TOKEN_TEXT, text);
}

/* The value of up to `most` digits, of which there must be `least`. */
static uint32_t take_code(lexer *l, int base, size_t least, size_t most)
{
    const size_t n_there = strspn(rest_of(l), base == 8 ? "01234567" : "0123456789abcdefABCDEF");
    if (n_there < least)
        ps_jinja_fail(l->c, "an escape in a string has too few digits");
    char digits[sizeof "0010FFFF"] = {0};
    memcpy(digits, rest_of(l), PS_MIN(n_there, most));
    l->at += strlen(digits);
    return (uint32_t)strtoul(digits, NULL, base);
}

/* After a backslash. */
static void take_escape(lexer *l, value *string)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v",
                      sized[] = "xuU";
    const char letter = *rest_of(l);
    uint32_t code = '\\'; /* an unknown escape stays as it is */
    char text[16];
    if (take(l, "\n"))
        return;
    if (letter == 'N')
        ps_jinja_lack(l->c, "the escape \\N");
    if (letter &
        0x80) { /* Jinja2 spells the character as an escape, whose backslash this escapes */
        code = ps_py_next(l->source, &l->at);
        sprintf(text, code < 0x100 ? "\\x%02x" : code < 0x10000 ? "\\u%04x" : "\\U%08x", code);
        ps_py_write(l->c, string, text);
        return;
    }
    if (letter && strchr(letters, letter)) {
        code = (uint8_t)meanings[strchr(letters, letter) - letters];
        l->at++;
    } else if (letter && strchr(sized, letter)) {
        const size_t n_digits = (size_t)2 << (strchr(sized, letter) - sized);
        l->at++;
        code = take_code(l, 16, n_digits, n_digits);
    } else if (letter >= '0' && letter <= '7') {
        code = take_code(l, 8, 1, 3);
    }
    if (code > 0x10FFFF || !utf8proc_codepoint_valid((int32_t)code))
        ps_jinja_lack(l->c, "the escape of U+%04X, which is no character,", code);
    ps_py_write_marked(l->c, string, text, utf8proc_encode_char((int32_t)code, (uint8_t *)text),
                       false);
}

static value take_string(lexer *l)
{
    const char quote = l->source.bytes[l->at++];
    value string = PY_EMPTY;
    for (;;) {
        const char *begin = rest_of(l);
        while (l->at < l->source.size && *rest_of(l) != quote && *rest_of(l) != '\\')
            l->at++;
        if (l->at == l->source.size)
            ps_jinja_fail(l->c, "a string is not closed");
        ps_py_write_marked(l->c, &string, begin, rest_of(l) - begin, false);
        if (l->source.bytes[l->at++] == quote)
            return string;
        take_escape(l, &string);
    }
}

/* Digits, with single underscores between them. */
static void skip_digits(lexer *l, const char *digits)
{
    for (;;) {
        const size_t gap = *rest_of(l) == '_';
        if (!rest_of(l)[gap] || !strchr(digits, rest_of(l)[gap]))
            return;
        l->at += gap + 1;
    }
}

static value take_number(lexer *l)
{
    static const struct {
        const char *prefix, *digits;
        int base;
    } radixes[] = {{"0x", "0123456789abcdefABCDEF", 16},
                   {"0o", "01234567", 8},
                   {"0b", "01", 2},
                   {"", "0123456789", 10}};
    const bool is_index = l->source.bytes[l->at - 1] == '.'; /* as in pairs.0.1 */
    size_t radix = 0;
    while (!take(l, radixes[radix].prefix))
        radix++;
    const char *begin = rest_of(l), *digits = radixes[radix].digits;
    skip_digits(l, digits);
    const char *whole_end = rest_of(l);
    if (radixes[radix].base == 10 && !is_index) {
        if (*whole_end == '.' && isdigit((uint8_t)whole_end[1]) && take(l, "."))
            skip_digits(l, digits);
        const char *e = rest_of(l);
        const size_t n = *e != 'e' && *e != 'E' ? 0 : e[1] == '+' || e[1] == '-' ? 2 : 1;
        if (n && isdigit((uint8_t)e[n])) {
            l->at += n;
            skip_digits(l, digits);
        }
    }

    char text[MAX_DIGITS + 1] = {0};
    if (rest_of(l) - begin > MAX_DIGITS)
        ps_jinja_lack(l->c, "a number of more than %d digits", MAX_DIGITS);
    for (size_t n = 0; begin < rest_of(l); begin++)
        if (*begin != '_')
            text[n++] = *begin;
    if (rest_of(l) != whole_end)
        return PY(FLOAT, .real = strtod(text, NULL));
    errno = 0;
    const int64_t integer = strtoll(text, NULL, radixes[radix].base);
    if (errno)
        ps_jinja_lack(l->c, "an integer of more than 64 bits");
    if (!text[0] || (radixes[radix].base == 10 && text[0] == '0' && integer))
        ps_jinja_fail(l->c, "a number is malformed");
    return PY(INT, .integer = integer);
}

static value take_symbol(lexer *l)
{
    const char *begin = rest_of(l);
    if (ps_py_has_word("// ** == != <= >=", ps_py_bytes(begin, 2))) {
        l->at += 2;
        return ps_py_bytes(begin, 2);
    }
    const int32_t character = ps_py_next(l->source, &l->at);
    if (character >= 0x80)
        ps_jinja_lack(l->c, "U+%04X outside a string", character);
    if (!character || !strchr("+-*/%~[](){}<>=.:|,", character))
        ps_jinja_fail(l->c, "unexpected character U+%04X", character);
    return ps_py_bytes(begin, 1);
}

static void lex_tag(lexer *l, const char *start, const char *end)
{
    emit(l, TOKEN_SYMBOL, ps_py_text(start));
    /* Within brackets }} closes two dicts. The parser checks that brackets pair. */
    for (int n_open = 0;;) {
        skip_spaces(l);
        count_lines(l);
        if (n_open <= 0 && take_end(l, end))
            break;
        if (l->at == l->source.size)
            return;
        const char *begin = rest_of(l);
        if (*begin == '"' || *begin == '\'') {
            value string = take_string(l);
            string.store = NULL; /* so that no render grows it in place */
            emit(l, TOKEN_LITERAL, string);
        } else if (isdigit((uint8_t)*begin)) {
            emit(l, TOKEN_LITERAL, take_number(l));
        } else if (isalpha((uint8_t)*begin) || *begin == '_') {
            while (isalnum((uint8_t)*rest_of(l)) || *rest_of(l) == '_')
                l->at++;
            emit(l, TOKEN_NAME, ps_py_bytes(begin, rest_of(l) - begin));
        } else {
            emit(l, TOKEN_SYMBOL, take_symbol(l));
            n_open += (strchr("([{", *begin) != NULL) - (strchr(")]}", *begin) != NULL);
        }
    }
    emit(l, TOKEN_SYMBOL, ps_py_text(end));
}

/* Moves past the next '{' that one of `seconds` follows, and past that and any sign. Gives the
 * place of the '{', or the source's size. */
static size_t find_tag(lexer *l, const char *seconds)
{
    for (; l->at < l->source.size; l->at++) {
        const char *here = rest_of(l);
        if (here[0] == '{' && here[1] && strchr(seconds, here[1])) {
            l->at += 2 + (here[2] == '-' || here[2] == '+');
            return here - l->source.bytes;
        }
    }
    return l->at;
}

/* Takes the rest of a tag, if that is one word. */
static bool take_tag_of(lexer *l, const char *word)
{
    const size_t begin = l->at;
    skip_spaces(l);
    if (take(l, word)) {
        skip_spaces(l);
        /* trim_blocks spares the newline after {% raw %}, so that tag takes no + */
        if (strcmp(word, "raw") == 0 && *rest_of(l) != '-' ? take(l, "%}") : take_end(l, "%}"))
            return true;
    }
    l->at = begin;
    return false;
}

static void lex_raw(lexer *l)
{
    const size_t begin = l->at;
    size_t tag;
    do
        if ((tag = find_tag(l, "%")) == l->source.size)
            ps_jinja_fail(l->c, "'raw' is not closed");
    while (!take_tag_of(l, "endraw"));
    emit_text(l, begin, tag);
}

/* Every line ending becomes \n, and the last one goes. */
static value normalised(context *c, const char *source, size_t length)
{
    char *bytes = ps_jinja_alloc(c, length + 2);
    size_t size = 0;
    for (size_t i = 0; i < length; i++) {
        bytes[size++] = (char)(source[i] == '\r' ? '\n' : source[i]);
        i += source[i] == '\r' && i + 1 < length && source[i + 1] == '\n';
    }
    size -= size && bytes[size - 1] == '\n';
    bytes[size] = bytes[size + 1] = '\0';
    return ps_py_checked(c, bytes, size);
}

const token *ps_jinja_lex(context *c, const char *source, size_t length)
{
    token *first = NULL;
    lexer l = {.c = c, .source = normalised(c, source, length), .tail = &first};
    c->line = 1;
    while (l.at < l.source.size) {
        const size_t begin = l.at;
        count_lines(&l);
        const size_t tag = find_tag(&l, "{%#");
        emit_text(&l, begin, tag);
        count_lines(&l);
        const char second = l.source.bytes[tag + 1];
        if (second == '#') {
            while (!take_end(&l, "#}"))
                if (l.at++ == l.source.size)
                    ps_jinja_fail(c, "a comment is not closed");
        } else if (second == '%' && take_tag_of(&l, "raw")) {
            lex_raw(&l);
        } else if (second) {
            lex_tag(&l, second == '%' ? "{%" : "{{", second == '%' ? "%}" : "}}");
        }
    }
    emit(&l, TOKEN_END, PY_EMPTY);
    return first;
}
