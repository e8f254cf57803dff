/* The scheduler's client: reads a request when there is room for it, and forgets it once written.
 */
#include <stdlib.h>

#include "serve/batch/state.h"

struct ps_flight {
    ps_flight *next, **link; /* `link` is the pointer that leads here */
    ps_entry *entry;
    json_t *custom_id;
    ps_request *request;
    ps_response *response;
    uint32_t n_given;
};

static void release(ps_flight *pending_line)
{
    ps_response_destroy(pending_line->response);
    ps_request_destroy(pending_line->request);
    json_decref(pending_line->custom_id);
    free(pending_line);
}

void ps_pending_lines_destroy(ps_batch *batch)
{
    for (ps_flight *pending_line = batch->pending_lines, *next; pending_line; pending_line = next) {
        next = pending_line->next;
        release(pending_line);
    }
    batch->pending_lines = batch->boarding = NULL;
}

static ps_status board(ps_batch *batch, ps_error *err)
{
    ps_flight *pending_line = calloc(1, sizeof *pending_line);
    if (!pending_line)
        return ps_fail_memory(err, "a request");
    ps_pending pending;
    ps_status status = ps_batch_read(batch, &pending, err);
    *pending_line = (ps_flight){.entry = pending.entry,
                                .custom_id = pending.custom_id,
                                .request = pending.request,
                                .next = batch->pending_lines,
                                .link = &batch->pending_lines};
    if (status == PS_OK && pending.request)
        status = ps_response_create(&pending_line->response, pending.request, err);
    if (!pending_line->response) {
        batch->has_changed |= pending.entry != NULL; /* it passed the check */
        release(pending_line);
        return status;
    }
    if (pending_line->next)
        pending_line->next->link = &pending_line->next;
    batch->pending_lines = batch->boarding = pending_line;
    return PS_OK;
}

static ps_status next_task(void *context, const ps_task **task, ps_error *err)
{
    ps_batch *batch = context;
    *task = NULL;
    if (!batch->boarding)
        PS_TRY(board(batch, err));
    ps_flight *pending_line = batch->boarding;
    if (!pending_line)
        return PS_OK;
    ps_task *given = &pending_line->request->tasks[pending_line->n_given++];
    given->context = pending_line;
    *task = given;
    if (pending_line->n_given == pending_line->request->n_tasks)
        batch->boarding = NULL;
    return PS_OK;
}

static ps_status write_result(ps_batch *batch, const ps_flight *pending_line, ps_error *err)
{
    const ps_refusal *failure = ps_response_failure(pending_line->response);
    if (failure)
        return ps_batch_refuse(batch, pending_line->entry, pending_line->custom_id, failure, err);
    ps_answer answer = {&batch->stamp, pending_line->entry->content, pending_line->custom_id,
                        .response = pending_line->response};
    PS_TRY(ps_output_print(&batch->output, ps_record_print_answer, &answer, err));
    pending_line->entry->state = PS_ENTRY_ANSWERED;
    batch->counts.n_answered++;
    return PS_OK;
}

static ps_status finish_task(void *context, const ps_task *task, const ps_outcome *outcome,
                             ps_error *err)
{
    ps_flight *pending_line = task->context;
    PS_TRY(ps_response_add(pending_line->response, task, outcome, err));
    if (!ps_response_is_whole(pending_line->response))
        return PS_OK;
    PS_TRY(write_result(context, pending_line, err));
    *pending_line->link = pending_line->next;
    if (pending_line->next)
        pending_line->next->link = pending_line->link;
    release(pending_line);
    return PS_OK;
}

ps_client ps_batch_client(ps_batch *batch)
{
    return (ps_client){.next = next_task, .finish = finish_task, .context = batch};
}
