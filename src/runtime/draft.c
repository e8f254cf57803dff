#include "runtime/draft.h"

#include "runtime/source.h"
#include "text/tokenizer/tokenizer.h"

ps_status ps_draft_check_vocabulary(const ps_gguf *target, const ps_gguf *draft, ps_error *err)
{
    ps_tokenizer *ours = NULL;
    ps_tokenizer *theirs = NULL;
    ps_status status = ps_tokenizer_create(&ours, target, NULL, err);
    if (status == PS_OK)
        status = ps_tokenizer_create(&theirs, draft, NULL, err);
    if (status == PS_OK)
        status = ps_tokenizer_check_draft(ours, theirs, err);
    ps_tokenizer_destroy(ours);
    ps_tokenizer_destroy(theirs);
    return status;
}

ps_status ps_draft_model_open(ps_draft_model *draft, const penstock_params *params,
                              const ps_model *target, const ps_monitor *monitor, ps_error *err)
{
    if (!params->draft_model) {
        draft->model = params->no_draft ? NULL : target->own_draft;
        return PS_OK;
    }
    const penstock_params named = {.model = params->draft_model, .offline = params->offline};
    PS_TRY(ps_source_open(&draft->gguf, &named, PS_NEEDS_BOTH, monitor, err));
    PS_TRY(ps_model_create(&draft->model, draft->gguf, err));
    return ps_draft_check_vocabulary(target->gguf, draft->gguf, err);
}

void ps_draft_model_close(ps_draft_model *draft)
{
    if (draft->gguf)
        ps_model_destroy(draft->model);
    ps_gguf_close(draft->gguf);
}
