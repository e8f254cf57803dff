/* Renders templates for reference.py: a line of JSON in, a line of JSON out.
 *
 * In:  {"template": TEXT, "own": {...}, "foreign": {...}, "threads": N}. Without a template the
 * last one is used again; "hex" in its place gives bytes that need not be UTF-8. Out: {"text":
 * TEXT, "foreign": [[BEGIN, END], ...]} or {"status": NAME, "message": TEXT}.
 *
 * All work is done on stacks of 1 MiB. With N threads, all render at once and must agree. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "text/jinja/jinja.h"

enum { MAX_THREADS = 8 };

static ps_jinja *jinja;

typedef struct {
    const json_t *request;
    json_t *reply;
    pthread_t thread;
} task;

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "render-templates: %s\n", what);
    exit(2);
}

static json_t *failure(ps_status status, const ps_error *err)
{
    const char *name = status == PS_BAD_INPUT     ? "bad input"
                       : status == PS_UNSUPPORTED ? "unsupported"
                                                  : "other";
    json_t *reply = json_pack("{ss ss}", "status", name, "message", err->message);
    require(reply, "a message is not UTF-8");
    return reply;
}

static void *parse(void *state)
{
    task *t = state;
    const json_t *hex = json_object_get(t->request, "hex");
    const json_t *text = hex ? hex : json_object_get(t->request, "template");
    const size_t length = json_string_length(text) / (hex ? 2 : 1);
    const char *spelling = json_string_value(text);
    char *source = malloc(PS_MAX(length, 1)); /* with no NUL, and freed before the render */
    require(source, "out of memory");
    for (size_t i = 0; i < length; i++)
        source[i] = (char)(hex ? strtol((char[]){spelling[2 * i], spelling[2 * i + 1], 0}, NULL, 16)
                               : spelling[i]);
    ps_error err;
    ps_jinja_destroy(jinja);
    const ps_status status = ps_jinja_create(&jinja, source, length, &err);
    t->reply = status == PS_OK ? NULL : failure(status, &err);
    free(source);
    return NULL;
}

static void *render(void *state)
{
    task *t = state;
    ps_error err;
    ps_jinja_text out;
    const ps_status status = ps_jinja_render(jinja, json_object_get(t->request, "own"),
                                             json_object_get(t->request, "foreign"), &out, &err);
    if (status != PS_OK) {
        t->reply = failure(status, &err);
        return NULL;
    }
    json_t *spans = json_array();
    for (size_t begin = 0, end = 0; begin < out.length; begin = end) {
        while (end < out.length && out.is_foreign[end] == out.is_foreign[begin])
            end++;
        if (out.is_foreign[begin])
            json_array_append_new(spans, json_pack("[II]", (json_int_t)begin, (json_int_t)end));
    }
    t->reply = json_pack("{ss% so}", "text", out.text, out.length, "foreign", spans);
    require(t->reply && !out.text[out.length], "the output is not UTF-8 followed by a NUL");
    ps_jinja_text_free(&out);
    return NULL;
}

static json_t *run(void *(*job)(void *), const json_t *request, size_t n_threads)
{
    task tasks[MAX_THREADS] = {0};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, PS_MIB);
    for (size_t i = 0; i < n_threads; i++) {
        tasks[i].request = request;
        require(pthread_create(&tasks[i].thread, &attributes, job, &tasks[i]) == 0, "no thread");
    }
    for (size_t i = 0; i < n_threads; i++)
        pthread_join(tasks[i].thread, NULL);
    for (size_t i = 1; i < n_threads; i++) {
        require(json_equal(tasks[0].reply, tasks[i].reply), "threads disagree");
        json_decref(tasks[i].reply);
    }
    pthread_attr_destroy(&attributes);
    return tasks[0].reply;
}

int main(void)
{
    char *line = NULL;
    size_t capacity = 0;
    json_t *refusal = NULL; /* of the last template */
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        json_t *request = json_loadb(line, length, JSON_ALLOW_NUL, NULL);
        require(request, "a line is not JSON");
        if (json_object_get(request, "template") || json_object_get(request, "hex")) {
            json_decref(refusal);
            refusal = run(parse, request, 1);
        }
        const size_t n_threads = json_integer_value(json_object_get(request, "threads"));
        require((jinja || refusal) && n_threads <= MAX_THREADS, "no template, or too many threads");
        json_t *reply = refusal ? json_incref(refusal) : run(render, request, PS_MAX(n_threads, 1));
        json_dumpf(reply, stdout, JSON_COMPACT);
        putchar('\n');
        fflush(stdout);
        json_decref(reply);
        json_decref(request);
    }
    json_decref(refusal);
    ps_jinja_destroy(jinja);
    free(line);
    return 0;
}
