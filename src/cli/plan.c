/* penstock plan: predicts rates, on this machine or a described one. It measures nothing. */
#include "cli/plan.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memstream.h"
#include "base/size.h"
#include "cli/commands.h"
#include "cli/outputs.h"
#include "plan/host.h"
#include "runtime/experts.h"
#include "runtime/rates.h"

enum { USUAL_PROMPT = 512, USUAL_GENERATION = 128 };

typedef struct {
    const ps_options *options;
    ps_console *console;
    ps_devices devices; /* only for this machine */
    ps_subjects subjects, drafts;
    ps_answer common; /* what the answers share */
    ps_answer *answers;
    bool lacked_memory;
} job;

static ps_status check_ranges(const ps_options *options, ps_error *err)
{
    const struct {
        const char *flag;
        uint64_t value, most;
    } counts[] = {
        {"-p", options->n_prompt, PS_MAX_CONTEXT},
        {"-n", options->n_generated, PS_MAX_CONTEXT},
        {"-d", options->depth, PS_MAX_CONTEXT},
        {"-c", options->runtime.context, PS_MAX_CONTEXT},
        {"-np", options->n_parallel, 4096},
        {"-ub", options->runtime.ubatch_rows, 1 << 20},
        {"--draft-nodes", options->runtime.draft_nodes, PS_MAX_DRAFT_NODES},
        {"--gpus", options->gpus, 64},
        {"--cores", options->cores, 4096},
        {"--ram-channels", options->ram_channels, 64},
    };
    for (size_t i = 0; i < PS_COUNT(counts); i++)
        if (counts[i].value != PS_UNSET && counts[i].value > counts[i].most)
            return ps_fail(err, PS_USAGE, "%s takes at most %" PRIu64, counts[i].flag,
                           counts[i].most);
    if (options->target < 0)
        return ps_fail(err, PS_USAGE, "--target takes a rate above 0, in tokens a second");
    return PS_OK;
}

static ps_status read_work(ps_work *work, const ps_options *options, ps_error *err)
{
    *work = (ps_work){
        .kv_types = ps_params_kv_types(&options->runtime),
        .n_prompt = options->n_prompt == PS_UNSET ? USUAL_PROMPT : (uint32_t)options->n_prompt,
        .n_generated =
            options->n_generated == PS_UNSET ? USUAL_GENERATION : (uint32_t)options->n_generated,
        .depth = options->depth,
        .n_sequences = PS_MAX(options->n_parallel, 1),
        .ubatch_rows = options->runtime.ubatch_rows,
        .gpu_layers = options->runtime.gpu_layers,
    };
    /* Defaults give way to a small -c. */
    const uint64_t usual = (uint64_t)work->depth + USUAL_PROMPT + USUAL_GENERATION;
    if (options->n_prompt == PS_UNSET && options->n_generated == PS_UNSET &&
        options->runtime.context < usual && options->runtime.context > work->depth + 1) {
        work->n_generated = (uint32_t)ps_div_up(options->runtime.context - work->depth, 5);
        work->n_prompt = (uint32_t)options->runtime.context - work->depth - work->n_generated;
    }
    work->context = work->depth + work->n_prompt + work->n_generated;
    if (work->context == work->depth)
        return ps_fail(err, PS_USAGE, "-p and -n are both 0, so there is nothing to predict");
    if (work->context > PS_MAX_CONTEXT)
        return ps_fail(err, PS_USAGE, "-d, -p and -n can add up to at most %d", PS_MAX_CONTEXT);
    return PS_OK;
}

/* From what the work needs to what -c asks. */
static ps_status widen_context(ps_work *work, uint64_t asked, const ps_outline *outline,
                               ps_error *err)
{
    if (asked == PS_UNSET)
        return PS_OK;
    const uint32_t context =
        asked ? (uint32_t)asked : PS_MIN(outline->trained_context, PS_MAX_CONTEXT);
    if (!context)
        return ps_fail(err, PS_USAGE,
                       "-c 0 means the model's own context, which is not known; give a number");
    if (context < work->context)
        return ps_fail(err, PS_USAGE,
                       "the context is %u, and -d, -p and -n add up to %u; raise -c or lower them",
                       context, work->context);
    work->context = context;
    return PS_OK;
}

