"""Our Jinja against Python's Jinja2. tests/jinja has the driver, the chats and the generators."""

import unicodedata
from collections import Counter

import pytest
from published_templates import template_of
from support import ROOT

from tests.jinja.chats import ASKS, CHATS, TOOLS, cases_for, says
from tests.jinja.generate import VARIABLES, Generator
from tests.jinja.reference import Case, agree, compare, differences, jinja2, ours

TEMPLATES = {path.stem: path.read_text() for path in ROOT.glob("tests/jinja/templates/*.jinja")}
NAMES = ("turns", "json_tools", "typed_tools")
TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}


def check_chats(template):
    results = compare(list(cases_for(template).values()))
    assert [(case.foreign, a, b) for case, a, b in results if not agree(a, b)] == []
    assert sum(a.status == "ok" for _, a, _ in results) >= 20


@pytest.mark.sanitized
@pytest.mark.parametrize("name", NAMES)
def test_chats(name):
    check_chats(TEMPLATES[name])


def test_a_downloaded_template():
    check_chats(template_of("SmolLM2"))


def test_later_turns_and_role_checks():
    names = ("thought in the text", "content in parts", "two user turns")
    thought, parts, twice = ours([Case(TEMPLATES["turns"], CHATS[name], TOKENS) for name in names])
    assert "[/ask]\nb</s>[ask]" in thought.text
    assert "hihi[/ask]" in parts.text
    assert (twice.status, twice.message) == ("bad input", "Turn 2 is the user's, out of order")


# What the generators do not write.
CORNERS = [
    r"""{{ 'a\tb\x41\u00e9\U0001F326\101\0\q\é' "'\"" }}{{ 'x\
y' }}""",
    "{{ [1_000, 0x1F, 0o17, 0b11, 1.5e3, 1E-7, 1e16, 0.0001, 123456789.125, -0.0, 5e-324] }}",
    "{{ 2 ** 3 ** 2 }} {{ -n ** 2 }} {{ 1 ~ 2 * 3 }} {{ not n in ints }} {{ 1 < n < 2 }}",
    "{{ 1, 2 }}{{ () }}{{ {'a': {'b': 1}} }}{{ [1, 2,] }}{{ mixed.3.0 }}{{ {1: 2, 1.0: 3} }}",
    "{{ {1.5: 1, none: 2, true: 3}|tojson }}{{ [x * 1e308, x * -1e308]|tojson }}{{ x * 1e308 }}",
    "{{ d.items is callable }}{{ rows[0]['items'] is defined }}{{ d.update is defined }}",
    "{% set g = ints|select %}{{ g|first }}{{ g|list }}{{ g|list }}{{ 1 if []|select }}",
    "{{ '<a>' + t|safe + '&' }}{{ '<' ~ t|safe }}{{ [t|safe|upper] }}{{ t|e|e }}",
    "{% for i in ints %}{{ n }}{% endfor %}{% set n = 1 %}{{ n }}",
    "{% for i in ints %}{{ n }}{% endfor %}{% if z %}{% set n = 1 %}{% endif %}{{ n }}",
    "{% for i in ints %}{{ n }}{% set n = i %}{{ n }}{% endfor %}{{ n }}",
    "{% macro a() %}{{ b() }}{% endmacro %}{% macro b() %}{{ n }}{% endmacro %}"
    "{% set n = 5 %}{% for n in ints %}{{ a() }}{% endfor %}",
    "{% for i in ints %}{% set q %}a{% if i %}{% continue %}{% endif %}{% endset %}{{ q }}"
    "{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')]: %}{{ c }}{{ loop|length }}{{ loop.depth }}{% endfor %}",
    "{% set ns = namespace({'a': 1}, b=2) %}{% set ns.a, c = 3, 4 %}{{ ns }}{{ ns['b'] }}{{ c }}",
    "{% set a = s + '1' %}{% set b = a + '2' %}{{ a + '3' }}{{ '4' + b }}{{ '5' + b }}{{ a, b }}",
    "{% set a = ints + [1] %}{% set b = a + [2] %}{{ a + [3], [4] + b, [5] + b, a, b }}",
    "{{ ints.copy() }}{{ 'ff'|int(base=16) }}{{ '%x %e' % (255, x) }}{{ s.rindex('l') }}",
    "{% if z %}{{ s|no_such_filter }}{% endif %}{ } {{ '%}' }} %} #} a\rb\r\n\n",
]


@pytest.mark.sanitized
def test_corners():
    results = compare([Case(template, VARIABLES) for template in CORNERS])
    assert [
        (case.template, a, b) for case, a, b in results if b.text is None or not agree(a, b)
    ] == []


def test_letters_and_spaces():
    """Of the characters in both Python's Unicode and utf8proc's, whichever versions they have."""
    known = [c for c in map(chr, range(0x10000)) if unicodedata.ucd_3_2_0.category(c) != "Cn"]
    odd = [c for c in known if c.upper() != c.lower() or c.isspace() or c < "\u0100"]
    template = "{% for c in all %}{{ [c.upper(), c.lower(), c.title(), c.strip()] }}\n{% endfor %}"
    [(_, actual, expected)] = compare([Case(template, {"all": odd})])
    assert actual.text.split("\n") == expected.text.split("\n")


