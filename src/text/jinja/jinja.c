#include "text/jinja/jinja.h"

#include <stdlib.h>
#include <string.h>

#include "text/jinja/render.h"

struct ps_jinja {
    chunk *chunks; /* which hold this struct too */
    tree tree;
};

typedef struct {
    const char *source;
    size_t length;
    ps_jinja *jinja;
} parse_job;

static void parse(context *c, void *state)
{
    parse_job *job = state;
    if (job->length > JINJA_MAX_SOURCE_BYTES)
        ps_jinja_fail(c, "the template has %zu bytes, and passes the limit of %d MiB", job->length,
                      JINJA_MAX_SOURCE_BYTES >> 20);
    job->jinja = ps_jinja_alloc(c, sizeof *job->jinja);
    job->jinja->tree = ps_jinja_parse(c, ps_jinja_lex(c, job->source, job->length));
    job->jinja->chunks = c->chunks;
}

ps_status ps_jinja_create(ps_jinja **out, const char *source, size_t length, ps_error *err)
{
    context c = {.err = err};
    parse_job job = {source, length, NULL};
    const ps_status status = ps_jinja_guard(&c, parse, &job);
    if (status != PS_OK)
        ps_jinja_chunks_free(c.chunks);
    *out = status == PS_OK ? job.jinja : NULL;
    return status;
}

void ps_jinja_destroy(ps_jinja *jinja)
{
    if (jinja)
        ps_jinja_chunks_free(jinja->chunks);
}

typedef struct {
    const tree *tree;
    const json_t *own, *foreign;
    ps_jinja_text *out;
} render_job;

static value initial_value(context *c, const render_job *job, value name)
{
    const value undefined = PY(UNDEFINED, .bytes = name.bytes, .size = name.size);
    if (ps_py_truth(ps_py_get(c, job->tree->hidden, name)))
        return undefined;
    char *key = ps_jinja_alloc(c, name.size + 1);
    memcpy(key, name.bytes, name.size);
    key[name.size] = '\0';
    const json_t *own = json_object_get(job->own, key),
                 *foreign = json_object_get(job->foreign, key);
    /* A client's variable does not replace a function, such as raise_exception. */
    const builtin *row = ps_jinja_builtin(ps_jinja_globals, name);
    if (own)
        return ps_py_from_json(c, own, false);
    if (row)
        return ps_jinja_function(c, row, name, PY(MISSING));
    return foreign ? ps_py_from_json(c, foreign, true) : undefined;
}

static void render(context *c, void *state)
{
    const render_job *job = state;
    const value ids = job->tree->ids;
    scope outermost = {0};
    frame f = {
        .c = c, .globals = ps_jinja_alloc(c, ids.length * sizeof(value)), .scope = &outermost};
    for (size_t id = 0; id < ids.length; id++)
        f.globals[id] = initial_value(c, job, ps_py_at(ids, id));
    const value text = ps_jinja_capture(&f, job->tree->body);

    ps_jinja_text *out = job->out;
    out->text = malloc(text.size + 1);
    out->is_foreign = malloc(text.size + 1);
    if (!out->text || !out->is_foreign)
        ps_jinja_throw(c, PS_NO_MEMORY, "out of memory for a template's output");
    out->length = text.size;
    memcpy(out->text, text.bytes, text.size);
    out->text[text.size] = '\0';
    ps_py_copy_marks(out->is_foreign, text);
}

ps_status ps_jinja_render(const ps_jinja *jinja, const json_t *own, const json_t *foreign,
                          ps_jinja_text *out, ps_error *err)
{
    *out = (ps_jinja_text){0};
    context c = {.err = err};
    render_job job = {&jinja->tree, own, foreign, out};
    const ps_status status = ps_jinja_guard(&c, render, &job);
    ps_jinja_chunks_free(c.chunks);
    if (status != PS_OK)
        ps_jinja_text_free(out);
    return status;
}

void ps_jinja_text_free(ps_jinja_text *text)
{
    free(text->text);
    free(text->is_foreign);
    *text = (ps_jinja_text){0};
}
