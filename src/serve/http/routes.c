/* The table of routes, and those that only describe the server. */
#include <string.h>

#include "serve/api/text.h"
#include "serve/http/exchange.h"

static enum MHD_Result answer_health(ps_exchange *x)
{
    if (ps_request_queue_read(x->service->queue).is_draining)
        return ps_send_draining(x);
    return ps_send_json(x, MHD_HTTP_OK, json_pack("{ss}", "status", "ok"));
}

static enum MHD_Result answer_props(ps_exchange *x)
{
    return ps_send_json(x, MHD_HTTP_OK, json_deep_copy(x->service->props));
}

static json_t *model_json(const ps_service *service)
{
    return json_pack("{so ss sI ss si}", "id", ps_json_of_string(service->model->name), "object",
                     "model", "created",
                     json_integer_value(json_object_get(service->props, "started")), "owned_by",
                     "penstock", "max_model_len", (int)service->model->context);
}

static enum MHD_Result answer_models(ps_exchange *x)
{
    return ps_send_json(x, MHD_HTTP_OK,
                        json_pack("{ss s[o]}", "object", "list", "data", model_json(x->service)));
}

/* By any name, as the other routes take any. */
static enum MHD_Result answer_model(ps_exchange *x)
{
    return ps_send_json(x, MHD_HTTP_OK, model_json(x->service));
}

static json_t *spelling(const ps_tokenizer *tokenizer, int32_t token)
{
    return ps_json_of_string(token == PS_NO_TOKEN ? NULL : ps_tokenizer_spelling(tokenizer, token));
}

static enum MHD_Result answer_tokenizer_info(ps_exchange *x)
{
    const ps_api_model *model = x->service->model;
    const ps_tokenizer *tokenizer = model->tokenizer;
    return ps_send_json(
        x, MHD_HTTP_OK,
        json_pack("{so so so}", "bos_token", spelling(tokenizer, ps_tokenizer_bos(tokenizer)),
                  "eos_token", spelling(tokenizer, ps_tokenizer_eos(tokenizer)), "chat_template",
                  ps_json_of_string(model->chat ? ps_chat_format_source(model->chat) : NULL)));
}

/* A path that ends in a slash stands for all below it. */
static const ps_route_entry routes[] = {
    {PS_COMPLETIONS_PATH, "POST", ps_answer_completion, false},
    {PS_CHAT_PATH, "POST", ps_answer_completion, false},
    {"/v1/models", "GET", answer_models, false},
    {"/v1/models/", "GET", answer_model, false},
    {"/tokenize", "POST", ps_answer_tokenize, false},
    {"/detokenize", "POST", ps_answer_detokenize, false},
    {"/tokenizer_info", "GET", answer_tokenizer_info, false},
    {"/health", "GET", answer_health, true},
    {"/v1/health", "GET", answer_health, true},
    {"/props", "GET", answer_props, false},
    {"/metrics", "GET", ps_answer_metrics, false},
};

const ps_route_entry *ps_route_find(const char *path)
{
    for (const ps_route_entry *route = routes; route < routes + PS_COUNT(routes); route++) {
        const size_t length = strlen(route->path);
        if (strncmp(path, route->path, length) != 0)
            continue;
        if (route->path[length - 1] == '/' || !path[length] || strcmp(path + length, "/") == 0)
            return route;
    }
    return NULL;
}
