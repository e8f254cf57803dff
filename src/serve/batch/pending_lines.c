/* Feeds a job to the scheduler: reads a request when there is room for it, and frees it once its
 * result is written. */
#include <stdlib.h>

#include "serve/batch/state.h"

void ps_pending_clear(ps_pending *pending)
{
    ps_response_destroy(pending->response);
    ps_request_destroy(pending->request);
    json_decref(pending->custom_id);
}

static void release(ps_pending *pending)
{
    LIST_REMOVE(pending, links);
    ps_pending_clear(pending);
    free(pending);
}

void ps_pending_lines_destroy(ps_batch *batch)
{
    for (ps_pending *pending = LIST_FIRST(&batch->pending_lines), *next; pending; pending = next) {
        next = LIST_NEXT(pending, links);
        release(pending);
    }
}

static ps_status start_line(ps_batch *batch, ps_error *err)
{
    ps_pending *pending = malloc(sizeof *pending);
    if (!pending)
        return ps_fail_memory(err, "a request");
    ps_status status = ps_batch_read(batch, pending, err);
    LIST_INSERT_HEAD(&batch->pending_lines, pending, links);
    if (status == PS_OK && pending->request)
        status = ps_response_create(&pending->response, pending->request, err);
    if (pending->response) {
        batch->starting = pending;
        return PS_OK;
    }
    batch->has_changed |= pending->entry != NULL; /* it passed the check */
    release(pending);
    return status;
}

static ps_status next_task(void *context, const ps_task **task, ps_error *err)
{
    ps_batch *batch = context;
    *task = NULL;
    if (!batch->starting)
        PS_TRY(start_line(batch, err));
    ps_pending *pending = batch->starting;
    if (!pending)
        return PS_OK;
    ps_task *given = &pending->request->tasks[pending->n_given++];
    given->context = pending;
    *task = given;
    if (pending->n_given == pending->request->n_tasks)
        batch->starting = NULL;
    return PS_OK;
}

static ps_status write_result(ps_batch *batch, const ps_pending *pending, ps_error *err)
{
    const ps_refusal *failure = ps_response_failure(pending->response);
    if (failure)
        return ps_batch_refuse(batch, pending->entry, pending->custom_id, failure, err);
    ps_answer answer = {&batch->stamp, pending->entry->content, pending->custom_id,
                        .response = pending->response};
    PS_TRY(ps_output_print(&batch->output, ps_record_print_answer, &answer, err));
    pending->entry->state = PS_ENTRY_ANSWERED;
    batch->counts.n_answered++;
    return PS_OK;
}

static ps_status finish_task(void *context, const ps_task *task, const ps_outcome *outcome,
                             ps_error *err)
{
    ps_pending *pending = task->context;
    PS_TRY(ps_response_add(pending->response, task, outcome, err));
    if (!ps_response_is_whole(pending->response))
        return PS_OK;
    PS_TRY(write_result(context, pending, err));
    release(pending);
    return PS_OK;
}

ps_client ps_batch_client(ps_batch *batch)
{
    return (ps_client){.next = next_task, .finish = finish_task, .context = batch};
}
