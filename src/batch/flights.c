/* The scheduler's client: reads a request when there is room for it, and forgets it once written.
 */
#include <stdlib.h>

#include "batch/state.h"

struct ps_flight {
    ps_flight *next, **link; /* `link` is the pointer that leads here */
    ps_entry *entry;
    json_t *custom_id;
    ps_request *request;
    ps_response *response;
    uint32_t n_given;
};

static void release(ps_flight *flight)
{
    ps_response_destroy(flight->response);
    ps_request_destroy(flight->request);
    json_decref(flight->custom_id);
    free(flight);
}

void ps_flights_destroy(ps_batch *batch)
{
    for (ps_flight *flight = batch->flights, *next; flight; flight = next) {
        next = flight->next;
        release(flight);
    }
    batch->flights = batch->boarding = NULL;
}

static ps_status board(ps_batch *batch, ps_error *err)
{
    ps_flight *flight = calloc(1, sizeof *flight);
    if (!flight)
        return ps_fail_memory(err, "a request");
    ps_pending pending;
    ps_status status = ps_batch_read(batch, &pending, err);
    *flight = (ps_flight){.entry = pending.entry,
                          .custom_id = pending.custom_id,
                          .request = pending.request,
                          .next = batch->flights,
                          .link = &batch->flights};
    if (status == PS_OK && pending.request)
        status = ps_response_create(&flight->response, pending.request, err);
    if (!flight->response) {
        batch->has_changed |= pending.entry != NULL; /* it passed the check */
        release(flight);
        return status;
    }
    if (flight->next)
        flight->next->link = &flight->next;
    batch->flights = batch->boarding = flight;
    return PS_OK;
}

static ps_status next_task(void *context, const ps_task **task, ps_error *err)
{
    ps_batch *batch = context;
    *task = NULL;
    if (!batch->boarding)
        PS_TRY(board(batch, err));
    ps_flight *flight = batch->boarding;
    if (!flight)
        return PS_OK;
    ps_task *given = &flight->request->tasks[flight->n_given++];
    given->context = flight;
    *task = given;
    if (flight->n_given == flight->request->n_tasks)
        batch->boarding = NULL;
    return PS_OK;
}

static ps_status write_result(ps_batch *batch, const ps_flight *flight, ps_error *err)
{
    const ps_refusal *failure = ps_response_failure(flight->response);
    if (failure)
        return ps_batch_refuse(batch, flight->entry, flight->custom_id, failure, err);
    ps_answer answer = {&batch->stamp, flight->entry->content, flight->custom_id,
                        .response = flight->response};
    PS_TRY(ps_output_print(&batch->output, ps_record_print_answer, &answer, err));
    flight->entry->state = PS_ENTRY_ANSWERED;
    batch->counts.n_answered++;
    return PS_OK;
}

static ps_status finish_task(void *context, const ps_task *task, const ps_outcome *outcome,
                             ps_error *err)
{
    ps_flight *flight = task->context;
    PS_TRY(ps_response_add(flight->response, task, outcome, err));
    if (!ps_response_is_whole(flight->response))
        return PS_OK;
    PS_TRY(write_result(context, flight, err));
    *flight->link = flight->next;
    if (flight->next)
        flight->next->link = flight->link;
    release(flight);
    return PS_OK;
}

ps_client ps_batch_client(ps_batch *batch)
{
    return (ps_client){.next = next_task, .finish = finish_task, .context = batch};
}