static void set_budget(ps_machine *machine, ps_tier tier, uint64_t bytes, const char *origin)
{
    machine->budgets[tier].bytes = bytes;
    machine->budgets[tier].origin = origin;
}

/* Takes from this machine what the flags left out. */
static ps_status look_around(job *j, ps_error *err)
{
    ps_machine *machine = &j->common.scenario.machine;
    penstock_params opening = j->options->runtime; /* these two do not ask for a GPU here */
    opening.gpu_layers = PS_FILL_BUDGET;
    opening.vram_budget = PS_UNSET;
    PS_TRY(ps_devices_open(&j->devices, &opening, &j->console->monitor, err));
    if (!machine->n_cores)
        machine->n_cores = PS_MIN(j->devices.n_threads, ps_topology_cores(j->devices.topology));
    ps_host_limits host;
    PS_TRY(ps_host_limits_read(&host, "", err));
    if (!machine->bytes[PS_RAM]) {
        machine->bytes[PS_RAM] = PS_MAX(host.ram_bytes, 1);
        set_budget(machine, PS_RAM, ps_host_ram_budget(&host), host.ram_origin);
    }

    ps_device *gpu = j->devices.gpu;
    if (!gpu && machine->bytes[PS_VRAM])
        ps_machine_fit_card(machine, "");
    if (!gpu)
        return PS_OK;
    if (!machine->bytes[PS_VRAM]) {
        size_t free_bytes = 0;
        PS_TRY(gpu->api->free_bytes(gpu, &free_bytes, err));
        machine->bytes[PS_VRAM] = PS_MAX(free_bytes, 1);
        set_budget(machine, PS_VRAM, free_bytes, "free on the GPU");
    }
    ps_machine_fit_card(machine, gpu->name);
    return PS_OK;
}

static ps_status read_machine(job *j, ps_error *err)
{
    const ps_options *options = j->options;
    ps_answer *common = &j->common;
    ps_machine *machine = &common->scenario.machine;
    *machine = (ps_machine){.n_gpus = options->gpus,
                            .n_cores = options->cores,
                            .n_threads = options->runtime.threads,
                            .n_channels = options->ram_channels};
    const ps_machine_words words = {options->gpu, options->vram,     options->pcie,
                                    options->ram, options->ram_type, options->disk_rate};
    PS_TRY(ps_machine_parse(machine, &words, err));
    common->is_here = !options->gpu;
    if (common->is_here)
        PS_TRY(look_around(j, err));
    if (options->runtime.device == PENSTOCK_DEVICE_CPU)
        machine->card = NULL;
    if (options->runtime.device == PENSTOCK_DEVICE_CUDA && !machine->card)
        return ps_fail(err, PS_USAGE, "--device cuda needs a GPU, and --gpu is none");
    const char *own_name = j->devices.gpu ? j->devices.gpu->name : options->gpu;
    if (machine->card)
        snprintf(common->gpu_name, sizeof common->gpu_name, "%s",
                 !machine->is_stand_in ? machine->card->name
                 : own_name            ? own_name
                                       : "a GPU");
    return PS_OK;
}

/* Of the parts that no flag has changed. */
static void recall_rates(ps_answer *answer, const job *j, const ps_monitor *monitor)
{
    const ps_options *options = j->options;
    const ps_subject *subject = answer->subject;
    ps_profile *rates = &answer->scenario.machine.measured;
    *rates = ps_rates_find(&j->devices, &subject->outline.mix, subject->path, monitor);
    const bool is_other_host = options->cores || options->ram_type || options->ram_channels;
    answer->needs_probe = (!is_other_host && rates->processors[PS_RAM].memory_rate == 0) ||
                          (j->devices.gpu && rates->processors[PS_VRAM].memory_rate == 0) ||
                          (!options->disk_rate && rates->disk_rate == 0);
    if (is_other_host)
        rates->processors[PS_RAM] = (ps_processor){0};
    if (is_other_host || options->pcie)
        rates->shared_rate = rates->staging_rate = 0;
    if (options->pcie)
        rates->link_rate = 0;
    if (options->disk_rate)
        rates->disk_rate = 0;
}

