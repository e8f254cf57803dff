/* Calls as tags, whose values are neither quoted nor escaped:
 *
 *     <function=NAME>     <invoke name="NAME">                       NAME
 *     <parameter=KEY>     <parameter name="KEY">VALUE</parameter>    <arg_key>KEY</arg_key>
 *     VALUE               </invoke>                                  <arg_value>VALUE</arg_value>
 *     </parameter>
 *     </function>
 */
#include "text/chat/reader.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/memstream.h"
#include "base/utf8.h"

/* Outside values there are only names between the tags. More is prose, and is held no longer. */
enum { MAX_GAP_BYTES = 1024 };

/* The body reaches to the format's closing tag, and may have several calls. */
static ps_match scan_calls(ps_reply *r, ps_span text)
{
    const ps_call_tags *tags = &r->format->syntax->tags;
    const struct {
        const char *tag;
        ps_match verdict; /* MAYBE: an argument starts or ends */
        bool in_value;
    } events[] = {
        {tags->key, PS_MATCH_MAYBE, false},    {r->format->close, PS_MATCH_YES, false},
        {r->format->open, PS_MATCH_NO, false}, {tags->value_end, PS_MATCH_MAYBE, true},
        {tags->stray, PS_MATCH_NO, true},
    };
    ps_call_scan *scan = &r->scan;
    for (; scan->length < text.length; scan->length++) {
        if (text.bytes[scan->length] == '<')
            scan->last_tag = scan->length;
        if (!scan->in_value && scan->length - scan->last_tag > MAX_GAP_BYTES &&
            !ps_utf8_is_continuation(text.bytes[scan->length]))
            return PS_MATCH_NO;
        for (size_t i = 0; i < PS_COUNT(events); i++) {
            const ps_match match = ps_span_match(ps_span_from(text, scan->length), events[i].tag);
            if (match == PS_MATCH_NO || events[i].in_value != scan->in_value)
                continue;
            if (match == PS_MATCH_MAYBE)
                return match;
            if (events[i].verdict != PS_MATCH_MAYBE)
                return events[i].verdict;
            scan->in_value = !scan->in_value;
            break;
        }
    }
    return PS_MATCH_MAYBE;
}

/* Moves past the tag, if that is next but for white space. */
static bool take_tag(ps_span *rest, const char *tag)
{
    const ps_span text = *tag ? ps_span_trim(*rest) : *rest;
    if (ps_span_match(text, tag) != PS_MATCH_YES)
        return false;
    *rest = ps_span_from(text, strlen(tag));
    return true;
}

static bool take_name(ps_span *name, ps_span *rest, const char *open, const char *close)
{
    if (!take_tag(rest, open))
        return false;
    const char ends[] = {'<', '>', '\n', *close, '\0'};
    *name = (ps_span){rest->bytes, PS_MIN(strcspn(rest->bytes, ends), rest->length)};
    *rest = ps_span_from(*rest, name->length);
    *name = ps_span_trim(*name);
    return name->length > 0 && take_tag(rest, close);
}

static bool take_text(ps_span *text, ps_span *rest, const ps_call_tags *tags)
{
    const size_t n = strlen(tags->value_end);
    const char *end =
        take_tag(rest, tags->value) ? memmem(rest->bytes, rest->length, tags->value_end, n) : NULL;
    if (!end)
        return false;
    *text = (ps_span){rest->bytes, (size_t)(end - rest->bytes)};
    *rest = ps_span_from(*rest, text->length + n);
    if (tags->has_value_lines) {
        *text = ps_span_from(*text, text->length > 0 && text->bytes[0] == '\n');
        text->length -= text->length > 0 && text->bytes[text->length - 1] == '\n';
    }
    return true;
}

static bool has_type(const json_t *value, const json_t *schema)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "object", [JSON_ARRAY] = "array",   [JSON_REAL] = "number",
        [JSON_TRUE] = "boolean",  [JSON_FALSE] = "boolean", [JSON_NULL] = "null",
    };
    const json_t *types = json_object_get(schema, "type");
    if (!types)
        return !json_is_string(json_array_get(json_object_get(schema, "enum"), 0));
    for (size_t i = 0; i < PS_MAX(json_array_size(types), 1); i++) {
        const char *type =
            ps_span_of(json_is_array(types) ? json_array_get(types, i) : types).bytes;
        if (strcmp(strcmp(type, "integer") == 0 ? "number" : type, names[json_typeof(value)]) == 0)
            return true;
    }
    return false;
}

