/* Runs the peer, and keeps what it prints. */
#include <stdlib.h>
#include <string.h>

#include "base/process.h"
#include "base/size.h"
#include "cli/bench.h"
#include "tools/html/markup.h"

/* A result is a few kilobytes, and a verbose log a few hundred. */
enum { KEPT_BYTES = 256 << 10, MAX_BYTES = 64 << 20 };

static ps_status await(ps_process *process, const ps_monitor *monitor, ps_error *err)
{
    for (;;) {
        const bool has_ended = ps_process_poll(process);
        PS_TRY(ps_monitor_progress(monitor, (ps_progress){"peer", 0, 1, false}, err));
        if (has_ended)
            return PS_OK;
        if (ps_process_printed_bytes(process) > MAX_BYTES)
            return ps_fail(err, PS_BAD_INPUT, "the peer was stopped after printing over %s",
                           ps_size_format(MAX_BYTES).text);
    }
}

static char *read_end(const ps_process *process, ps_process_stream stream)
{
    char *bytes = malloc(KEPT_BYTES + 1);
    if (!bytes)
        return NULL;
    const size_t length = ps_process_read_end(process, stream, bytes, KEPT_BYTES + 1);
    for (size_t i = 0; i < length; i++)
        if (bytes[i] == '\0' || bytes[i] == '\r')
            bytes[i] = '\n';
    char *text = ps_markup_plain(bytes);
    free(bytes);
    return text;
}

ps_status ps_child_run(ps_child *child, const char *const *args, bool hides_gpus,
                       const ps_monitor *monitor, ps_error *err)
{
    ps_process process;
    const int error = ps_process_start(&process, args, hides_gpus ? "CUDA_VISIBLE_DEVICES=" : NULL);
    ps_status status =
        !error ? await(&process, monitor, err)
               : ps_fail(err, PS_IO, "cannot run %s: %s; give --peer the path of a llama-bench",
                         args[0], strerror(error));
    if (status == PS_OK) {
        child->status = process.status;
        child->output = read_end(&process, PS_STDOUT);
        child->errors = read_end(&process, PS_STDERR);
        if (!child->output || !child->errors)
            status = ps_fail_memory(err, "the peer's output");
    }
    ps_process_close(&process);
    return status;
}
