#include "cli/options.h"

#include <string.h>

#include "base/size.h"
#include "plan/plan.h"

enum {
    RUN = 1 << PS_RUN,
    BENCH = 1 << PS_BENCH,
    IMPORT = 1 << PS_IMPORT,
    PROMPTED = RUN | 1 << PS_TOKENIZE,
    LOADING = RUN | BENCH,
    ALL = (1 << PS_COMMANDS) - 1,
};

#define AT(field) offsetof(ps_options, field)

/* clang-format off */
const ps_option ps_option_table[] = {
    {"-m, --model", "MODEL", PS_TEXT, AT(model), ALL,
     "a GGUF file (any shard), a checkpoint folder, or owner/repo[:quant]"},
    {"-hf, --hf-repo", "NAME", PS_TEXT, AT(hub_name), ALL,
     "owner/repo[:quant] on huggingface.co, even if a path has that name"},
    {"-hff, --hf-file", "FILE", PS_TEXT, AT(hub_file), ALL & ~IMPORT,
     "one GGUF file in that repository"},
    {"--offline", NULL, PS_FLAG, AT(offline), ALL, "use only what is already downloaded"},
    {"-o, --output", "FILE", PS_TEXT, AT(out_path), IMPORT,
     "the GGUF to write (default: in penstock's cache)"},

    {"-p, --prompt", "TEXT", PS_TEXT, AT(prompt), PROMPTED, "the prompt"},
    {"-f, --file", "FILE", PS_TEXT, AT(prompt_path), PROMPTED,
     "the prompt, read byte for byte; - for standard input"},
    {"-n, --n-predict, --predict", "N", PS_LIMIT, AT(n_predict), RUN,
     "most tokens to generate (default: -1, until the model or the context ends)"},
    {"-c, --ctx-size", "N", PS_LONG, AT(context), LOADING,
     "the context (default: what the job needs; 0: the model's)"},
    {"-p, --n-prompt", "N,...", PS_COUNTS, AT(prompt_sizes), BENCH,
     "prompt lengths to time (default: 512; 0: none)"},
    {"-n, --n-gen", "N,...", PS_COUNTS, AT(generation_sizes), BENCH,
     "generation lengths to time (default: 128; 0: none)"},
    {"-r, --repetitions", "N", PS_COUNT_1, AT(repetitions), BENCH, "runs of each (default: 5)"},
    {"-o, --output", "md|json", PS_WORD, AT(format), BENCH, "the results' format (default: md)"},

    {"--temp, --temperature", "X", PS_REAL, AT(sampling.temperature), RUN,
     "temperature (default: 0.8; 0: always the likeliest token)"},
    {"--top-k", "N", PS_COUNT_0, AT(sampling.top_k), RUN, "top-k (default: 40; 0: off)"},
    {"--top-p", "X", PS_REAL, AT(sampling.top_p), RUN, "top-p (default: 0.95; 1: off)"},
    {"--min-p", "X", PS_REAL, AT(sampling.min_p), RUN, "min-p (default: 0.05; 0: off)"},
    {"--repeat-penalty", "X", PS_REAL, AT(sampling.repeat_penalty), RUN,
     "divides the logits of recent tokens (default: 1, off)"},
    {"--presence-penalty", "X", PS_REAL, AT(sampling.presence_penalty), RUN,
     "is taken from the logits of recent tokens (default: 0)"},
    {"--frequency-penalty", "X", PS_REAL, AT(sampling.frequency_penalty), RUN,
     "likewise, once for each occurrence (default: 0)"},
    {"--repeat-last-n", "N", PS_LIMIT, AT(repeat_last_n), RUN,
     "how many tokens are recent (default: 64; -1: all)"},
    {"-s, --seed", "N", PS_LONG, AT(sampling.seed), RUN, "the random seed (default: a fresh one)"},
    {"--stop, -r, --reverse-prompt", "TEXT", PS_TEXTS, AT(stops), RUN,
     "end before this text; may be repeated"},
    {"--ignore-eos", NULL, PS_FLAG, AT(ignore_eos), RUN, "never pick an end token"},

    {"--device", "auto|cuda|cpu", PS_WORD, AT(device), LOADING,
     "where to compute (default: auto, the GPU if one is usable)"},
    {"--mode", "auto|stream|offload", PS_WORD, AT(mode), LOADING,
     "weights outside VRAM cross the link, or run on the CPU (default: auto, the quicker)"},
    {"--vram-budget", "SIZE", PS_SIZE, AT(vram_budget), LOADING,
     "most VRAM to take, such as 10G (default: what is free)"},
    {"--ram-budget", "SIZE", PS_SIZE, AT(ram_budget), LOADING,
     "most RAM to take; the rest streams from disk (default: what is free)"},
    {"-ngl, --n-gpu-layers, --gpu-layers", "N", PS_LAYERS, AT(gpu_layers), LOADING,
     "layers resident in VRAM, or all (default: auto, as many as fit)"},
    {"-t, --threads", "N", PS_COUNT_1, AT(threads), LOADING,
     "threads on the CPU (default: one for each core)"},
    {"-ub, --ubatch-size", "N", PS_COUNT_1, AT(tile_rows), LOADING,
     "rows in one operation; fewer take less memory (default: the device's)"},
    {"--ring-depth", "N", PS_COUNT_1, AT(ring_depth), LOADING,
     "layers in the ring (default: 2; 1: room for one unit, so no overlap)"},

    {"--trace", "FILE", PS_TEXT, AT(trace_path), LOADING,
     "write a timeline of disk, link and compute, for Perfetto"},
    {"--stats", "FILE", PS_TEXT, AT(stats_path), LOADING, "write counts and times as JSON"},
    {"--save-logits", "FILE", PS_TEXT, AT(logits_path), RUN,
     "write the last prompt token's logits as raw float32"},
    {"-h, --help", NULL, PS_FLAG, AT(help), ALL, "show this help"},
};
/* clang-format on */

const size_t ps_option_count = PS_COUNT(ps_option_table);

ps_options ps_options_default(void)
{
    ps_options options = {
        .vram_budget = PS_UNSET,
        .ram_budget = PS_UNSET,
        .gpu_layers = PS_FILL_BUDGET,
        .context = PS_UNSET,
        .ring_depth = 2,
        .n_predict = -1,
        .sampling = ps_sampler_defaults,
        .repeat_last_n = (int32_t)ps_sampler_defaults.repeat_last_n,
        .prompt_sizes = {{512}, 1},
        .generation_sizes = {{128}, 1},
        .repetitions = 5,
    };
    options.sampling.seed = PS_UNSET;
    return options;
}

void ps_options_print(FILE *out, ps_command command)
{
    enum { COLUMN = 28 };
    for (const ps_option *option = ps_option_table; option < ps_option_table + ps_option_count;
         option++) {
        if (!(option->commands & 1U << command))
            continue;
        int width = fprintf(out, "  %s %s", option->names, option->value ? option->value : "");
        if (width >= COLUMN) {
            fputc('\n', out);
            width = 0;
        }
        fprintf(out, "%*s%s\n", COLUMN - width, "", option->help);
    }
}
