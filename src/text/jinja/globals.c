/* The functions that every template can call: Jinja2's, and the two that transformers adds. */
#include <string.h>
#include <time.h>

#include "text/jinja/builtin.h"

enum { MAX_DATE_BYTES = 256, DATE_STEPS = 200 };

static value range(const call *k)
{
    py_range *r = ps_jinja_alloc(k->c, sizeof *r);
    const bool has_start = k->a[1].kind != PY_MISSING;
    r->start = has_start ? ps_py_integer(k->c, k->a[0]) : 0;
    r->stop = ps_py_integer(k->c, k->a[has_start]);
    r->step = k->a[2].kind ? ps_py_integer(k->c, k->a[2]) : 1;
    if (!r->step)
        ps_jinja_fail(k->c, "a range's step is zero");
    const int64_t low = r->step > 0 ? r->start : r->stop, high = r->step > 0 ? r->stop : r->start;
    const uint64_t pace = r->step > 0 ? (uint64_t)r->step : -(uint64_t)r->step;
    const uint64_t count = low < high ? ((uint64_t)high - low - 1) / pace + 1 : 0;
    if (count > JINJA_MAX_RANGE)
        ps_jinja_fail(k->c, "a range passes the limit of %d items", JINJA_MAX_RANGE);
    return PY(RANGE, .range = r, .length = count);
}

static void put_pairs(context *c, value *dict, value source)
{
    ps_py_expect(c, source, ~KIND(UNDEFINED), "made a dict");
    source = source.kind == PY_DICT ? ps_py_view(source, PY_ITEMS) : ps_py_iterate(c, source);
    for (size_t i = 0; i < source.length; i++) {
        const value pair = ps_py_iterate(c, ps_py_at(source, i));
        if (pair.length != 2)
            ps_jinja_fail(c, "a dict is made of pairs, not of %u items", pair.length);
        ps_jinja_spend(c, 1);
        ps_py_put(c, dict, ps_py_at(pair, 0), ps_py_at(pair, 1));
    }
}

static value mapping(const call *k)
{
    value dict = PY(DICT);
    if (k->positional.length > 1)
        ps_jinja_fail(k->c, "'%s' takes at most one argument without a name", k->row->names);
    if (k->positional.length)
        put_pairs(k->c, &dict, ps_py_at(k->positional, 0));
    put_pairs(k->c, &dict, k->keywords);
    return k->row->variant == PY_DICT ? dict : ps_py_share(k->c, PY_NAMESPACE, dict);
}

static value raise_exception(const call *k)
{
    const value message = ps_py_str(k->c, k->a[0]);
    k->c->line = 0;
    ps_jinja_fail(k->c, "%.*s", PY_SHOW(message));
}

static value strftime_now(const call *k)
{
    const value format = ps_py_expect(k->c, k->a[0], KIND(STRING), "a date's format");
    char spelling[MAX_DATE_BYTES] = {0}, text[4 * MAX_DATE_BYTES];
    bool is_foreign = false;
    if (format.size >= sizeof spelling)
        ps_jinja_lack(k->c, "a date's format of %u bytes", format.size);
    for (size_t i = 0; i < format.size; i++) {
        spelling[i] = format.bytes[i];
        is_foreign |= ps_py_is_foreign(format, i);
    }
    /* Python fills these in by itself. */
    for (const char *sign = spelling; (sign = strchr(sign, '%')) && sign[1]; sign += 2)
        if (strchr("fzZ", sign[1]))
            ps_jinja_lack(k->c, "%%%c in a date's format", sign[1]);

    struct tm now = {0};
    const time_t seconds = time(NULL);
    ps_jinja_spend(k->c, DATE_STEPS);
    localtime_r(&seconds, &now);
    value date = PY_EMPTY;
    const size_t size = ps_py_checked(k->c, text, strftime(text, sizeof text, spelling, &now)).size;
    ps_py_write_marked(k->c, &date, text, size, is_foreign);
    return date;
}

const builtin ps_jinja_globals[] = {
    {"range", range, "start ?stop ?step", 0},
    {"dict", mapping, "*", PY_DICT},
    {"namespace", mapping, "*", PY_NAMESPACE},
    {"raise_exception", raise_exception, "message", 0},
    {"strftime_now", strftime_now, "format", 0},
    {"cycler joiner lipsum", NULL, "*", 0},
    {0},
};
