#include "cli/task.h"

#include <sys/random.h>

#include "text/stream.h"

ps_status ps_options_task(ps_task *task, const ps_options *options, ps_error *err)
{
    ps_stream *stream;
    PS_TRY(ps_sampler_check(&options->sampling, err));
    PS_TRY(ps_stream_create(&stream, options->stops.items, options->stops.count, err));
    ps_stream_destroy(stream);
    *task = (ps_task){
        .max_tokens = (uint32_t)options->n_predict,
        .sampling = options->sampling,
        .stops = options->stops.items,
        .n_stops = options->stops.count,
        .penalises_prompt = true,
        .ignores_end = options->ignore_eos,
    };
    task->sampling.repeat_last_n = (uint32_t)options->repeat_last_n;
    if (options->sampling.seed != PS_UNSET)
        return PS_OK;
    uint32_t fresh = 0;
    if (getentropy(&fresh, sizeof fresh) != 0)
        return ps_fail(err, PS_IO, "cannot draw a random seed; give --seed");
    task->sampling.seed = fresh;
    return PS_OK;
}
