/* penstock.h as a client of the shared library sees it. Takes a random model with a chat template.
 */
#include <stdio.h>

#include "penstock.h"
#include "tests/support/unit.h"

enum { N_TOKENS = 12, CONTEXT = 128 };

typedef struct {
    int32_t tokens[N_TOKENS];
    size_t n_tokens, n_texts, n_finishes;
    char failure[256];
    const void *cancels; /* at its first text */
} reply;

static const char *model;
static penstock_session *session;
static penstock_error err;
static int32_t *prompt;
static size_t n_prompt;
static char notices[8192];
static bool stops_work;

static void note(void *context, const char *text)
{
    (void)context;
    snprintf(notices + strlen(notices), sizeof notices - strlen(notices), "%s\n", text);
}

static bool goes_on(void *context, const penstock_progress *progress)
{
    (void)context, (void)progress;
    return !stops_work;
}

static penstock_status take_text(void *context, const char *text, size_t length, penstock_error *e)
{
    (void)text, (void)length, (void)e;
    reply *r = context;
    r->n_texts++;
    if (r->cancels)
        penstock_cancel(session, r->cancels);
    return PENSTOCK_OK;
}

static penstock_status take_result(void *context, const penstock_result *result, penstock_error *e)
{
    (void)e;
    reply *r = context;
    r->n_finishes++;
    snprintf(r->failure, sizeof r->failure, "%s", result->failure ? result->failure : "");
    for (r->n_tokens = 0; !result->failure && r->n_tokens < result->n_tokens; r->n_tokens++)
        r->tokens[r->n_tokens] = result->tokens[r->n_tokens];
    return PENSTOCK_OK;
}

static penstock_params usual_params(void)
{
    penstock_params params;
    penstock_params_init(&params, sizeof params);
    params.model = model;
    params.device = PENSTOCK_DEVICE_CPU;
    params.threads = 1;
    params.context = CONTEXT;
    return params;
}

static penstock_request request_for(reply *r)
{
    penstock_request request;
    penstock_request_init(&request, sizeof request);
    request.prompt = prompt;
    request.n_prompt = n_prompt;
    request.max_tokens = N_TOKENS;
    request.ignore_eos = true;
    request.seed = 7;
    request.on_text = take_text;
    request.on_finish = take_result;
    request.context = r;
    return request;
}

static int open_session(void **state)
{
    (void)state;
    const penstock_params params = usual_params();
    stops_work = false;
    notices[0] = '\0';
    assert_ok(penstock_open(&session, &params, &(penstock_monitor){note, goes_on, NULL}, &err));
    assert_ok(penstock_tokenize(session, "the water", 9, &prompt, &n_prompt, &err));
    return 0;
}

static int close_session(void **state)
{
    (void)state;
    free(prompt);
    return penstock_close(session, NULL);
}

static void load_for(size_t n_sequences)
{
    const penstock_workload workload = {sizeof workload, .n_sequences = n_sequences};
    assert_ok(penstock_plan(session, &workload, NULL, &err));
    assert_ok(penstock_load(session, &err));
}

static void submit(reply *r)
{
    const penstock_request request = request_for(r);
    assert_ok(penstock_submit(session, &request, &err));
}

static penstock_status run_all(void)
{
    for (bool is_idle = false; !is_idle;)
        PS_TRY(penstock_step(session, &is_idle, &err));
    return PENSTOCK_OK;
}

static void text_goes_to_tokens_and_back(void **state)
{
    (void)state;
    char *text;
    size_t length;
    assert_ok(penstock_detokenize(session, prompt, n_prompt, &text, &length, &err));
    assert_string_equal(text + (*text == ' '), "the water");
    free(text);
    assert_ok(penstock_detokenize(session, (int32_t[]){-1, INT32_MAX}, 2, &text, &length, &err));
    assert_int_equal(length, 0);
    free(text);

    int32_t *tokens;
    penstock_message chat[] = {{"system", "be brief"}, {"user", "why"}};
    assert_ok(penstock_tokenize_chat(session, chat, 2, &tokens, &length, &err));
    assert_ok(penstock_detokenize(session, tokens, length, &text, &length, &err));
    assert_true(strstr(text, "be brief") && strstr(text, "why"));
    free(text);
    free(tokens);
    chat[1].content = "\xFF";
    assert_fails(penstock_tokenize_chat(session, chat, 2, &tokens, &length, &err), PS_USAGE, "[1]");
    chat[0].role = NULL;
    assert_fails(penstock_tokenize_chat(session, chat, 2, &tokens, &length, &err), PS_USAGE, "[0]");
    assert_null(tokens);
}

