#include "cli/subjects.h"

#include <stdlib.h>
#include <string.h>

#include "hub/choose.h"

static ps_status add(ps_subjects *subjects, ps_subject **added, ps_error *err)
{
    ps_subject *items = reallocarray(subjects->items, subjects->count + 1, sizeof *items);
    if (!items)
        return ps_fail_memory(err, "a list of models");
    subjects->items = items;
    *added = memset(&items[subjects->count++], 0, sizeof *items);
    return PS_OK;
}

static ps_status read_file(ps_subject *subject, const char *path, ps_error *err)
{
    const ps_hub_quant quant = ps_choose_quant_of(basename(path));
    subject->name = strdup(path);
    subject->path = strdup(path);
    subject->quant = quant.text[0] ? strdup(quant.text) : NULL;
    if (!subject->name || !subject->path)
        return ps_fail_memory(err, "a path");
    ps_gguf *gguf;
    PS_TRY(ps_gguf_open(&gguf, path, err));
    const ps_status status = ps_outline_from_gguf(&subject->outline, gguf, err);
    ps_gguf_close(gguf);
    return status;
}

ps_status ps_subjects_read(ps_subjects *subjects, const ps_options *options,
                           const ps_monitor *monitor, ps_error *err)
{
    (void)monitor;
    const ps_outline_facts facts = {options->size == PS_UNSET ? 0 : options->size,
                                    options->params * 1e9, options->active_params * 1e9,
                                    options->layers};
    const bool has_sizes = options->size != PS_UNSET || facts.n_params != 0 ||
                           facts.n_active_params != 0 || facts.n_layers;
    if (has_sizes == (options->model != NULL))
        return ps_fail(err, PS_USAGE, "give either -m, or --size and --params");
    ps_subject *subject;
    PS_TRY(add(subjects, &subject, err));
    return has_sizes ? ps_outline_from_facts(&subject->outline, &facts, err)
                     : read_file(subject, options->model, err);
}

void ps_subjects_free(ps_subjects *subjects)
{
    for (ps_subject *item = subjects->items; item && item < subjects->items + subjects->count;
         item++) {
        free(item->name);
        free(item->quant);
        free(item->path);
        ps_outline_free(&item->outline);
    }
    free(subjects->items);
    *subjects = (ps_subjects){0};
}
