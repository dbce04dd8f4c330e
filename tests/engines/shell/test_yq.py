"""The expected outputs are those of yq 4."""

from pathlib import Path

import pytest

from tests.engines.shell.pretending import by_reader

YAML = """
# a comment
ARGS:
  --lr: 1.0e-4  # kept as it is spelled
  --bf16: true
  --fp16: false
  --layers: ${N}
  --pattern: "a b"
sizes: {tp: 2, list: [x, y]}
"""
CASES = {
    ".sizes.tp": "2",
    '.ARGS."--lr", .ARGS["--pattern"], .gone': "1.0e-4 a b null",
    ".gone // 5": "5",
    '.sizes.list | join(",")': "x,y",
    ".sizes | keys | .[]": "tp list",
    '.ARGS | to_entries | map(select(.value == true) | .key) | join(" ")': "--bf16",
    '.ARGS | to_entries | .[] | select(.value != false) | "\\(.key)=\\(.value)"': (
        "--lr=1.0e-4 --bf16=true --layers=8 --pattern=a b"
    ),
    '... comments="" | .ARGS | to_entries | .[] | select(.value != "false")'
    ' | with(select(.value == "true"); .value = "") | [.key + " " + .value] | join("")': (
        "--lr 1.0e-4 --bf16 --layers 8 --pattern a b"
    ),
}


@pytest.mark.parametrize("expression", CASES)
def test_expressions(expression):
    Path("a.yaml").write_text(YAML)
    script = f"export N=8; t $(envsubst < a.yaml | yq '{expression}')"
    assert by_reader(script) == [CASES[expression].split()]


@pytest.mark.parametrize("expression", [".sizes", ".sizes.tp + 1", "explode(.)", "(", ".ARGS[0"])
def test_what_is_not_modelled_is_unknown(expression):
    Path("a.yaml").write_text(YAML)
    assert by_reader(f"A=$(yq '{expression}' a.yaml); t $A") == [["${A}"]]
