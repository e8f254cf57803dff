/* The parts of `penstock bench`. A result is a JSON object, a row, whose keys docs/bench.md lists;
 * tables and charts are all drawn from rows. */
#pragma once

#include <jansson.h>

#include "cli/session.h"

enum { PS_MAX_REPETITIONS = 1000 };

/* One of the two is 0. The depth and the number of sequences are among the session's options. */
typedef struct {
    uint32_t n_prompt, n_gen;
} ps_bench_test;

/* bench_lists.c: every combination of the lists. */

typedef struct {
    ps_list lists[PS_LISTS];        /* none is empty, but for prompts or generations */
    size_t places[PS_LIST_PROMPTS]; /* of the present combination */
    size_t n_loads;
    bool wants_one_sequence; /* else a combination with one is there only for its prompts */
    uint32_t longest;        /* of the tests, with their depth */
} ps_sweep;

/* Also sets in `options` the most that any combination asks of the devices. */
ps_status ps_sweep_start(ps_sweep *sweep, ps_options *options, ps_error *err);
/* Sets the present combination's options, and lists its tests. Returns how many. */
size_t ps_sweep_apply(const ps_sweep *sweep, ps_options *options,
                      ps_bench_test tests[2 * PS_MAX_LIST]);
/* The tests of one sequence. */
size_t ps_sweep_peer_tests(const ps_sweep *sweep, ps_bench_test tests[2 * PS_MAX_LIST]);
/* Moves on. Returns the slowest list that turned, or -1 after the last combination. */
int ps_sweep_next(ps_sweep *sweep);

/* bench_measure.c */

/* Starts zeroed. */
typedef struct {
    ps_tally tally; /* of all repetitions */
    double seconds[PS_MAX_REPETITIONS];
} ps_timing;

/* On a loaded session: fills each sequence to the depth, warms up, and repeats the test. */
ps_status ps_bench_measure(const ps_session *session, ps_bench_test test, ps_timing *timing,
                           ps_error *err);

/* bench_result.c */

typedef struct {
    const char *key;
    json_t *value;
} ps_field;

/* Consumes the values, which may be the NULLs of failed allocations. */
ps_status ps_result_set(json_t *row, const ps_field *fields, size_t n_fields, ps_error *err);
/* For any bytes. */
json_t *ps_result_plain(const char *text);

/* NaN where the key is null, and "" likewise. */
double ps_result_number(const json_t *row, const char *key);
const char *ps_result_text(const json_t *row, const char *key);
bool ps_result_is_peer(const json_t *row);

/* With every key: the model and what was asked for, and null for the rest. */
ps_status ps_result_create(json_t **out, const ps_session *session, ps_bench_test test,
                           ps_error *err);
ps_status ps_result_add_timing(json_t *row, const ps_session *session, ps_bench_test test,
                               const ps_timing *timing, ps_error *err);
/* Appends to `curves` copies of a measured row that hold only predictions, for prompts of every
 * length that fits in one pass. */
ps_status ps_result_add_curve(json_t *curves, const json_t *row, const ps_session *session,
                              ps_error *err);

/* bench_peer.c */

typedef struct {
    bool was_asked; /* how it takes a depth: */
    bool has_depth; /* -d, as llama.cpp */
    bool has_gp;    /* -gp, for generation alone, as ik_llama.cpp */
    json_t *notes;  /* keys: how its conditions have differed from penstock's */
} ps_peer;

/* Does not run it. The caller releases peer->notes. */
ps_status ps_peer_start(ps_peer *peer, const ps_options *options, ps_error *err);
/* Fills in a fresh row, on an unloaded session. PS_UNSUPPORTED, with a note, for a test that the
 * peer does not have. */
ps_status ps_peer_measure(ps_peer *peer, json_t *row, const ps_session *session, ps_bench_test test,
                          ps_error *err);

/* bench_child.c */

/* Starts zeroed. The caller frees both texts, which are valid UTF-8 without controls. */
typedef struct {
    char *output, *errors; /* the ends of them */
    int status;            /* as waitpid gives it */
} ps_child;

/* Runs a program to its end, or until the user interrupts. */
ps_status ps_child_run(ps_child *child, const char *const *args, bool hides_gpus,
                       const ps_monitor *monitor, ps_error *err);

/* bench_columns.c: the table for people, in Markdown and in the page. */

typedef struct {
    char text[sizeof(ps_error) + 16];
} ps_cell;

typedef struct ps_column {
    const char *heading;
    int width; /* negative: aligned to the left */
    void (*format)(ps_cell *cell, const json_t *row, const struct ps_column *column);
    const char *key;
    ps_list_use list; /* it is shown only if this list was given; PS_LISTS for always */
} ps_column;

enum { PS_MAX_COLUMNS = 20 };

size_t ps_columns_choose(const ps_column *chosen[PS_MAX_COLUMNS], const ps_options *options);
ps_cell ps_column_cell(const ps_column *column, const json_t *row);

/* bench_write.c: to standard output. */

/* The last of `rows`, after a heading if it is also the first. */
ps_status ps_bench_write_row(const ps_session *session, const json_t *rows, ps_error *err);
/* Whatever completes the output, and the peer's notes, which may be NULL. */
ps_status ps_bench_write_end(const ps_session *session, json_t *rows, json_t *notes, ps_error *err);

/* bench_page.c */

ps_status ps_bench_write_page(const ps_session *session, json_t *rows, json_t *curves,
                              json_t *notes, ps_error *err);