static void requests_give_the_same_tokens_alone_and_together(void **state)
{
    (void)state;
    reply replies[6] = {0};
    load_for(1);
    submit(replies);
    assert_ok(run_all());
    load_for(3);
    for (size_t i = 1; i < 6; i++)
        submit(&replies[i]);
    assert_ok(run_all());
    for (size_t i = 0; i < 6; i++) {
        assert_true(replies[i].n_finishes == 1 && replies[i].n_tokens == N_TOKENS);
        assert_memory_equal(replies[i].tokens, replies->tokens, sizeof replies->tokens);
    }
    assert_string_equal(notices, "");
}

static void a_cancelled_request_is_heard_of_no_more(void **state)
{
    (void)state;
    reply itself = {.cancels = &itself}, running = {0}, waiting = {0}, victim = {0};
    reply survivor = {.cancels = &victim};
    load_for(4);
    reply *const all[] = {&itself, &running, &survivor, &victim, &waiting};
    for (size_t i = 0; i < 5; i++)
        submit(all[i]);
    assert_ok(penstock_step(session, &(bool){0}, &err));
    const size_t n_texts = running.n_texts;
    penstock_cancel(session, &running);
    penstock_cancel(session, &waiting);
    penstock_cancel(session, notices);
    assert_ok(run_all());
    assert_true(itself.n_texts == 1 && running.n_texts == n_texts && !waiting.n_texts);
    for (size_t i = 0; i < 5; i++)
        assert_int_equal(all[i]->n_finishes, all[i] == &survivor);
}

static penstock_status meddle(void *context, const penstock_result *result, penstock_error *e)
{
    (void)result, (void)e;
    assert_fails(penstock_step(session, &(bool){0}, &err), PS_USAGE, "callback");
    assert_fails(penstock_plan(session, NULL, NULL, &err), PS_USAGE, "callback");
    assert_fails(penstock_close(session, &err), PS_USAGE, "callback");
    assert_fails(penstock_load(session, &err), PS_USAGE, "plan");
    submit(context);
    return PENSTOCK_OK;
}

static void a_callback_may_submit_but_not_step(void **state)
{
    (void)state;
    reply next = {0};
    penstock_request request = request_for(&next);
    request.on_finish = meddle;
    load_for(1);
    assert_ok(penstock_submit(session, &request, &err));
    assert_ok(run_all());
    assert_int_equal(next.n_tokens, N_TOKENS);
}

static void a_stopped_session_can_be_loaded_again(void **state)
{
    (void)state;
    reply dropped = {0}, later = {0};
    load_for(1);
    submit(&dropped);
    stops_work = true;
    assert_fails(run_all(), PS_INTERRUPTED, "interrupted");
    assert_fails(run_all(), PS_USAGE, "a loaded session");
    stops_work = false;
    load_for(1);
    submit(&later);
    assert_ok(run_all());
    assert_true(!dropped.n_finishes && later.n_tokens == N_TOKENS);
    submit(&dropped); /* for closing to free */
}

static void one_request_can_fail_alone(void **state)
{
    (void)state;
    reply unknown = {0}, unplanned = {0}, good = {0};
    penstock_request request = request_for(&good);
    request.max_tokens = 1;
    const penstock_placement *placement;
    const penstock_workload workload = {sizeof workload, .request = &request};
    assert_ok(penstock_plan(session, &workload, &placement, &err));
    assert_true(placement->context == CONTEXT && placement->ram_layers && !placement->vram_bytes);
    assert_ok(penstock_load(session, &err));
    submit(&unplanned);
    assert_ok(penstock_submit(session, &request, &err));
    request = request_for(&unknown);
    request.prompt = (const int32_t[]){-5};
    request.n_prompt = 1;
    assert_ok(penstock_submit(session, &request, &err));
    assert_ok(run_all());
    assert_true(good.n_tokens == 1 && strstr(unplanned.failure, "no memory was set aside"));
    assert_non_null(strstr(unknown.failure, "token -5"));
    request.on_finish = NULL;
    assert_ok(penstock_submit(session, &request, &err));
    assert_fails(run_all(), PS_BAD_INPUT, "token -5");
}

