/* DeepSeek's templates print calls and results, and leave it to the system message to say which
 * tools there are. Jinja that runs before the template adds them to that message. So the tags in
 * its example count as the template's own text, and the tools count as the client's. */
#include "text/chat/reader.h"
#include "text/chat/template.h"

/* It is one line, so the template's lines keep their numbers. The example goes between the two. */
static const char before_example[] =
    "{% set tool_listing %}{{ '## Tools\\nYou can call the tools below.\\n' }}"
    "{% for tool in tools %}{% set f = tool.function %}"
    "{{ '\\n### ' ~ f.name ~ '\\nDescription: ' ~ (f.description or '') ~ '\\n\\nParameters: ' }}"
    "{{ (f.parameters or {}) | tojson ~ '\\n' }}{% endfor %}"
    "{{ '\\nWrite a call in exactly this form:\\n";
static const char after_example[] =
    "\\n\\nNAME is one of the names above, and ARGUMENTS is a JSON object that fits the parameters "
    "of that tool. Several calls follow each other inside the outer tags.' }}{% endset %}"
    "{% set n_system = 1 if messages and messages[0].role == 'system' else 0 %}"
    "{% set messages = [{'role': 'system', 'content': (messages[0].content ~ '\\n\\n' "
    "if n_system else '') ~ tool_listing}] + messages[n_system:] %}{{ '' }}";

ps_status ps_template_list_tools(ps_template *t, ps_call_format calls, ps_error *err)
{
    const ps_reply_format *f = &ps_reply_formats[calls];
    json_t *source = json_pack("s+++++++", before_example, f->open, f->syntax->start, f->example,
                               f->syntax->tags.end, f->close, after_example, t->source);
    const ps_span text = ps_span_of(source);
    const ps_status status = source ? ps_jinja_create(&t->with_tools, text.bytes, text.length, err)
                                    : ps_fail_memory(err, "the chat template");
    json_decref(source);
    return status;
}
