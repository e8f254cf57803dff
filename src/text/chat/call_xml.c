/* A call as tags, whose values are neither quoted nor escaped:
 *
 *     <function=NAME>
 *     <parameter=KEY>
 *     VALUE
 *     </parameter>
 *     </function>
 */
#include "text/chat/reader.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/memstream.h"

#define FUNCTION "<function="
#define FUNCTION_END "</function>"
#define PARAMETER "<parameter="
#define PARAMETER_END "</parameter>"

static ps_match scan_function(ps_call_scan *scan, ps_span text)
{
    static const struct {
        const char *tag;
        ps_match verdict; /* MAYBE: a value starts or ends */
        bool in_value;
    } events[] = {
        {PARAMETER, PS_MATCH_MAYBE, false},  {FUNCTION_END, PS_MATCH_YES, false},
        {"<tool_call>", PS_MATCH_NO, false}, {PARAMETER_END, PS_MATCH_MAYBE, true},
        {"\n" PARAMETER, PS_MATCH_NO, true}, /* the value before it was left open */
    };
    for (; scan->length < text.length; scan->length++)
        for (size_t i = 0; i < PS_COUNT(events); i++) {
            const ps_match match = ps_span_match(ps_span_from(text, scan->length), events[i].tag);
            if (match == PS_MATCH_NO || events[i].in_value != scan->in_value)
                continue;
            if (match == PS_MATCH_MAYBE)
                return match;
            if (events[i].verdict == PS_MATCH_YES)
                scan->length += strlen(events[i].tag);
            if (events[i].verdict != PS_MATCH_MAYBE)
                return events[i].verdict;
            scan->in_value = !scan->in_value;
        }
    return PS_MATCH_MAYBE;
}

/* Moves past `open`, which must be next but for white space, and then past `close`. */
static bool take_between(ps_span *inner, ps_span *rest, const char *open, const char *close)
{
    ps_span text = *open ? ps_span_trim(*rest) : *rest;
    if (ps_span_match(text, open) != PS_MATCH_YES)
        return false;
    text = ps_span_from(text, strlen(open));
    const char *end = memmem(text.bytes, text.length, close, strlen(close));
    if (!end)
        return false;
    *inner = (ps_span){text.bytes, (size_t)(end - text.bytes)};
    *rest = ps_span_from(text, inner->length + strlen(close));
    return true;
}

static bool is_name(ps_span name)
{
    return name.length > 0 && strcspn(name.bytes, "<>\n") == name.length;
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
    if (is_json)
        return fwrite(bare.bytes, bare.length, 1, out) == 1;
    text = ps_span_from(text, text.length > 0 && text.bytes[0] == '\n');
    text.length -= text.length > 0 && text.bytes[text.length - 1] == '\n';
    return write_string(out, text);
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
static bool write_arguments(FILE *out, ps_span *rest, const json_t *tool)
{
    json_t *schemas = json_object_get(json_object_get(tool, "parameters"), "properties");
    ps_span next = *rest, key, value;
    bool ok = fputs("{", out) >= 0;
    for (const char *comma = ""; ok && take_between(&key, &next, PARAMETER, ">") && is_name(key) &&
                                 take_between(&value, &next, "", PARAMETER_END);
         comma = ", ") {
        ok = fputs(comma, out) >= 0 && write_string(out, key) && fputs(": ", out) >= 0 &&
             write_value(out, value, find_schema(schemas, key));
        *rest = next;
    }
    return ok && fputs("}", out) >= 0;
}

static bool parse_function(ps_reply *r, ps_span body)
{
    ps_span name;
    if (!take_between(&name, &body, FUNCTION, ">") || !is_name(name))
        return false;

    char *arguments;
    size_t length;
    FILE *out = ps_memstream_open(&arguments, &length);
    const bool is_written = out && write_arguments(out, &body, ps_call_find_tool(r->tools, name));
    if (!out || fclose(out) != 0 || !is_written)
        r->status = ps_fail_memory(r->err, "a tool call");
    const bool is_call = r->status == PS_OK &&
                         ps_span_match(ps_span_trim(body), FUNCTION_END) == PS_MATCH_YES &&
                         ps_reply_add_call(r, name, (ps_span){arguments, length});
    free(arguments);
    return is_call;
}

const ps_call_syntax ps_call_xml = {FUNCTION, scan_function, parse_function};
