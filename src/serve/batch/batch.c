/* Opens a job, and goes through its lines before any is answered. */
#include <stdlib.h>

#include "serve/batch/state.h"

enum { MAX_SHOWN_ERRORS = 10 };

ps_status ps_batch_open(ps_batch **out, const ps_batch_config *config, ps_error *err)
{
    *out = NULL;
    ps_batch *batch = calloc(1, sizeof *batch);
    if (!batch)
        return ps_fail_memory(err, "the job");
    batch->config = *config;
    batch->stamp = (ps_stamp){config->digests, .shard = config->shard};
    ps_status status = ps_input_open(&batch->input, config->in_path, config->monitor, err);
    if (status == PS_OK)
        status = ps_output_open(&batch->output, config->out_path, config->monitor, err);
    if (status == PS_OK)
        *out = batch;
    else
        ps_batch_close(batch);
    return status;
}

void ps_batch_close(ps_batch *batch)
{
    if (!batch)
        return;
    ps_pending_lines_destroy(batch);
    ps_index_free(&batch->index);
    ps_output_close(&batch->output);
    ps_input_close(&batch->input);
    free(batch);
}

static ps_status show_progress(const ps_batch *batch, const char *what, bool is_over, ps_error *err)
{
    const uint64_t total = (uint64_t)batch->input.info.st_size;
    const ps_progress progress = {what, is_over ? total : batch->input.lines.end, total, true};
    return ps_monitor_progress(batch->config.monitor, progress, err);
}

/* A bad line is no failure of the job. */
static ps_status unless_refused(ps_status status, const ps_refusal *why, ps_error *err)
{
    if (status == PS_OK || status == PS_BAD_INPUT)
        return PS_OK;
    *err = why->error;
    return status;
}

static ps_status rewind_input(ps_batch *batch, ps_error *err)
{
    batch->place = 0;
    return ps_lines_rewind(&batch->input.lines, err);
}

/* Every shard lists every line, so that they agree on which of two with one custom_id is first. */
static ps_status list_lines(ps_batch *batch, ps_error *err)
{
    ps_lines *lines = &batch->input.lines;
    const ps_shard shard = batch->config.shard;
    PS_TRY(rewind_input(batch, err));
    for (;;) {
        PS_TRY(ps_lines_next(lines, err));
        PS_TRY(show_progress(batch, "reading requests", !lines->text, err));
        if (!lines->text)
            return PS_OK;
        ps_envelope envelope;
        ps_refusal why;
        const ps_status status = ps_envelope_open(&envelope, lines, &why);
        json_decref(envelope.root);
        PS_TRY(unless_refused(status, &why, err));
        const bool is_ours = ps_shard_of(batch->index.count, shard.count) == shard.index;
        batch->counts.n_requests += is_ours;
        const ps_entry entry = {envelope.id, envelope.content, lines->number,
                                is_ours ? PS_ENTRY_TO_DO : PS_ENTRY_ELSEWHERE, 0};
        PS_TRY(ps_index_add(&batch->index, entry, err));
    }
}

static ps_status read_request(ps_batch *batch, ps_pending *pending, const ps_envelope *envelope)
{
    /* A repeat's record has no custom_id, or it would hide the first one's from a look-up. */
    const ps_entry *first = ps_index_find(&batch->index, envelope->id);
    if (first != pending->entry)
        return ps_refuse(&pending->why, "custom_id", "duplicate_custom_id",
                         "custom_id \"%.200s\" is already that of line %u",
                         json_string_value(envelope->custom_id), first->line);
    pending->custom_id = json_incref(envelope->custom_id);
    return ps_envelope_request(&pending->request, envelope, batch->config.model, &pending->why);
}

static ps_status read_entry(ps_batch *batch, ps_pending *pending, ps_entry *entry, ps_error *err)
{
    ps_envelope envelope;
    ps_status status = ps_envelope_open(&envelope, &batch->input.lines, &pending->why);
    batch->has_changed = envelope.id != entry->id || envelope.content != entry->content;
    pending->entry = batch->has_changed ? NULL : entry;
    if (status == PS_OK && pending->entry)
        status = read_request(batch, pending, &envelope);
    json_decref(envelope.root);
    return unless_refused(status, &pending->why, err);
}

