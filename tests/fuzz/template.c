/* A template, rendered with the variables of variables.json. */
#include "tests/fuzz/fuzz.h"

#include "text/jinja/jinja.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static json_t *own, *foreign;
    if (!own) {
        own = json_pack("{ss ss sb}", "bos_token", "<s>", "eos_token", "</s>",
                        "add_generation_prompt", true);
        foreign = json_load_file("variables.json", JSON_ALLOW_NUL, NULL);
        check(own && foreign);
    }
    ps_error err;
    ps_jinja *jinja;
    if (!succeeds(ps_jinja_create(&jinja, (const char *)data, size, &err)))
        return 0;
    ps_jinja_text out;
    /* The message of raise_exception is the template's, and may be empty. */
    if (ps_jinja_render(jinja, own, foreign, &out, &err) == PS_OK) {
        check(fuzz_is_utf8(out.text, out.length) && !out.text[out.length]);
        for (size_t at = 0; at < out.length; at++)
            check(out.is_foreign[at] <= 1);
        fuzz_accept();
    }
    ps_jinja_text_free(&out);
    ps_jinja_destroy(jinja);
    return 0;
}
