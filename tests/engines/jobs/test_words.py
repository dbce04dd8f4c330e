import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.jobs.words import Expand, quote, quote_program

SHELLISH = st.text(st.sampled_from(list("ab $'\"`\\{}()[]!*?#;&|<>~=:-+\n\r\té")), max_size=20)


def bash_reads(word):
    script = f"printf '[%s]' {quote(word)}"
    env = {"SET": "a  b", "EMPTY": "", "EVIL": "$(echo no)"}
    return subprocess.check_output(["/bin/bash", "-c", script], env=env).decode()[1:-1]


@given(SHELLISH)
def test_a_string_is_literal(text):
    assert bash_reads(text) == text


@given(SHELLISH)
def test_a_template_is_literal_apart_from_its_variables(text):
    assert bash_reads(Expand(text.replace("$", "$$") + "${SET}")) == text + "a  b"


@given(SHELLISH.filter(lambda text: not {"{", "}"} & set(text)))
def test_so_is_the_default_of_a_variable(text):
    assert bash_reads(Expand("${UNSET:-" + text.replace("$", "$$") + "}")) == text


@pytest.mark.parametrize(
    ("template", "expanded"),
    [
        ("/opt:$SET/x", "/opt:a  b/x"),
        ("$UNSET", ""),
        ("${EMPTY:-d} ${EMPTY-d}", "d "),
        ("/lib${SET:+:${SET}}${UNSET:+:x}", "/lib:a  b"),
        ("$EVIL", "$(echo no)"),
        ("$(echo no) `echo no` $((1+1)) $[1]", "$(echo no) `echo no` $((1+1)) $[1]"),
        ("${UNSET:-$(echo no)}", "$(echo no)"),
        ("${UNSET:-<(} ${UNSET:-${UNSET:->(a  b)}}", "<( >(a  b)"),
        ("${EVIL@P} ${SET[$(echo 0)]} ${!EVIL}", "${EVIL@P} ${SET[$(echo 0)]} ${!EVIL}"),
    ],
)
def test_templates_expand_variables_and_never_commands(template, expanded):
    assert bash_reads(Expand(template)) == expanded


@pytest.mark.parametrize("program", ["A=1", "if", "done", "!", "{", "[["])
def test_a_program_is_never_shell_syntax(program):
    done = subprocess.run(["bash", "-c", f"{quote_program(program)} true"], capture_output=True)
    assert done.returncode == 127
