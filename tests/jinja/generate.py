"""Seeded random expressions and templates. Most operands have the type that their place wants, so
that most results are values; the rest try what Python refuses."""

import random
import re

VARIABLES = {
    "s": " Hello, wörld's\tend \n",
    "t": 'a,b,,"c"<&>',
    "w": "ǅß ΑΣ ﬁn-İ 東京\u00a0\x00\u2028🌦",
    "e": "",
    "n": 3,
    "m": -7,
    "z": 0,
    "x": 2.5,
    "y": -1e-7,
    "yes": True,
    "nil": None,
    "ints": [3, 1, 2, 1, 0],
    "words": ["b", "A", "é", "a", ""],
    "mixed": [1, "a", None, [2.0, {}], False],
    "d": {"b": 1, "A": "x", "items": [1], "é": {"k": None}},
    "rows": [{"k": "b", "v": 2}, {"k": "A", "v": 2, "o": {"p": 1}}, {"k": "a", "v": 1}],
}

# In a production, a capital between $ signs stands for another: Str, Int, Real, Bool, List, Dict,
# Generator, or Any. Leaves are variables wherever Jinja2's folding of constants changes a result.
LEAVES = {
    "S": ["s", "t", "w", "e", "words[0]", "d.A", "(e ~ ',')", "(e ~ 'l')", "(e ~ ' 1_2 ')"],
    "I": ["n", "m", "z", "ints[1]", "ints.2", "yes"],
    "R": ["x", "y", "n", "(x * 4e15)", "(z + 0.1)"],
    "B": ["yes", "(not yes)"],
    "L": ["ints", "words", "mixed", "rows", "ints[:0]", "(n, s)"],
    "D": ["d", "rows[1]", "dict(ints[:0])"],
    "G": ["d.keys()", "d.values()", "d.items()", "range(n)", "range(9, m, -4)"],
    "A": ["nil", "nothing", "d.nothing"],
}
PRODUCTIONS = {
    "S": """
        $S$ + $S$; $A$ ~ $A$; $S$ * $I$; $S$[$I$:]; $S$[:$I$]; $S$[$I$:$I$:$I$]; $S$[::-1]; $S$[$I$]
        $S$.strip(); $S$.lstrip($S$); $S$.rstrip($S$); $S$|trim; $S$|trim($S$); $A$|string
        $S$.upper(); $S$.lower(); $S$.title(); $S$.capitalize(); $A$|upper; $A$|lower; $S$|title
        $S$|capitalize; $S$.replace($S$, $S$); $S$.replace($S$, $S$, $I$); $A$|replace($S$, $A$)
        $S$.join($L$); $S$.join(words); $L$|join; $L$|join($S$); $G$|join('/'); rows|join($S$, 'k')
        $A$|tojson; [$A$]|tojson(indent=$I$); $A$|tojson(true, sort_keys=true); $S$|reverse
        [$D$]|tojson(indent=$S$, separators=(',', ':')); $S$|safe; $A$|e; $S$|first; $S$|last
        $S$|indent; $S$|indent($I$, $B$, $B$); $S$.removeprefix($S$); $S$.removesuffix($S$)
        '%s|%-4r|%5.2s%%' % ($A$, $A$, $S$); '%03d %+.2f %g'|format($I$, $R$, $R$); '%(b)s' % $D$
        '{} {{{!r}}}'.format($A$, $A$); '{1:03d}{0:.1f}{k}'.format($R$, $I$, k=$A$)""",
    "I": """
        $I$ + $I$; $I$ - $I$ * $I$; $I$ // $I$; $I$ % $I$; -$I$; $I$ ** n; $I$|abs; $A$|length
        $A$|int; $S$|int($I$); $R$|int; $S$.find($S$); $S$.rfind($S$, $I$); $S$.count($S$)
        $S$.index($S$, $I$, $I$); $L$.index($A$); $L$.count($A$); $L$|sum; rows|sum('v', $I$)""",
    "R": """
        $R$ + $R$; $R$ * $I$; $R$ / $R$; $R$ // $R$; $R$ % $R$; -$R$|abs; $R$|abs ** x; $A$|float
        $R$|round; $R$|round(2); $R$|round(1, 'floor'); $R$|round(method='ceil'); +$I$ ** -1""",
    "B": """
        $A$ == $A$; $A$ != $A$; $R$ < $I$ <= $R$; $S$ > $S$; $L$ >= $L$; not $A$; not $I$ == $I$
        $A$ in $L$; $S$ not in $S$; $A$ in $D$; $A$ in $G$; $A$ is defined; $A$ is not none
        $A$ is string; $A$ is number; $A$ is integer; $A$ is float; $A$ is boolean; $A$ is true
        $A$ is false; $A$ is mapping; $A$ is sequence; $A$ is iterable; $A$ is callable
        $A$ is undefined; $I$ is odd; $R$ is even; $I$ is divisibleby $I$; $A$ is eq($A$)
        $I$ is in $L$; $R$ is ge $R$; $A$ is sameas false; $S$ is lower; $S$ is upper
        $S$.startswith($S$); $S$.endswith(($S$, $S$), $I$); $S$.isspace(); $S$.isalpha()
        $S$.isdigit()""",
    "L": """
        [$A$, $A$]; ($A$,); $L$ + $L$; $I$ * $L$; $L$[$I$:$I$]; $L$[::$I$]; $L$[$I$::-2]; $A$|list
        $G$|list; $S$.split(); $S$.split($S$); $S$.split($S$, $I$); $S$.rsplit($S$, 1)
        $S$.rsplit(none, $I$); $S$.split(maxsplit=1); $S$.splitlines(not $B$); $S$.partition($S$)
        $S$.rpartition($S$); $L$|sort; words|sort(not $B$, $B$); rows|sort(attribute='v,k')
        $D$|dictsort; $D$|dictsort($B$, reverse=yes); rows[0]|dictsort(by='value')
        $L$|reverse|list; $G$|reverse|list; $L$|unique|list; $D$|items|list; $L$|select|list
        $L$|map('string')|list; $L$|map('replace', $S$, $S$)|list; $L$|reject('string')|list
        rows|map(attribute='o.p', default=$I$)|list; $L$|map(attribute='0')|list
        $L$|select('>', $I$)|list; $L$|selectattr('k', 'equalto', $S$)|list
        rows|rejectattr('o')|list""",
    "D": "{$S$: $A$, $I$: $A$}; {($I$, $S$): $A$}; dict($D$, b=$A$); dict($G$); $D$.copy()",
    "G": "$D$.items(); $D$.keys(); $D$.values(); range($I$, $I$); range(m, n)[$I$::$I$]",
    "A": """
        $A$ and $A$; $A$ or $A$ and $A$; $A$ if $A$ else $A$; $A$ if $B$; $A$|default($A$)
        $A$|d($A$, true); $L$[$I$]; $D$[$S$]; $D$.get($A$); $D$.get($S$, $A$); $A$.k; $A$['v']
        $A$|first; $A$|last; $L$|min; $L$|max; rows|max(attribute='k'); namespace(a=$A$).a""",
}
STATEMENTS = """
    {{ $A$ }}; {{ v }}; {{ u }}; {{ ns.a }}; {{ f($A$) }}; {{ f(b=v) }}; {# a #}; text
    {% set v = $A$ %}; {% set u = v %}; {% set u, v = v, $S$ %}; {% set ns.a = ns.a ~ v %}
    {% if $B$ %}$T${% endif %}; {% if v %}$T${% elif $A$ %}$T${% else %}$T${% endif %}
    {% for v in $L$ %}$T$$O$$T${% endfor %}; {% for u, v in d|items %}$O$$T${% endfor %}
    {% for v in $L$ if v and ns.a|length < 9 %}$T$$O${% else %}$T${% endfor %}
    {% set v %}$T${% endset %}; {% set u | trim | upper %}$T${% endset %}
    {% filter replace('t', 'T') %}$T${% endfilter %}; {% with u = v, v = $I$ %}$T${% endwith %}
    {% generation %}$T${% endgeneration %}; {% raw %} {{ v }} {% endraw %}"""
