"""The verdict on seeded launches, against the real vLLM's. VLLM_LAUNCHES=300 is the full trial."""

import os
from pathlib import Path

import pytest

from tests.rigs.vllm import launches

pytestmark = pytest.mark.rig
COUNT = int(os.environ.get("VLLM_LAUNCHES", "40"))
FIRST = int(os.environ.get("VLLM_FIRST_SEED", "0"))


def test_the_verdict_and_its_fixes_agree_with_vllm():
    folder = Path("models").absolute()
    launches.write_models(folder)
    drawn = [launches.draw(folder, seed) for seed in range(FIRST, FIRST + COUNT)]
    ours = [launches.errors_of(launches.profile_of(words)) for words in drawn]
    refused = [words for words, errors in zip(drawn, ours, strict=True) if errors]
    fixed = [*filter(None, map(launches.mended, refused))]
    theirs = launches.refusals(drawn + fixed, folder / "cache")

    both = [*zip(drawn, ours, theirs, strict=False)]
    wrongly_refused = [(words, errors) for words, errors, real in both if errors and not real]
    missed = [(words, real) for words, errors, real in both if real and not errors]
    unmended = [each for each in zip(fixed, theirs[COUNT:], strict=True) if each[1]]
    print(f"{len(refused)} of {COUNT} refused, {len(fixed)} of them with fixes")
    for name, cases in {"refused": wrongly_refused, "missed": missed, "unmended": unmended}.items():
        print(f"{len(cases)} {name}", *cases, sep="\n")
    assert COUNT / 5 < len(refused) < COUNT * 4 / 5
    assert not wrongly_refused
    assert len(missed) <= COUNT // 100
    assert len(unmended) <= COUNT // 100
