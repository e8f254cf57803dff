/* Cuts a text into chunks and takes the log-probabilities of the second half of each, by
 * llama-perplexity's rules, so that the two programs' figures can be compared. */
#pragma once

#include "base/write.h"
#include "runtime/prompt.h"
#include "runtime/session.h"

typedef struct {
    const char *name;        /* the text's, for messages */
    int32_t n_chunks;        /* from 1; or -1 for all */
    uint32_t most_sequences; /* 0 for as many as pay */
    ps_writer out;
    const char *stats_path; /* or NULL */
} ps_perplexity_request;

/* Gives a notice for anything in the text's encoding that will change the figure. */
void ps_perplexity_remark(const ps_prompt *text, const char *name, const ps_monitor *monitor);

/* Frees the text once it has its tokens, and leaves it empty. */
ps_status ps_perplexity_run(ps_session *session, const ps_perplexity_request *request,
                            ps_prompt *text, ps_error *err);
