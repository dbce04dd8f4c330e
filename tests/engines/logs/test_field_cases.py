"""Model-written reproductions of what public logs hold."""

import json
from codecs import BOM_UTF8
from pathlib import Path

import pytest

from tests.support import DATA, moetui_json

FIELD = DATA / "logs/field"
EXPECTED = json.loads((FIELD / "expected.json").read_text())
AS_SAVED = {"plain": bytes, "on Windows": lambda log: BOM_UTF8 + log.replace(b"\n", b"\r\n")}


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("saved", AS_SAVED)
def test_a_case_gives_its_expected_values(name, saved):
    expected = EXPECTED[name]
    Path(name).write_bytes(AS_SAVED[saved]((FIELD / name).read_bytes()))
    report = moetui_json("report", name, status=int(bool(expected["error_contains"])))
    failure, steps = report["failure"], report["iterations"]
    if expected["error_contains"] is None:
        assert failure is None
    else:
        assert expected["error_contains"] in failure["text"]
        assert failure["kind"] in expected["kind"]
        assert failure["rank"] == expected.get("rank", failure["rank"])
        assert any(word in failure["advice"] for word in expected.get("advice_mentions", [""]))
    assert len(steps) == expected.get("iteration_lines", len(steps))
    if "last_loss" in expected:
        assert steps[-1]["loss"] == pytest.approx(expected["last_loss"])
