/* What the parts of `bench` share. A result is a JSON object, a row, whose keys docs/guide/bench.md
 * lists; tables and charts are all drawn from rows. */
#pragma once

#include "base/json.h"
#include "base/process.h"
#include "runtime/session.h"
#include "tools/bench/bench.h"

enum { PS_MAX_REPETITIONS = 1000, PS_MAX_COLUMNS = 24 };

/* One of the two is 0. */
typedef struct {
    uint32_t n_prompt, n_gen;
} ps_bench_test;

typedef struct {
    const ps_bench_request *request;
    ps_bench_files files;
    const ps_monitor *monitor;

    /* lists.c: every combination of the lists. */
    ps_list lists[PS_LISTS];        /* none is empty, but for prompts or generations */
    size_t places[PS_LIST_PROMPTS]; /* of the present combination */
    size_t n_loads;
    bool wants_one_sequence; /* else a combination with one is there only for its prompts */

    /* The present combination. */
    penstock_params params;
    uint32_t depth, n_sequences;
    ps_session session;
    uint32_t context; /* of the longest test, or -c */

    /* text.c, only with a draft. */
    ps_tokenizer *tokenizer;
    ps_tokens text;
    uint32_t usual_depth; /* in place of 0, which would leave nothing to continue */

    /* peer.c */
    char *peer_printed[PS_STREAMS]; /* the ends, in its last run: valid UTF-8 without controls */
    int peer_status;                /* of that run, as waitpid gives it */
    bool was_peer_asked;            /* how it takes a depth: */
    bool peer_has_depth;            /* -d, as llama.cpp */
    bool peer_has_gp;               /* -gp, for generation alone, as ik_llama.cpp */

    json_t *row;        /* the result that is being made */
    json_t *rows;       /* those that are done */
    json_t *curves;     /* rows that hold only predictions, for the page */
    json_t *notes;      /* its keys say what a reader of the results should know */
    bool lacked_memory; /* so one of those four is incomplete */
    size_t n_failed;
    ps_error first_failure;
} ps_bench;

static inline bool ps_bench_drafts(const ps_bench *b)
{
    return b->params.draft_model || b->params.draft_nodes;
}

/* lists.c */

/* Also sets in b->params the most that any combination asks of the devices. */
ps_status ps_sweep_start(ps_bench *b, ps_error *err);
/* Of a list of counts; 0 if it is empty. */
uint32_t ps_list_largest(const ps_list *list);
/* Makes the present combination the one that b->places gives. */
void ps_sweep_apply(ps_bench *b);
/* Lists the tests for that many sequences: prompts, then generations. Returns how many. */
size_t ps_sweep_tests(const ps_bench *b, uint32_t n_sequences,
                      ps_bench_test tests[2 * PS_MAX_LIST]);
/* Moves on. Returns the slowest list that turned, or -1 after the last combination. */
int ps_sweep_next(ps_bench *b);

/* text.c */

/* Refuses a text that is too short to give each sequence a prompt of its own. */
ps_status ps_bench_text_read(ps_bench *b, ps_error *err);
/* The sequences' prompts start at even intervals, and each has the text's BOS. */
void ps_bench_text_copy(const ps_bench *b, uint32_t sequence, int32_t *prompt, uint32_t n_prompt);

/* measure.c */

/* Starts zeroed. */
typedef struct {
    ps_stats stats; /* of all repetitions */
    double seconds[PS_MAX_REPETITIONS];
    uint32_t
        loops_after; /* with a draft: the fewest tokens before any output loops; or UINT32_MAX */
} ps_timing;

/* Runs the tests of one load. It borrows the loaded session. Destroy it even after a failure. */
typedef struct ps_bench_driver ps_bench_driver;
ps_status ps_bench_driver_create(ps_bench_driver **out, const ps_bench *b, ps_error *err);
void ps_bench_driver_destroy(ps_bench_driver *d);

/* Fills each sequence to the depth, warms up, and repeats the test. The
 * tokens are the text's if the session may draft, and otherwise random. */
ps_status ps_bench_measure(ps_bench_driver *d, ps_bench_test test, ps_timing *timing,
                           ps_error *err);

/* result.c. What changes b->row cannot fail, but may set b->lacked_memory. */

/* Starts b->row with every key: the model and what was asked for, and null for the rest. */
void ps_result_start(ps_bench *b, ps_bench_test test);
/* Consumes the value, which may be the NULL of a failed allocation. */
void ps_result_set(ps_bench *b, const char *key, json_t *value);
/* For any bytes. */
void ps_result_set_text(ps_bench *b, const char *key, const char *text);
/* To b->notes, and to b->row if there is one. */
void ps_result_add_note(ps_bench *b, const char *note);
void ps_result_add_timing(ps_bench *b, ps_bench_test test, const ps_timing *timing);
/* Gives b->curves copies of b->row, for prompts of every length that fits in one pass. */
void ps_result_add_curve(ps_bench *b);

/* NaN where the key is null, and "" likewise. */
double ps_result_number(const json_t *row, const char *key);
const char *ps_result_text(const json_t *row, const char *key);

/* peer.c */

/* Does not run it. */
ps_status ps_peer_check(ps_bench *b, ps_error *err);
/* Fills in a fresh b->row, on an unloaded session. PS_UNSUPPORTED, with a note, for a test that the
 * peer does not have. */
ps_status ps_peer_measure(ps_bench *b, ps_bench_test test, ps_error *err);

/* columns.c: the table for people, in Markdown and in the page. */

typedef struct {
    const char *heading;
    int width; /* negative: aligned to the left */
    char cell[sizeof(ps_error) + 16];
} ps_column;

/* The columns that apply to this run, each with its cell for `row`. Returns how many. */
size_t ps_bench_columns(const ps_bench *b, const json_t *row, ps_column columns[PS_MAX_COLUMNS]);

/* write.c and page.c */

/* The last of b->rows, after a heading if it is also the first. */
ps_status ps_bench_write_row(const ps_bench *b, ps_error *err);
/* Whatever completes the output, and the notes. */
ps_status ps_bench_write_end(const ps_bench *b, ps_error *err);
ps_status ps_bench_write_page(const ps_bench *b, ps_error *err);
