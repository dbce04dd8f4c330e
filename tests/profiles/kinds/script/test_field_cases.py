"""Scripts made after public ones that moetui once misread."""

import json

import pytest

from profiles.actions import verdicts
from profiles.core import profile
from profiles.estimating import cases
from profiles.kinds.script import writing
from tests.support import DATA

FOLDER = DATA / "field/scripts"
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))
# These need another Megatron's rules, or rules beyond its validator.
ABOUT_THE_VERDICT = """
    fork_own_choices older_release_async_save older_release_query_groups attention_env_conflict
    mla_flash_only deepep_four_per_node fp8_unaligned_width cannot_fit_memory
    checkpoint_other_layout fp8_params_offloaded hybridep_many_tokens
""".split()


@pytest.mark.parametrize("name", EXPECTED)
def test_expected_values(name):
    wanted, path = EXPECTED[name], str(FOLDER / name)
    reports = verdicts.of_file(path, [], [], {})
    first = reports[0]
    assert len(reports) == wanted.get("launches", 1)
    assert first.world_size == wanted.get("world_size", first.world_size)
    assert set(wanted.get("has_args", [])) <= set(first.args)
    if name.removesuffix(".sh") not in ABOUT_THE_VERDICT:
        allowed = {"not false": (True, None), None: (True, False, None)}
        assert first.ok in allowed.get(wanted.get("ok"), [wanted.get("ok")])
        named = {f"--{key.partition('.')[2]}" for each in first.findings for key in each.keys}
        assert "finding_flags" not in wanted or named & set(wanted["finding_flags"])
    if wanted.get("estimate"):
        assert cases.of(profile.load(path)).forecast().estimate.step_s > 0
    for edits in ([], ["megatron.num-layers=32"]) if "export_contains" in wanted else ():
        exported = profile.load(path).overridden(edits, []).script()
        assert [text for text in wanted["export_contains"] if text not in exported] == []
        assert ("--num-layers 32" in exported) == bool(edits)


def test_ranks_from_outside_are_unknown_until_given():
    path = str(FOLDER / "ranks_from_outer_mpirun.sh")
    (unknown,), (given,) = (verdicts.of_file(path, [], [], v) for v in ({}, {"WORLD_SIZE": "16"}))
    assert (unknown.world_size, unknown.ok, unknown.unresolved) == (None, None, ["WORLD_SIZE"])
    assert (given.world_size, given.ok) == (16, True)


def test_a_value_in_yaml_is_edited_there():
    edits = ["megatron.num-layers=20", "megatron.lr=3e-4"]
    edited = profile.load(str(FOLDER / "flags_from_yaml.sh")).overridden(edits, ["megatron.bf16"])

    changed = [line for line in writing.diff(edited.spec()).split("\n") if line[:2] in ("- ", "+ ")]
    assert changed[2:] == ["-  --num-layers: 18", "+  --num-layers: 20", "-  --bf16: true"]