@pytest.mark.parametrize(("kind", "count"), [("expression", 1500), ("template", 250)])
def test_random(kind, count):
    make = getattr(Generator(seed=1), kind)
    results = compare([Case(make(), VARIABLES) for _ in range(count)])
    decided = [(case.template, a, b) for case, a, b in results if a.status != "unsupported"]
    assert [(template, a, b) for template, a, b in decided if not agree(a, b)] == []
    statuses = Counter(a.status for _, a, _ in results)
    assert statuses["ok"] > 0.7 * count and statuses["unsupported"] < 0.01 * count


@pytest.mark.sanitized
def test_damaged_templates_fail_cleanly():
    generator = Generator(seed=2)
    sources = [generator.expression() for _ in range(500)] + [*TEMPLATES.values(), *CORNERS] * 20
    variables = VARIABLES | {"messages": [ASKS], "tools": TOOLS[:1]}
    outcomes = ours([Case(generator.mutant(source), variables, TOKENS) for source in sources])
    assert {outcome.status for outcome in outcomes} == {"ok", "bad input", "unsupported"}


MARKS = {
    "{{ own + u + '>' }}{{ n }}": "<s>«a,B»>3",
    "{{ (own ~ u ~ own)[2:-1] }}|{{ (own + u)[::-2] }}": ">«a,B»<s|«Ba»s",
    "{{ ('x,y' + u + 'z').split(',') | join('-') }}": "x-y«a»-«B»z",
    "{{ (' x' + pad).strip() }}{{ u.join('12') }}": "x« é»1«a,B»2",
    "{{ u.replace(',', own) }}{{ own | replace('s', u) }}": "«a»<s>«B»<«a,B»>",
    "{{ 'xa,By'.partition(u)[1] }}|{{ u.partition(',')[1] }}": "a,B|«,»",
    "{{ '<%s|%.1s>' % (u, u) }}{{ '<{}>'.format(u) }}": "<«a,B»|«a»><«a,B»>",
    "{{ ('ß' + u) | upper }} {{ (pad + 'x').title() }}": "SS«A,B» « É\n»X",
    "{{ {'k': d} | tojson(true) }}": '{"k": {"«key»": ["« \\u00e9\\n»", 1]}}',
    "{{ [d, own] }}": "[{'«key»': ['« é\\n»', 1]}, '<s>']",
    "{{ ('<' + tag) | e }}{{ (pad + 'x') | indent(1) }}": "&lt;«&lt; é\n» x",
    "{% macro m(x) %}({{ x }}){% endmacro %}{{ m(u) * 2 }}": "(«a,B»)(«a,B»)",
    "{% set b | lower %}X{{ u }}{% endset %}{% for c in b[:2] %}{{ c }}.{% endfor %}": "x.«a».",
    "{% for k in d %}{{ k }}{% endfor %}{{ {'a,B': own}[u] }}": "«key»<s>",
    "{{ strftime_now(tag) }}": "«<»",
    "{{ both }}{{ range(1) }}": "ownrange(0, 1)",
}


@pytest.mark.sanitized
def test_foreign_marks():
    own = {"own": "<s>", "both": "own"}
    foreign = {"u": "a,B", "pad": " é\n", "d": {"key": [" é\n", 1]}, "n": 3, "tag": "<"}
    foreign |= {"both": "foreign", "range": "foreign"}
    outcomes = ours([Case(template, foreign, own) for template in MARKS])
    assert {template: o.marked() for template, o in zip(MARKS, outcomes, strict=True)} == MARKS


LACKING = {
    "{% include 'x' %}": "the tag 'include'",
    "{% call f() %}{% endcall %}": "the tag 'call'",
    "{% for i in ints recursive %}{% endfor %}": "a recursive loop",
    "{% macro f() %}{{ kwargs }}{% endmacro %}": "'kwargs' in a macro",
    "{{ range(*ints) }}": "unpacking arguments with * or **",
    "{{ s | wordwrap }}": "the filter 'wordwrap'",
    "{{ ints | map('pprint') | list }}": "the filter 'pprint'",
    "{{ s is escaped }}": "the test 'escaped'",
    "{{ s.zfill(3) }}": "the method 'zfill'",
    "{{ joiner() }}": "the function 'joiner'",
    "{{ n ** 64 }}": "an integer of more than 64 bits",
    "{{ '{:>9}'.format(s) }}": "':>9' in a field of str.format",
    "{{ d.items }}": "printing a function",
}
WRONG = {
    "{{ nothing.x }}": "'nothing' is undefined",
    "{{ ints.append(1) }}": "a value of type list has no usable attribute 'append'",
    "{{ s + ints }}": "'+' cannot take str and list",
    "{{ ints | select | length }}": "a value of type generator cannot be measured",
    "{{ s | trim(colour=1) }}": "'trim' was given an argument that it does not take",
    "{% set a, b = ints %}": "expected 2 values to unpack, found 5",
    "{% set d.x = 1 %}": "a value of type dict cannot be given an attribute",
    "{% if n %}": "expected 'endif', but the template ends",
    "{% for i in ints %}{% endif %}": "expected 'endfor', found 'endif'",
    "{% break %}": "'break' is outside a loop",
    "{{ (n }}": "expected ')', found '}'",
    "{{ 'a }}": "a string is not closed",
}


