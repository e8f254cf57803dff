/* The ways in which models write a tool call. Only for this folder. */
#pragma once

#include "text/chat/reply.h"
#include "text/chat/span.h"

/* A search for the end of a call's body, which goes on where it left off. Start with {0}. */
typedef struct {
    size_t length;   /* of what has been passed */
    size_t depth;    /* of JSON's brackets */
    size_t last_tag; /* where it starts */
    bool in_value, is_escaped;
} ps_call_scan;

/* What stands around a call's name, and around each argument's key and value. */
typedef struct {
    const char *name_end, *key, *key_end, *value, *value_end, *end;
    const char *stray;    /* in a value, shows that it was left open */
    bool has_value_lines; /* a newline stands on either side of a value */
} ps_call_tags;

typedef struct {
    const char *start; /* of every body */
    /* Moves r->scan along `text`, which starts with the body. YES at its end; NO where it can be
     * none. */
    ps_match (*scan)(ps_reply *r, ps_span text);
    /* Gives each call to ps_reply_add_call. False if that refuses one, or the body is malformed. */
    bool (*parse)(ps_reply *r, ps_span body);
    ps_call_tags tags; /* for those of call_xml.c */
} ps_call_syntax;

extern const ps_call_syntax ps_call_json, ps_call_json_list, ps_call_json_named;
extern const ps_call_syntax ps_call_xml, ps_call_xml_invoke, ps_call_xml_pairs;

/* Integers of any size are valid JSON. The values are only looked at: calls keep their text. */
enum { PS_CALL_JSON_FLAGS = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL };

json_t *ps_call_load(ps_span text); /* NULL unless it is JSON */
bool ps_call_is_object(ps_span text);

/* The "function" object of the tool with this name, or NULL. */
const json_t *ps_call_find_tool(const json_t *tools, ps_span name);

/* Adds it to the piece. False if the name is no tool's. */
bool ps_reply_add_call(ps_reply *r, ps_span name, ps_span arguments);