static bool is_allowed(const json_t *value, const json_t *schema)
{
    const json_t *choices = json_object_get(schema, "anyOf");
    if (!choices)
        choices = json_object_get(schema, "oneOf");
    for (size_t i = 0; i < json_array_size(choices); i++)
        if (has_type(value, json_array_get(choices, i)))
            return true;
    return !choices && has_type(value, schema);
}

static bool write_string(FILE *out, ps_span text)
{
    json_t *string = json_stringn(text.bytes, text.length);
    const int result = json_dumpf(string, out, JSON_ENCODE_ANY);
    json_decref(string);
    return result == 0;
}

/* A value is a string, unless it reads as something else that its schema allows. */
static bool write_value(FILE *out, ps_span text, const json_t *schema)
{
    /* Templates print these as Python does, and models follow. */
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    ps_span bare = ps_span_trim(text);
    for (size_t i = 0; i < PS_COUNT(words); i++)
        if (bare.length == strlen(words[i][0]) && ps_span_match(bare, words[i][0]) == PS_MATCH_YES)
            bare.bytes = words[i][1];
    json_t *value = ps_call_load(bare);
    const bool is_json = value && !json_is_string(value) && is_allowed(value, schema);
    json_decref(value);
    return is_json ? fwrite(bare.bytes, bare.length, 1, out) == 1 : write_string(out, text);
}

static const json_t *find_schema(json_t *schemas, ps_span name)
{
    for (void *at = json_object_iter(schemas); at; at = json_object_iter_next(schemas, at)) {
        const char *key = json_object_iter_key(at);
        if (strlen(key) == name.length && memcmp(key, name.bytes, name.length) == 0)
            return json_object_iter_value(at);
    }
    return NULL;
}

/* Stops before whatever is not a parameter. False if memory ran out. */
static bool write_arguments(FILE *out, ps_span *rest, const ps_call_tags *tags, const json_t *tool)
{
    json_t *schemas = json_object_get(json_object_get(tool, "parameters"), "properties");
    ps_span next = *rest, key, value;
    bool ok = fputs("{", out) >= 0;
    for (const char *comma = "";
         ok && take_name(&key, &next, tags->key, tags->key_end) && take_text(&value, &next, tags);
         comma = ", ") {
        ok = fputs(comma, out) >= 0 && write_string(out, key) && fputs(": ", out) >= 0 &&
             write_value(out, value, find_schema(schemas, key));
        *rest = next;
    }
    return ok && fputs("}", out) >= 0;
}

static bool take_call(ps_reply *r, ps_span *rest)
{
    const ps_call_tags *tags = &r->format->syntax->tags;
    ps_span name;
    if (!take_name(&name, rest, r->format->syntax->start, tags->name_end))
        return false;

    char *arguments;
    size_t length;
    FILE *out = ps_memstream_open(&arguments, &length);
    const bool is_written =
        out && write_arguments(out, rest, tags, ps_call_find_tool(r->tools, name));
    if (!out || fclose(out) != 0 || !is_written)
        r->status = ps_fail_memory(r->err, "a tool call");
    const bool is_call = r->status == PS_OK && take_tag(rest, tags->end) &&
                         ps_reply_add_call(r, name, (ps_span){arguments, length});
    free(arguments);
    return is_call;
}

static bool parse_calls(ps_reply *r, ps_span body)
{
    body = ps_span_trim(body);
    bool is_good = take_call(r, &body);
    while (is_good && body.length > 0 && *r->format->syntax->start)
        is_good = take_call(r, &body);
    return is_good && body.length == 0;
}

/* clang-format off */
const ps_call_syntax ps_call_xml = {"<function=", scan_calls, parse_calls,
    {">", "<parameter=", ">", "", "</parameter>", "</function>", "\n<parameter=", true}};
const ps_call_syntax ps_call_xml_invoke = {"<invoke name=\"", scan_calls, parse_calls,
    {"\">", "<parameter name=\"", "\">", "", "</parameter>", "</invoke>", "\n<parameter name=", false}};
const ps_call_syntax ps_call_xml_pairs = {"", scan_calls, parse_calls,
    {"", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "", "<arg_key>", false}};
/* clang-format on */