@pytest.mark.sanitized
def test_errors_name_the_construct_and_the_line():
    expected = {t: ("unsupported", f"line 3: {m} is not supported") for t, m in LACKING.items()}
    expected |= {template: ("bad input", f"line 3: {why}") for template, why in WRONG.items()}
    outcomes = ours([Case("{{ '\n' -}}\r\n" + template, VARIABLES) for template in expected])
    assert {t: (o.status, o.message) for t, o in zip(expected, outcomes, strict=True)} == expected
    assert {jinja2(Case(template, VARIABLES)).status for template in WRONG} == {"bad input"}


def test_a_long_message_is_cut_between_characters():
    [outcome] = ours([Case("{{ raise_exception('é' * 600) }}")])
    assert outcome.message == "é" * 511


def nested(body, use):
    """Nests ns.v 1,000 times."""
    loop = f"{{% for _ in range(1000) %}}{{% set ns.v = {body} %}}{{% endfor %}}"
    return f"{{% set ns = namespace(v=()) %}}{loop}{{{{ {use} }}}}"


@pytest.mark.sanitized
def test_nesting_is_refused_within_a_small_stack():
    n = 5000
    deep = []
    for _ in range(600):
        deep = [deep]
    templates = [
        *(f"{{{{ {opening * n}1 }}}}" for opening in ("(", "[", "{1:", "-", "not ", "f(", "a[")),
        *(f"{{{{ 1{link * n} }}}}" for link in ("+1", "|abs", ".a", " if 0 else 1")),
        *(tag * n for tag in ("{% if 1 %}", "{% for a in b %}", "{% set a %}", "{% macro a() %}")),
        "{% set " + "(" * n,
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% macro f(a=f()) %}{% endmacro %}{{ f() }}",
        "{% macro f() %}{% for a in 'a' if f() %}{% endfor %}{% endmacro %}{{ f() }}",
        "{{ 'a' | map(" + "'map', " * 1000 + ") }}",
        *(nested("(ns.v,)", use) for use in ("ns.v", "ns.v | tojson", "ns.v < ns.v", "{ns.v: 1}")),
        nested("ns", "ns"),
        "{{ deep | length }}",
    ]
    outcomes = ours([Case(template, {"deep": deep}) for template in templates])
    for template, outcome in zip(templates, outcomes, strict=True):
        assert "limit of 500 levels" in outcome.message, template[:100]
    countdown = (
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{% endif %}{{ n }}{% endmacro %}{{ f(100) }}"
    )
    assert differences([Case(countdown)]) == []


def test_limits():
    forever = "{% for _ in range(100000) %}{% for _ in range(100000) %}BODY{% endfor %}{% endfor %}"
    limits = {
        "x" * (2**20 + 1): "1 MiB",
        "{% set s = 'a' * 2**20 %}" + forever.replace("BODY", "{{ 'b' in s }}"): "100000000 steps",
        "{% set s = 'a' * 2**20 %}" + forever.replace("BODY", "{{ s }}"): "64 MiB of text",
        "{{ 'a' * 2**62 }}": "64 MiB of text",
        "{{ [1] * 2**62 }}": "1024 MiB of memory",
        "{{ range(100001) }}": "100000 items",
    }
    *refused, largest = ours([Case(template) for template in [*limits, "x" * 2**20]])
    for limit, outcome in zip(limits.values(), refused, strict=True):
        assert outcome.status == "bad input" and f"limit of {limit}" in outcome.message
    assert len(largest.text) == 2**20


@pytest.mark.parametrize("name", NAMES)
def test_long_conversations(name):
    """A cost that grew with the square of either would pass the limit on memory or on steps."""
    many = [says(("user", "assistant")[i % 2], f"Turn {i} of many, é") for i in range(10000)]
    large = [says("user", "Ten million bytes, ü " * 470000), says("assistant", "Yes")]
    cases = [Case(TEMPLATES[name], {"messages": chat}, TOKENS) for chat in (many, large)]
    assert [a.status == "ok" and agree(a, b) for _, a, b in compare(cases)] == [True, True]


@pytest.mark.sanitized
def test_threads_share_a_template():
    """The driver compares its threads' results. Sums must not grow the template's own strings."""
    template = "{% for i in range(2000) %}{{ 'a' 'b' + u }}{{ 'c\\n' + i|string }}{% endfor %}"
    cases = [Case(template, {"u": u}) for u in ("x", "yy")]
    assert [o.text for o in ours(cases, threads=4)] == [jinja2(case).text for case in cases]
