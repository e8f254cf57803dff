/* The parts of `penstock bench`. A result is a JSON object, a row, whose keys docs/guide/bench.md
 * lists; tables and charts are all drawn from rows. */
#pragma once

#include <jansson.h>

#include "cli/console.h"
#include "cli/options.h"
#include "runtime/session.h"

/* The session's parameters are the first field of bench's options. */
static inline const ps_options *ps_bench_options(const ps_session *session)
{
    return (const ps_options *)session->params;
}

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
} ps_sweep;

/* Also sets in `options` the most that any combination asks of the devices. */
ps_status ps_sweep_start(ps_sweep *sweep, ps_options *options, ps_error *err);
/* Of a list of counts; 0 if it is empty. */
uint32_t ps_sweep_largest(const ps_sweep *sweep, ps_list_use use);
/* Sets the present combination's options, and lists its tests. Returns how many. */
size_t ps_sweep_apply(const ps_sweep *sweep, ps_options *options,
                      ps_bench_test tests[2 * PS_MAX_LIST]);
/* The tests of one sequence. */
size_t ps_sweep_peer_tests(const ps_sweep *sweep, ps_bench_test tests[2 * PS_MAX_LIST]);
/* Moves on. Returns the slowest list that turned, or -1 after the last combination. */
int ps_sweep_next(ps_sweep *sweep);

/* bench_text.c */

static inline bool ps_bench_drafts(const ps_options *options)
{
    return options->runtime.draft_model || options->runtime.draft_nodes;
}

/* Starts zeroed, and stays so unless bench drafts. */
typedef struct {
    ps_tokenizer *tokenizer;
    ps_tokens tokens;
    uint32_t usual_depth; /* in place of 0, which would leave nothing to continue */
} ps_bench_text;

/* Refuses a text that is too short to give each sequence a prompt of its own. */
ps_status ps_bench_text_open(ps_bench_text *text, const ps_session *session, uint32_t most_depth,
                             uint32_t most_sequences, ps_error *err);
void ps_bench_text_close(ps_bench_text *text);
/* The sequences' prompts start at even intervals, and each has the text's BOS. */
void ps_bench_text_copy(const ps_bench_text *text, uint32_t sequence, uint32_t n_sequences,
                        int32_t *prompt, uint32_t n_prompt);

enum { PS_LOOP_TOKENS = 8 };

/* Before the first run of PS_LOOP_TOKENS that has come before; UINT32_MAX if there is none. */
uint32_t ps_tokens_before_loop(const int32_t *tokens, uint32_t count);

/* bench_measure.c */

/* Starts zeroed. */
typedef struct {
    ps_stats stats; /* of all repetitions */
    double seconds[PS_MAX_REPETITIONS];
    uint32_t loops_after; /* if it drafted: the least ps_tokens_before_loop of any output */
} ps_timing;

/* On a loaded session: fills each sequence to the depth, warms up, and repeats the test. The
 * tokens are the text's if the session may draft, and otherwise random. */
ps_status ps_bench_measure(const ps_session *session, const ps_bench_text *text, ps_bench_test test,
                           ps_timing *timing, ps_error *err);

/* bench_result.c */

typedef struct {
    const char *key;
    json_t *value;
} ps_field;

/* Consumes the values, which may be the NULLs of failed allocations. */
ps_status ps_result_set(json_t *row, const ps_field *fields, size_t n_fields, ps_error *err);
/* To the keys of `notes`, and to the row unless that is NULL. */
ps_status ps_result_add_note(json_t *notes, json_t *row, const char *note, ps_error *err);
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
/* After that, for a test that drafted. */
ps_status ps_result_add_drafting(json_t *row, json_t *notes, const ps_session *session,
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
    json_t *notes;  /* borrowed; gets how its conditions have differed from penstock's */
} ps_peer;

/* Does not run it. */
ps_status ps_peer_start(ps_peer *peer, const ps_options *options, json_t *notes, ps_error *err);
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
    enum { PS_SHOWN_ALWAYS, PS_SHOWN_FOR_DRAFTS, PS_SHOWN_FOR_MIXTURES } when; /* and only then */
} ps_column;

enum { PS_MAX_COLUMNS = 24 };

size_t ps_columns_choose(const ps_column *chosen[PS_MAX_COLUMNS], const ps_session *session);
ps_cell ps_column_cell(const ps_column *column, const json_t *row);

/* bench_write.c: to standard output. */

/* The last of `rows`, after a heading if it is also the first. */
ps_status ps_bench_write_row(const ps_session *session, const json_t *rows, ps_error *err);
/* Whatever completes the output, and the notes. */
ps_status ps_bench_write_end(const ps_session *session, json_t *rows, json_t *notes, ps_error *err);

/* bench_page.c */

ps_status ps_bench_write_page(const ps_session *session, json_t *rows, json_t *curves,
                              json_t *notes, ps_error *err);
