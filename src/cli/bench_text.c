/* The real text that bench continues when it drafts: random tokens would give a draft nothing to
 * guess from. */
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "cli/bench.h"
#include "runtime/source.h"

enum { USUAL_DEPTH = 64 };

static const char passage[] =
    "The mill stood where the valley narrowed, and for most of a century it had taken its power "
    "from a pond half a mile upstream. Water left the pond through an iron gate, ran along a ditch "
    "cut into the hillside, and then dropped sixty feet down a pipe to the wheel. Nobody in the "
    "village gave the arrangement much thought until the autumn when the pipe split.\n\n"
    "Margaret Hale, who kept the accounts, was the first to notice. She had walked up before "
    "breakfast to read the gauge, as she did every Monday, and found the path under a foot of mud. "
    "By noon the owner had sent for an engineer from the city. He arrived two days later with a "
    "bad cold and a box of instruments, spent an afternoon tapping the rivets with a small hammer, "
    "and announced that the whole length would have to be replaced before the frost.\n\n"
    "There was not enough money for that, and everyone knew it. At a meeting in the schoolroom, "
    "one farmer proposed that they sell the timber on the common, while another wanted to buy a "
    "second-hand steam engine and be done with water altogether. The blacksmith said nothing for "
    "an hour. Then he asked why the pipe had burst on a quiet night rather than during the spring "
    "floods, and whether anyone had closed the lower valve in a hurry.\n\n"
    "It turned out that someone had. A long column of moving water cannot be stopped at once, the "
    "engineer explained, any more than a loaded train can; its momentum has to go somewhere, and "
    "it goes into the walls of whatever holds it. The usual cure is a tall open tank near the "
    "bottom, in which the water may rise and fall until it has calmed down. Such a tank would cost "
    "a tenth as much as a new pipe, and they could build it themselves if the weather held. Work "
    "began the next morning, and by the end of the first week";

static ps_status encode(ps_bench_text *text, const ps_session *session, ps_error *err)
{
    const ps_options *options = ps_bench_options(session);
    const ps_monitor *monitor = session->monitor;
    const ps_options source = {.prompt = options->prompt_path ? NULL : passage,
                               .prompt_path = options->prompt_path};
    PS_TRY(ps_tokenizer_create(&text->tokenizer, session->gguf, monitor, err));
    ps_prompt prompt = {0};
    ps_status status = ps_options_prompt(&prompt, &source, err);
    if (status == PS_OK)
        status = ps_prompt_encode(&text->tokens, &prompt, text->tokenizer, monitor, err);
    free(prompt.bytes);
    return status;
}

ps_status ps_bench_text_open(ps_bench_text *text, const ps_session *session, uint32_t most_depth,
                             uint32_t most_sequences, ps_error *err)
{
    PS_TRY(encode(text, session, err));
    const size_t n_needed = (size_t)PS_MAX(most_depth, 1) + most_sequences;
    if (text->tokens.count < n_needed)
        return ps_fail(err, PS_USAGE,
                       "the text has %zu tokens, and %zu are needed for -d and -np; give a longer "
                       "one with -f",
                       text->tokens.count, n_needed);
    text->usual_depth = (uint32_t)PS_MIN(text->tokens.count - most_sequences, USUAL_DEPTH);
    return PS_OK;
}

void ps_bench_text_close(ps_bench_text *text)
{
    ps_tokens_free(&text->tokens);
    ps_tokenizer_destroy(text->tokenizer);
}

void ps_bench_text_copy(const ps_bench_text *text, uint32_t sequence, uint32_t n_sequences,
                        int32_t *prompt, uint32_t n_prompt)
{
    const int32_t *ids = text->tokens.ids;
    const size_t n_starts = text->tokens.count - n_prompt + 1;
    memcpy(prompt, ids + sequence * n_starts / n_sequences, n_prompt * sizeof *prompt);
    if (ids[0] == ps_tokenizer_bos(text->tokenizer))
        prompt[0] = ids[0];
}

uint32_t ps_tokens_before_loop(const int32_t *tokens, uint32_t count)
{
    for (uint32_t at = 1; at + PS_LOOP_TOKENS <= count; at++)
        for (uint32_t earlier = 0; earlier < at; earlier++)
            if (memcmp(tokens + earlier, tokens + at, PS_LOOP_TOKENS * sizeof *tokens) == 0)
                return at;
    return UINT32_MAX;
}
