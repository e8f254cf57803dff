/* A GGUF header, and all that is made from one. The input is the header, and then a text. */
#include "tests/fuzz/fuzz.h"

#include "model/model.h"
#include "tests/fuzz/outline.h"

static uint64_t file_bytes;

static void check_weight(const ps_weight *weight, size_t image_bytes)
{
    check(!weight->bytes || (weight->offset + weight->bytes <= file_bytes &&
                             weight->at + weight->bytes <= image_bytes));
}

static void check_units(const ps_model *model)
{
    for (const ps_unit *unit = model->units; unit < model->units + model->n_units; unit++)
        for (uint32_t i = 0; !unit->target_unit && i < unit->n_tensors; i++)
            check_weight(&unit->tensors[i].weight, PS_MAX(unit->image.span, model->constant_bytes));
    for (uint32_t i = 0; i < model->shape.n_all_experts; i++)
        for (size_t k = 0; k < PS_EXPERT_WEIGHTS; k++)
            check_weight(
                &model->experts[i].weights[k],
                ps_expert_image(&model->experts[i], (ps_extent[2 * PS_EXPERT_WEIGHTS]){0}).span);
}

static void try_model(const ps_gguf *gguf)
{
    ps_error err;
    ps_model *model;
    const bool runs = succeeds(ps_model_create(&model, gguf, &err));
    for (const ps_model *part = model; part; part = part->own_draft)
        check_units(part);
    if (runs)
        fuzz_accept();
    ps_model_destroy(model);

    ps_outline outline;
    const bool is_outlined = succeeds(ps_outline_from_gguf(&outline, gguf, &err));
    check(is_outlined ? runs == !outline.why_not[0] : !runs);
    if (is_outlined)
        fuzz_check_outline(&outline);
    ps_outline_free(&outline);
}

static void try_vocabulary(const ps_gguf *gguf, const char *text, size_t length)
{
    ps_error err;
    ps_tokenizer *tokenizer;
    if (!succeeds(ps_tokenizer_create(&tokenizer, gguf, NULL, &err)))
        return;
    ps_tokens tokens = {0};
    if (succeeds(ps_tokenizer_encode(tokenizer, text, length, PS_ADD_SPECIAL, &tokens, &err)))
        succeeds(ps_tokenizer_encode_chat(tokenizer, text, length, NULL, &tokens, &err));
    for (size_t i = 0; i < tokens.count; i++)
        check((uint32_t)tokens.ids[i] < ps_tokenizer_size(tokenizer));
    check(succeeds(ps_tokenizer_check_draft(tokenizer, tokenizer, &err)));
    ps_tokens_free(&tokens);
    ps_tokenizer_destroy(tokenizer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* Mostly small, since a large file may ask for much memory, which is slow under ASan. */
    file_bytes = size % 8 ? PS_MIB : (uint64_t)1 << 40;
    FILE *stream = fmemopen((void *)data, size, "r");
    check(stream);
    ps_error err;
    ps_gguf *gguf;
    if (succeeds(ps_gguf_parse(&gguf, stream, file_bytes, "input", &err))) {
        for (const ps_gguf_tensor *t = gguf->tensors; t < gguf->tensors + gguf->n_tensors; t++)
            check(t->offset <= file_bytes && t->bytes <= file_bytes - t->offset &&
                  ps_gguf_find_tensor(gguf, t->name) == t);
        const size_t end = (size_t)ftell(stream);
        try_model(gguf);
        try_vocabulary(gguf, (const char *)data + end, size - end);
        ps_gguf_close(gguf);
    }
    fclose(stream);
    return 0;
}
