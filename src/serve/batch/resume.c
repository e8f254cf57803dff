/* Reads an output back, to find whether it is this job's, and what is left to do. */
#include <inttypes.h>

#include "serve/batch/state.h"

typedef struct {
    uint64_t whole_bytes;   /* all but a torn last line */
    uint32_t first_unknown; /* the line of an error whose custom_id the input lacks */
    bool has_ours;          /* some record's custom_id is in the input */
} findings;

static ps_status refuse_output(const ps_batch *batch, uint32_t line, const char *advice,
                               ps_error *err)
{
    return ps_fail(err, PS_BAD_INPUT,
                   "%s is not this job's output, and is left as it is: its line %u %s; %sname "
                   "another output",
                   batch->output.lines.name, line, err->message, advice);
}

static ps_status take_answer(ps_batch *batch, const ps_record *record, ps_error *err)
{
    ps_entry *entry = ps_index_find(&batch->index, record->id);
    const char *input = batch->input.lines.name;
    const char *advice = "delete that line, or ";
    if (!entry) {
        ps_error_set(err, "answers \"%s\", which is not in %s", record->name, input);
        advice = "";
    } else if (entry->content != record->mark) {
        ps_error_set(err, "answers another request for \"%s\" than line %u of %s", record->name,
                     entry->line, input);
    } else if (entry->state == PS_ENTRY_ANSWERED) {
        ps_error_set(err, "answers \"%s\" a second time", record->name);
    } else if (entry->state == PS_ENTRY_ELSEWHERE) {
        ps_error_set(err, "answers \"%s\", which has moved to another shard", record->name);
        advice = "put the input's lines back in their places, or ";
    } else {
        entry->state = PS_ENTRY_ANSWERED;
        batch->counts.n_earlier++;
        return PS_OK;
    }
    return refuse_output(batch, batch->output.lines.number, advice, err);
}

static ps_status read_record(ps_batch *batch, ps_record *record, ps_error *err)
{
    const ps_lines *lines = &batch->output.lines;
    const ps_progress progress = {"reading results", lines->end, batch->output.bytes, true};
    PS_TRY(ps_monitor_progress(batch->config.monitor, progress, err));
    const ps_status status = ps_record_read(record, lines, &batch->stamp, err);
    return status == PS_BAD_INPUT ? refuse_output(batch, lines->number, "", err) : status;
}

static ps_status take_line(ps_batch *batch, findings *found, ps_error *err)
{
    const ps_lines *lines = &batch->output.lines;
    ps_record record;
    PS_TRY(read_record(batch, &record, err));
    batch->stamp.has_old_defaults |= record.has_old_defaults;
    if (ps_index_find(&batch->index, record.id))
        found->has_ours = true;
    else if (record.id && !found->first_unknown)
        found->first_unknown = lines->number;

    if (record.kind == PS_RECORD_ANSWER)
        return take_answer(batch, &record, err);
    if (record.kind == PS_RECORD_TORN && !lines->has_newline)
        found->whole_bytes = lines->begin;
    else
        batch->n_stale++; /* until the check finds the same error */
    ps_entry *entry = ps_index_at_line(&batch->index, record.line);
    if (entry)
        entry->error = ps_entry_error(record.mark);
    return PS_OK;
}

ps_status ps_resume_read(ps_batch *batch, ps_error *err)
{
    ps_output *output = &batch->output;
    if (!output->is_file)
        return PS_OK;
    findings found = {.whole_bytes = output->bytes};
    PS_TRY(ps_lines_rewind(&output->lines, err));
    for (;;) {
        PS_TRY(ps_lines_next(&output->lines, err));
        if (!output->lines.text)
            break;
        PS_TRY(take_line(batch, &found, err));
    }
    /* Errors may be for lines since mended or deleted, but something must tie them to the input. */
    if (found.first_unknown && !found.has_ours) {
        ps_error_set(err, "is for a request that is not in %s", batch->input.lines.name);
        return refuse_output(batch, found.first_unknown, "", err);
    }
    if (found.whole_bytes < output->bytes)
        ps_monitor_notice(batch->config.monitor, "the last line of %s was torn, and is done again",
                          output->lines.name);
    return ps_output_cut(output, found.whole_bytes, err);
}

static ps_status is_current(void *context, bool *keeps, ps_error *err)
{
    ps_batch *batch = context;
    ps_record record;
    PS_TRY(read_record(batch, &record, err));
    ps_entry *entry = ps_index_at_line(&batch->index, record.line);
    const bool holds =
        entry && entry->state == PS_ENTRY_REFUSED && entry->error == ps_entry_error(record.mark);
    if (holds)
        entry->error = 0; /* so that a second copy goes */
    *keeps = holds || record.kind == PS_RECORD_ANSWER;
    return PS_OK;
}

ps_status ps_resume_tidy(ps_batch *batch, ps_error *err)
{
    if (!batch->n_stale)
        return PS_OK;
    PS_TRY(ps_output_rewrite(&batch->output, is_current, batch, err));
    ps_monitor_notice(batch->config.monitor,
                      "took outdated errors and torn lines out of %s: %" PRIu64,
                      batch->output.lines.name, batch->n_stale);
    return PS_OK;
}