#define assert_open_refuses(change, words)                                                         \
    do {                                                                                           \
        penstock_params params = usual_params();                                                   \
        penstock_session *other = session;                                                         \
        params.change;                                                                             \
        assert_fails(penstock_open(&other, &params, NULL, &err), PS_USAGE, words);                 \
        assert_null(other);                                                                        \
    } while (0)

static void bad_params_are_named(void **state)
{
    (void)state;
    assert_open_refuses(size = 0, "params.size is 0");
    assert_open_refuses(size = 12, "params.size is 12");
    assert_open_refuses(size += 8, "use a newer library");
    assert_open_refuses(model = NULL, "params.model");
    assert_open_refuses(hub_file = "a.gguf", "params.hub_file");
    assert_open_refuses(device = 3, "params.device");
    assert_open_refuses(mode = UINT32_MAX, "params.mode");
    assert_open_refuses(key_type = 2, "params.key_type");
    assert_open_refuses(value_type = 2, "params.value_type");
    assert_open_refuses(gpu_layers = -2, "params.gpu_layers");
    assert_open_refuses(threads = UINT32_MAX, "params.threads");
    assert_open_refuses(ring_depth = 0, "params.ring_depth");
    assert_open_refuses(ring_depth = 65, "params.ring_depth");
    assert_open_refuses(n_checkpoints = 1ULL << 40, "params.n_checkpoints");
    assert_open_refuses(draft_nodes = UINT32_MAX, "params.draft_nodes");
    assert_open_refuses(experts_used = 2, "params.experts_used");
}

#define assert_submit_refuses(change, status, words)                                               \
    do {                                                                                           \
        penstock_request request = request_for(NULL);                                              \
        request.change;                                                                            \
        assert_fails(penstock_submit(session, &request, &err), status, words);                     \
    } while (0)

static void bad_requests_and_workloads_are_refused(void **state)
{
    (void)state;
    const penstock_workload many = {sizeof many, .n_sequences = SIZE_MAX};
    const penstock_workload heavy = {sizeof heavy, .held_bytes = SIZE_MAX};
    assert_fails(penstock_plan(session, &many, NULL, &err), PS_USAGE, "workload.n_sequences");
    assert_fails(penstock_plan(session, &heavy, NULL, &err), PS_USAGE, "workload.held_bytes");
    assert_fails(penstock_plan(session, &(penstock_workload){0}, NULL, &err), PS_USAGE, ".size");
    assert_fails(penstock_load(session, &err), PS_USAGE, "plan");
    assert_submit_refuses(seed = 1, PS_USAGE, "a loaded session");
    load_for(1);
    assert_fails(penstock_load(session, &err), PS_USAGE, "not yet loaded");
    assert_submit_refuses(size += 8, PS_USAGE, "request.size");
    assert_submit_refuses(prompt = NULL, PS_USAGE, "request.prompt");
    assert_submit_refuses(n_prompt = 0, PS_USAGE, "request.prompt");
    assert_submit_refuses(n_prompt = SIZE_MAX, PS_USAGE, "request.prompt");
    assert_submit_refuses(n_prompt = CONTEXT + 1, PS_BAD_INPUT, "raise params.context");
    assert_submit_refuses(max_tokens = -2, PS_USAGE, "request.max_tokens");
    assert_submit_refuses(top_k = -1, PS_USAGE, "request.top_k");
    assert_submit_refuses(repeat_last_n = -2, PS_USAGE, "request.repeat_last_n");
    assert_submit_refuses(temperature = -1, PS_USAGE, "temperature");
    const char *const stops[] = {"", NULL};
    assert_submit_refuses(stops = stops, PS_USAGE, "stop string");
}