ps_status ps_batch_read(ps_batch *batch, ps_pending *pending, ps_error *err)
{
    *pending = (ps_pending){0};
    ps_lines *lines = &batch->input.lines;
    while (!batch->has_changed && batch->place < batch->index.count) {
        ps_entry *entry = &batch->index.entries[batch->place++];
        PS_TRY(ps_lines_next(lines, err));
        batch->has_changed = !lines->text || lines->number != entry->line;
        if (!batch->has_changed && entry->state == PS_ENTRY_TO_DO)
            return read_entry(batch, pending, entry, err);
    }
    return PS_OK;
}

ps_status ps_batch_refuse(ps_batch *batch, ps_entry *entry, json_t *custom_id,
                          const ps_refusal *why, ps_error *err)
{
    if (++batch->counts.n_failed <= MAX_SHOWN_ERRORS)
        ps_monitor_notice(batch->config.monitor, "%s, line %u: %s", batch->input.lines.name,
                          entry->line, why->error.message);
    entry->state = PS_ENTRY_REFUSED;
    const uint32_t error = ps_entry_error(ps_record_error_mark(entry->line, custom_id, why));
    if (entry->error == error) {
        batch->n_stale--;
        return PS_OK;
    }
    entry->error = error;
    return ps_output_append(&batch->output,
                            ps_record_error(&batch->stamp, entry->line, custom_id, why), err);
}

static bool loses_bytes(const ps_request *request)
{
    for (uint32_t i = 0; i < request->n_prompts; i++)
        if (request->prompts[i].tokens.n_lost_bytes)
            return true;
    return false;
}

static ps_status check_line(ps_batch *batch, ps_pending *pending, ps_batch_see_fn *see,
                            void *context, ps_error *err)
{
    const ps_status status =
        pending->request ? see(context, pending->request, &pending->why) : PS_BAD_INPUT;
    PS_TRY(unless_refused(status, &pending->why, err));
    if (status != PS_OK)
        return ps_batch_refuse(batch, pending->entry, pending->custom_id, &pending->why, err);
    pending->entry->error = 0; /* any record of one is stale */
    batch->counts.n_to_do++;
    return PS_OK;
}

static ps_status check_lines(ps_batch *batch, ps_batch_see_fn *see, void *context, ps_error *err)
{
    uint32_t n_lossy = 0, first_lossy = 0;
    PS_TRY(rewind_input(batch, err));
    for (bool is_over = false; !is_over;) {
        ps_pending pending;
        ps_status status = ps_batch_read(batch, &pending, err);
        is_over = !pending.entry;
        if (status == PS_OK && !is_over)
            status = check_line(batch, &pending, see, context, err);
        if (status == PS_OK && !is_over && pending.request &&
            pending.entry->state == PS_ENTRY_TO_DO && loses_bytes(pending.request) && !n_lossy++)
            first_lossy = pending.entry->line;
        ps_pending_clear(&pending);
        PS_TRY(status);
        PS_TRY(show_progress(batch, "checking requests", is_over, err));
    }
    if (n_lossy)
        ps_monitor_notice(batch->config.monitor,
                          "the model's vocabulary cannot spell some bytes in %u of the requests, "
                          "first on line %u",
                          n_lossy, first_lossy);
    return PS_OK;
}

static ps_status check_unchanged(const ps_batch *batch, ps_error *err)
{
    if (batch->has_changed)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s changed while it was being read; run the same command to go on",
                       batch->input.lines.name);
    return PS_OK;
}

ps_status ps_batch_check(ps_batch *batch, ps_batch_see_fn *see, void *context, ps_error *err)
{
    PS_TRY(list_lines(batch, err));
    PS_TRY(ps_resume_read(batch, err));
    if (batch->config.set_defaults)
        PS_TRY(batch->config.set_defaults(context, batch->stamp.has_old_defaults, err));
    PS_TRY(check_lines(batch, see, context, err));
    PS_TRY(check_unchanged(batch, err));
    PS_TRY(ps_resume_tidy(batch, err));
    return rewind_input(batch, err);
}

ps_status ps_batch_conclude(ps_batch *batch, ps_error *err)
{
    PS_TRY(ps_output_sync(&batch->output, err));
    PS_TRY(check_unchanged(batch, err));
    if (ps_input_has_changed(&batch->input))
        ps_monitor_notice(batch->config.monitor,
                          "%s has changed since it was read; run the same command for what is new",
                          batch->input.lines.name);
    return PS_OK;
}

ps_batch_counts ps_batch_count(const ps_batch *batch)
{
    return batch->counts;
}

size_t ps_batch_memory_bytes(const ps_batch *batch)
{
    return ps_index_memory_bytes(&batch->index) + batch->input.lines.capacity +
           batch->output.lines.capacity;
}