static ps_status answer_for(job *j, size_t index, ps_error *err)
{
    const ps_options *options = j->options;
    ps_answer *answer = &j->answers[index];
    *answer = j->common;
    answer->subject = &j->subjects.items[index];
    ps_scenario *scenario = &answer->scenario;
    ps_machine *machine = &scenario->machine;
    ps_outline *outline = &j->subjects.items[index].outline;
    uint32_t n_used = outline->n_used;
    scenario->outline = outline;
    PS_TRY(ps_params_experts_used(&options->runtime, outline->n_experts, &n_used,
                                  index ? NULL : &j->console->monitor, err));
    ps_outline_use_experts(outline, n_used);
    PS_TRY(ps_params_cpu_experts(&options->runtime, outline->n_layers,
                                 &scenario->work.cpu_moe_layers, err));
    PS_TRY(widen_context(&scenario->work, options->runtime.context, scenario->outline, err));
    PS_TRY(ps_answer_take_draft(answer, j->drafts.items, err));
    if (answer->is_here)
        recall_rates(answer, j, index ? NULL : &j->console->monitor);
    ps_machine_complete(machine, j->subjects.items[j->subjects.count - 1].outline.file_bytes);

    const uint64_t asked[PS_DISK] = {options->runtime.vram_budget, options->runtime.ram_budget};
    for (ps_tier tier = 0; tier < PS_DISK; tier++) {
        machine->budgets[tier].is_chosen = asked[tier] <= machine->budgets[tier].bytes;
        if (machine->budgets[tier].is_chosen)
            set_budget(machine, tier, asked[tier], ps_budget_flags[tier]);
    }
    answer->forecast = ps_forecast_make(scenario);
    if (options->target > 0 && (index == j->subjects.count / 2 || options->json))
        return ps_advise(&answer->advice, scenario, options->target, err);
    return PS_OK;
}

static ps_status print_text(const job *j, ps_error *err)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = ps_memstream_open(&text, &length);
    if (!out)
        return ps_fail_memory(err, "the plan");
    ps_status status = ps_answers_print(out, j->answers, j->subjects.count, err);
    if (fclose(out) != 0 || j->lacked_memory)
        status = ps_fail_memory(err, "the plan");
    if (status == PS_OK)
        status = ps_console_write(j->console, text, length, err);
    free(text);
    return status;
}

static ps_status plan(job *j, ps_error *err)
{
    PS_TRY(check_ranges(j->options, err));
    PS_TRY(read_work(&j->common.scenario.work, j->options, err));
    PS_TRY(ps_outputs_check(j->options, err));
    PS_TRY(read_machine(j, err));
    PS_TRY(ps_plan_draft_read(&j->drafts, j->options, &j->console->monitor, err));
    PS_TRY(ps_subjects_read(&j->subjects, j->options, &j->console->monitor, err));
    j->answers = calloc(j->subjects.count, sizeof *j->answers);
    if (!j->answers)
        return ps_fail_memory(err, "the plan");
    for (size_t i = 0; i < j->subjects.count; i++)
        PS_TRY(answer_for(j, i, err));
    if (j->lacked_memory)
        return ps_fail_memory(err, "the plan");
    if (j->options->html_path)
        PS_TRY(ps_answers_write_page(j->answers, j->subjects.count, j->options->html_path, err));
    if (!j->options->json)
        return print_text(j, err);
    return ps_write_json(ps_console_writer(j->console),
                         ps_answers_json(j->answers, j->subjects.count), JSON_INDENT(2), err);
}

ps_status ps_command_plan(const ps_options *options, ps_console *console, ps_error *err)
{
    job j = {.options = options, .console = console, .common.options = options};
    j.common.scenario.lacked_memory = &j.lacked_memory;
    const ps_status status = plan(&j, err);
    for (size_t i = 0; j.answers && i < j.subjects.count; i++)
        ps_forecast_free(&j.answers[i].forecast);
    free(j.answers);
    ps_subjects_free(&j.subjects);
    ps_subjects_free(&j.drafts);
    ps_devices_close(&j.devices);
    return status;
}
