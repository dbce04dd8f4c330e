"""The reader and real bash must launch the same."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engines.shell.pretending import by_bash, by_reader
from tests.support import DATA

_PARTS = re.split(r"^#### (.*)\n", (DATA / "scripts/constructs.txt").read_text("utf-8"), flags=re.M)
CONSTRUCTS = dict(zip(_PARTS[1::2], _PARTS[2::2], strict=True))
VARIABLES = "a='x y'; e=; n=3; l=(p 'q r' ''); set -- 1 '2 3'\n"


def joined(*parts):
    return st.tuples(*(st.just(p) if isinstance(p, str) else p for p in parts)).map("".join)


def several(part, between="", most=3):
    return st.lists(part, min_size=1, max_size=most).map(between.join)


def one_of(text):
    return st.sampled_from(text.split("¦"))


ATOMS = one_of(
    'w¦-¦=¦,¦\\ ¦\\$¦\'s  t\'¦\'\'¦""¦\\\n¦${a}¦${e}¦${u}¦$@¦"$@"¦"$*"¦${l[@]}¦"${l[@]}"'
    '¦${#a}¦${a#?}¦${a% *}¦${a/ /_}¦${a:1}¦$((n*2))¦$\'\\t\'¦"$a"¦" $e "¦`echo b`¦é'
)
WORDS = st.recursive(
    several(ATOMS),
    lambda word: st.one_of(
        joined(word, word),
        joined("${", one_of("u:-¦e-¦a:+"), word.filter(lambda w: not {"@", "{"} & set(w)), "}"),
        joined("$(echo . ", word, ")"),
        joined('"$(echo . ', word, ')"'),
        joined("{", word, ",z}"),
    ),
    max_leaves=5,
)
NUMBERS = st.recursive(
    one_of("0¦1¦7¦n¦$n¦u¦010¦99999999999"),
    lambda number: st.one_of(
        joined(number, one_of(" + ¦ - ¦*¦<¦>=¦==¦&&¦||¦&¦|¦^¦ / 2 + ¦ % 5 - "), number),
        joined(one_of("(¦!(¦~(¦ -("), number, ")"),
        joined(number, " ? ", number, " : ", number),
    ),
    max_leaves=8,
)
ENDS = one_of("; ¦\n¦ # note\n¦\n\n")
COMMANDS = st.recursive(
    one_of("t $n $?¦true¦false¦n=$((n+1))¦[[ $n -gt 3 ]]¦((n--))¦t $n >/dev/null x¦[ $n = 3 ]"),
    lambda command: st.one_of(
        joined(command, ENDS | one_of(" && ¦ || ¦ &&\n¦ \\\n|| "), command),
        joined("{ ", command, ENDS, one_of("}¦} >/dev/null¦} | cat¦} | cat | cat")),
        joined(one_of("( ¦! ( "), command, " )"),
        joined("if ", command, ENDS, "then ", command, ENDS, one_of("fi¦else t no; fi")),
        joined("if false; then :; elif ", command, ENDS, "then\n", command, ENDS, "fi"),
        joined("for i in 1 2", ENDS, "do ", command, ENDS, one_of("done¦break; done")),
        joined("while ", command, ENDS, "do t in; break", ENDS, "done"),
        joined("case $n in 3|4) ", command, one_of(";;¦\n;;\n¦ ;&"), " *) t rest", ENDS, "esac"),
        joined("{ f() { ", command.filter(lambda c: "f()" not in c), ENDS, "}", ENDS, "f; }"),
        joined("v=$( ", command, one_of(" )¦\n)")),
    ),
    max_leaves=10,
)


@pytest.mark.parametrize("name", CONSTRUCTS)
def test_constructs(name):
    ours = by_reader(CONSTRUCTS[name])
    assert ours
    assert ours == by_bash(CONSTRUCTS[name])


@given(several(joined("t ", several(WORDS, " "), " ."), "\n"))
def test_random_words(script):
    assert by_reader(VARIABLES + script) == by_bash(VARIABLES + script)


@given(several(joined("$(( ", NUMBERS, " ))"), " ", most=6))
def test_random_arithmetic(words):
    script = f"{VARIABLES}t {words}"
    assert by_reader(script) == by_bash(script)


@given(several(COMMANDS, "\n"))
def test_random_control_flow(commands):
    script = f"{VARIABLES}{commands}\nt $? $n"
    assert by_reader(script) == by_bash(script)
