/* The real text that bench continues when it drafts: random tokens would give a draft nothing to
 * predict from. */
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "runtime/prompt.h"
#include "tools/bench/state.h"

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

ps_status ps_bench_text_read(ps_bench *b, ps_error *err)
{
    const char *path = b->files.text_path;
    PS_TRY(ps_tokenizer_create(&b->tokenizer, b->session.gguf, b->monitor, err));
    ps_prompt prompt = {0};
    ps_status status = ps_prompt_read(&prompt, path ? NULL : passage, path, err);
    if (status == PS_OK)
        status = ps_prompt_encode(&b->text, &prompt, b->tokenizer, b->monitor, err);
    free(prompt.bytes);
    PS_TRY(status);

    const size_t most_sequences = ps_list_largest(&b->lists[PS_LIST_PARALLELS]);
    const size_t n_needed = PS_MAX(ps_list_largest(&b->lists[PS_LIST_DEPTHS]), 1) + most_sequences;
    if (b->text.count < n_needed)
        return ps_fail(err, PS_USAGE,
                       "the text has %zu tokens, and %zu are needed for -d and -np; give a longer "
                       "one with -f",
                       b->text.count, n_needed);
    b->usual_depth = (uint32_t)PS_MIN(b->text.count - most_sequences, USUAL_DEPTH);
    return PS_OK;
}

void ps_bench_text_copy(const ps_bench *b, uint32_t sequence, int32_t *prompt, uint32_t n_prompt)
{
    const int32_t *ids = b->text.ids;
    const size_t n_starts = b->text.count - n_prompt + 1;
    memcpy(prompt, ids + sequence * n_starts / b->n_sequences, n_prompt * sizeof *prompt);
    if (ids[0] == ps_tokenizer_bos(b->tokenizer))
        prompt[0] = ids[0];
}