static void null_is_refused_everywhere(void **state)
{
    (void)state;
    penstock_session *other;
    load_for(1);
    penstock_params_init(NULL, sizeof(penstock_params));
    penstock_request_init(NULL, sizeof(penstock_request));
    penstock_cancel(NULL, NULL);
    assert_ok(penstock_close(NULL, NULL));
    assert_int_equal(penstock_open(NULL, NULL, NULL, NULL), PS_USAGE);
    assert_fails(penstock_open(&other, NULL, NULL, &err), PS_USAGE, "penstock_open needs");
    penstock_session *const sessions[] = {NULL, session};
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(penstock_tokenize(sessions[i], NULL, 1, NULL, NULL, NULL), PS_USAGE);
        assert_int_equal(penstock_tokenize_chat(sessions[i], NULL, 1, NULL, NULL, NULL), PS_USAGE);
        assert_int_equal(penstock_detokenize(sessions[i], NULL, 1, NULL, NULL, NULL), PS_USAGE);
        assert_int_equal(penstock_submit(sessions[i], NULL, NULL), PS_USAGE);
        assert_int_equal(penstock_step(sessions[i], NULL, NULL), PS_USAGE);
    }
    assert_int_equal(penstock_plan(NULL, NULL, NULL, NULL), PS_USAGE);
    assert_int_equal(penstock_load(NULL, NULL), PS_USAGE);
}

/* What lies beyond an older program's struct is neither written nor read. */
static void a_smaller_struct_gets_defaults(void **state)
{
    (void)state;
    penstock_params params;
    memset(&params, 0x55, sizeof params);
    penstock_params_init(&params, offsetof(penstock_params, threads));
    assert_int_equal(params.threads, 0x55555555);
    params.model = model;
    params.device = PENSTOCK_DEVICE_CPU;
    params.verbose = true;
    penstock_session *other;
    assert_ok(penstock_open(&other, &params, &(penstock_monitor){.notice = note}, &err));
    assert_ok(penstock_plan(other, &(penstock_workload){sizeof(size_t), .n_sequences = SIZE_MAX},
                            NULL, &err));
    assert_ok(penstock_load(other, &err));
    assert_non_null(strstr(notices, "; context 1024;"));
    assert_ok(penstock_close(other, &err));
}

static void a_small_budget_names_the_least_that_works(void **state)
{
    (void)state;
    penstock_params params = usual_params();
    params.ram_budget = 1;
    penstock_session *other;
    assert_ok(penstock_open(&other, &params, NULL, &err));
    assert_fails(penstock_plan(other, NULL, NULL, &err), PS_OVER_BUDGET, "is params.ram_budget = ");
    assert_fails(penstock_load(other, &err), PS_USAGE, "plan");
    assert_ok(penstock_close(other, &err));
}

static void extreme_params_run_or_are_refused(void **state)
{
    (void)state;
    penstock_params all[6];
    for (size_t i = 0; i < 6; i++)
        all[i] = usual_params();
    all[0].ubatch_rows = UINT32_MAX;
    all[1].gpu_layers = INT32_MAX;
    all[2].n_cpu_moe = UINT64_MAX - 1;
    all[3].context = UINT64_MAX - 1;
    all[4].ram_budget = 0;
    all[5].context = 1;
    for (size_t i = 0; i < 6; i++) {
        reply r = {0};
        const penstock_request request = request_for(&r);
        assert_ok(penstock_close(session, &err));
        assert_ok(penstock_open(&session, &all[i], NULL, &err));
        const bool fails = penstock_plan(session, NULL, NULL, &err) ||
                           penstock_load(session, &err) ||
                           penstock_submit(session, &request, &err) || run_all();
        require(i < 3 ? r.n_tokens == N_TOKENS : fails && strstr(err.message, "params."), "%zu: %s",
                i, err.message);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_session, close_session)

int main(int argc, char **argv)
{
    model = argv[argc - 1];
    const struct CMUnitTest tests[] = {
        TEST(text_goes_to_tokens_and_back),
        TEST(requests_give_the_same_tokens_alone_and_together),
        TEST(a_cancelled_request_is_heard_of_no_more),
        TEST(a_callback_may_submit_but_not_step),
        TEST(a_stopped_session_can_be_loaded_again),
        TEST(one_request_can_fail_alone),
        TEST(bad_params_are_named),
        TEST(bad_requests_and_workloads_are_refused),
        TEST(extreme_params_run_or_are_refused),
        TEST(null_is_refused_everywhere),
        TEST(a_smaller_struct_gets_defaults),
        TEST(a_small_budget_names_the_least_that_works),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