IN_LOOPS = """
    {{ loop.index }}{{ loop.first }}; {{ loop.index0 }}{{ loop.last }}; {{ loop.length }}
    {{ loop.revindex }}{{ loop.revindex0 }}; {{ loop.previtem }}{{ loop.nextitem }}
    {{ loop.cycle(1, 2) }}; {{ loop.changed(v is string) }}; {% continue %}
    {% if loop.index == 2 %}{% break %}{% endif %}; {% if v is string %}{% continue %}{% endif %}"""
PRELUDE = "{% set ns = namespace(a='') %}{% macro f(a, b=a) %}({{ a }}{{ b }}{{ v }}){% endmacro %}"
SPACES = ["", "", "", " ", "\n", "\n  ", " \t\n\n", "\r\n", "\u00a0", "x\n "]


def alternatives(text):
    return re.split(r"; |\n +", text.strip())


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def expand(self, production, depth):
        return re.sub(r"\$(.)\$", lambda hole: self.fill(hole[1], depth), production)

    def fill(self, kind, depth):
        choose = self.random.choice
        if kind == "T":
            count = self.random.randint(1, 3) if depth > 0 else 0
            return "".join(self.statement(STATEMENTS, depth) for _ in range(count))
        if kind == "O":
            return self.statement(IN_LOOPS, depth)
        if self.random.random() < (0.8 if kind == "A" else 0.02):
            kind = choose(list(LEAVES))
        if depth <= 0 or self.random.random() < 0.2:
            return choose(LEAVES[kind])
        return f"({self.expand(choose(alternatives(PRODUCTIONS[kind])), depth - 1)})"

    def statement(self, productions, depth):
        """With random whitespace around its tags, and random signs in them."""

        def dress(mark):
            space = self.random.choice(SPACES)
            sign = self.random.choice(["", "", "", "-", "" if mark[0] == "}}" else "+"])
            return space + mark[0] + sign if mark[0][0] == "{" else sign + mark[0] + space

        production = self.random.choice(alternatives(productions))
        dressed = re.sub(r"\{[{%#]|[}%#]\}", dress, production).replace(" raw +", " raw ")
        return self.expand(dressed, depth - 1)

    def expression(self):
        return f"{{{{ [{self.fill('A', self.random.randint(1, 3))}] }}}}"

    def template(self):
        return PRELUDE + self.fill("T", 3) + "{{ v }}"

    def mutant(self, source):
        """Bytes: `source` with a few spans dropped, doubled, moved or replaced."""
        data = source.encode()
        for _ in range(self.random.randint(1, 2)):
            at, other = (self.random.randrange(len(data) + 1) for _ in range(2))
            size = self.random.randint(0, 6)
            extremes = [b"9223372036854775807", b"(-9223372036854775807-1)", b"1e999", b"'\\"]
            pieces = [b"", data[other : other + size], self.random.randbytes(1), *extremes]
            data = data[:at] + self.random.choice(pieces) + data[at + size :]
        return data
