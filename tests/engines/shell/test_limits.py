"""Bad and oversized input gets a message with a line, and nothing else."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engines.errors import UserError
from engines.shell import limits
from profiles.actions import importing
from profiles.core.profile import Profile
from tests.engines.shell.pretending import by_reader
from tests.support import DATA

SAMPLES = [path.read_text("utf-8") for path in sorted((DATA / "scripts").glob("*.sh"))]
SAMPLES += (
    (DATA / "scripts/constructs.txt")
    .read_text("utf-8")
    .replace("t ", "torchrun t.py ")
    .split("####")
)
PIECES = [
    *"\"'`\\$(){}[]<>|&;#!*~=-/:@%^,? \n\t\r09é²",
    *"${ $( $(( )) [[ ]] << <<< ;; if fi do done in esac case for $1 $@ $(probe) $HOME".split(),
    *(f" {word} " for word in "eval local read shift break return srun sbatch -n -c".split()),
]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'a\nb", "2: syntax error: the closing ' is missing"),
        ('\necho "a $(b\n', "3: syntax error: the closing ) is missing"),
        ("A=(a\nb", "2: syntax error: the closing ) is missing"),
        ("if a; then\nb\n", "2: syntax error: this if has no fi"),
        ("a\ndone", "3: syntax error: unexpected done"),
        ("echo (a)", "2: syntax error: unexpected ("),
        ("a\n| b", "3: syntax error"),
        ("a\nthen b", "3: syntax error"),
        ("a &&", "2: syntax error"),
        ("a; ; b", "2: syntax error"),
        ("if a; then fi", "2: syntax error"),
        ("cat <<E\na\nE \nt", "3: syntax error: the E that ends this text has spaces"),
        ("[[ a b ]]", "2: syntax error"),
        ("t ${a b}", "2: bash cannot expand ${a b}"),
        ("t $((1.5 * 2))", "2: bash cannot compute 1.5 * 2"),
    ],
)
def test_what_bash_refuses_is_an_error_with_its_line(script, message):
    with pytest.raises(UserError) as raised:
        by_reader(script)
    assert str(raised.value).startswith(f"s.sh:{message}")
    assert subprocess.run(["bash", "s.sh"], capture_output=True).stderr


@pytest.mark.parametrize(
    ("script", "excess"),
    [
        ("while :; do :; done", "a loop turns"),
        ("for a in {1..999}; do for b in {1..999}; do :; done; done", "steps"),
        ("a=x; while :; do a=$a$a; done", "a value is longer"),
        ("printf %999999999d 1", "a value is longer"),
        ("a=$(printf %9999s); t ${a// /$a}", "a value is longer"),
        ("a=(x); while :; do a+=(${a[@]}); done", "words"),
        ("t {1..999999999}", "words"),
        ("t " + "{a,b}" * 40, "steps"),
        ("t $(seq 999999999)", "words"),
        ("f() { f; }; f", "nesting"),
        ("source ./s.sh", "nesting"),
        ("bash s.sh", "nesting"),
        ("a='eval $a'; eval $a", "nesting"),
        ("a=a; t $((a))", "nesting"),
        ("( " * 999 + ":" + " )" * 999, "nesting"),
        ('"$(' * 999, "nesting"),
        ("${a:-" * 999, "nesting"),
        ("for i in {1..999}; do t; done", "launches"),
    ],
    ids=lambda text: text[:30],
)
@pytest.mark.slow
def test_past_a_limit_it_is_refused(script, excess):
    with pytest.raises(limits.PastLimit, match=rf"^s\.sh:\d+: .*{excess}"):
        by_reader(script)


def test_long_scripts_within_the_limits_are_read():
    chain = " && ".join(["((++n))"] * 3000)
    branches = "".join(f"elif [ $n = {n} ]; then t {n}\n" for n in range(3001))
    assert by_reader(f"{chain}\nif false; then :\n{branches}fi") == [["3000"]]


def test_a_pattern_that_would_take_too_long_is_unknown():
    script = f"a={'a' * 200}; [[ $a =~ ^(a+)+b ]] && x=1; t $x ${{a##{'*a' * 30}b}}"
    assert by_reader(script) == [["${x}", "a" * 200]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"#" * (limits.FILE_BYTES + 1), "larger than 1 MiB"),
        (b"a\n\xff", "s.sh:2: not UTF-8"),
        ("torchrun t.py".encode("utf-16-le"), "not UTF-8"),
    ],
    ids=["large", "latin", "wide"],
)
def test_a_file_that_is_no_script_is_refused(content, message):
    Path("s.sh").write_bytes(content)
    with pytest.raises(UserError, match=message):
        importing.read(Path("s.sh"))


def test_only_regular_files_are_read():
    os.mkfifo("pipe")
    with pytest.raises(UserError, match="not a regular file"):
        importing.read(Path("pipe"))
    assert by_reader("a=$(cat pipe); b=$(< /dev/zero); source pipe; t $a $b") == [["${a}", "${b}"]]


@st.composite
def damaged(draw):
    text = draw(st.sampled_from(SAMPLES))
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(st.sampled_from(PIECES)) + text[at + draw(st.integers(0, 6)) :]
    return text


@settings(max_examples=400)
@given(damaged() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
@pytest.mark.slow
def test_any_text_gives_valid_profiles_or_a_message(text):
    Path("s.sh").write_bytes(text.encode())
    launches = []
    with suppress(UserError):
        launches = importing.read(Path("s.sh")).launches
    assert all(Profile(each.name, each.values, {}).spec() for each in launches)
    assert [path.name for path in Path.cwd().iterdir()] == ["s.sh"]


def test_a_loop_may_append_thousands_of_data_paths():
    Path("s.sh").write_text(
        'for i in $(seq 3000); do D="$D 1.0 /lustre/portfolios/tokenized/shard_${i}_text"; done\n'
        "torchrun pretrain_gpt.py --data-path $D\n"
    )
    (launch,) = importing.read(Path("s.sh")).launches
    assert len(launch.values["megatron", "data-path"]) == 6000
