"""Releases, checkouts and forks."""

import os
from itertools import chain
from pathlib import Path

import pytest

from engines.megatron import checker, checkout, releases, version
from engines.megatron.args import FLAGS
from engines.megatron.config import MegatronConfig
from engines.megatron.rules import pairs
from engines.megatron.source import checks
from tests import launches
from tests.engines.megatron import checkouts
from tests.engines.megatron.rule_cases import BASE

OWN = "group.add_argument('--kestrel-factor', type=int)"


def run_by(megatron, changes=""):
    flags = launches.flags_of(BASE) | launches.flags_of(changes)
    return MegatronConfig(launches.words_of(flags), 8, megatron=megatron)


def found(megatron, changes=""):
    return [(f.severity, f.rule) for f in checker.check(run_by(megatron, changes)).findings]


def stock(name):
    return version.stock(releases.named(name))


def read(root, script="pretrain_gpt.py"):
    return checkout.of(checkout.Place(root / script))


def test_our_flags_have_the_newest_releases_types_defaults_and_choices():
    for name, flag in FLAGS.items():
        real = releases.NEWEST.flag(name)
        assert (flag.value_type, flag.many) == (real.value_type, real.many), name
        assert flag.may_be_empty == real.may_be_empty, name
        if flag.value_type is not bool:
            defaults = flag.default if flag.many else [flag.default]
            assert tuple(str(each) for each in defaults if each is not None) == real.default, name
        if name != "cuda-graph-modules":  # whose type, and not argparse, limits the choices
            assert {*flag.choices} == {*real.choices}, name


@pytest.mark.parametrize("text", ["0.14", " 0.14.1", "core_v0.14.0", "V0.14", "0.14.0rc3"])
def test_a_release_as_people_name_it(text):
    assert releases.named(text).name == "0.14"


@pytest.mark.parametrize("text", ["0.1", "0.99", "14", "", "latest"])
def test_a_release_that_there_is_not(text):
    with pytest.raises(ValueError, match=r"from 0\.8 to"):
        releases.named(text)


@pytest.mark.parametrize("release", releases.RELEASES, ids=lambda release: release.name)
def test_every_release_accepts_a_plain_launch_and_has_its_own_defaults(release):
    run = run_by(version.stock(release), "-moe-token-dispatcher-type")
    assert checker.check(run).ok
    is_new = release.version >= (0, 21)
    assert run.moe_token_dispatcher_type == ("alltoall" if is_new else "allgather")
    assert run.grouped_gemm == is_new


@pytest.mark.parametrize(
    ("name", "changes", "words", "fix"),
    [
        (
            "0.21",
            "--use-custom-fsdp",
            "0.13 was the last",
            {"use-custom-fsdp": None, "use-megatron-fsdp": True},
        ),
        (
            "0.21",
            "--s3-cache-path here",
            "--object-storage-cache-path does",
            {"s3-cache-path": None, "object-storage-cache-path": "here"},
        ),
        (
            "0.21",
            "--disable-ckpt-fully-parallel-save",
            "--no-ckpt-fully",
            {"disable-ckpt-fully-parallel-save": None, "no-ckpt-fully-parallel-save": True},
        ),
        ("0.21", "--ckpt-format zarr", "was the last", {"ckpt-format": None}),
        ("0.14", "--optimizer muon", "came with 0.16", {"optimizer": None}),
        ("0.12", "--moe-router-fusion", "came with 0.14", {"moe-router-fusion": None}),
        (
            "0.12",
            "--moe-router-top-k 2",
            "did you mean",
            {"moe-router-top-k": None, "moe-router-topk": "2"},
        ),
        (
            "0.14",
            "--moe-token-dispatcher-type alltoall_seq",
            "must be one of",
            {"moe-token-dispatcher-type": "alltoall"},
        ),
    ],
)
def test_what_a_release_lacks_is_refused_with_its_replacement(name, changes, words, fix):
    (finding,) = checker.check(run_by(stock(name), changes)).findings
    assert finding.severity == "error"
    assert words in finding.message
    assert finding.fix == {f"megatron.{flag}": value for flag, value in fix.items()}


def test_an_upgrade_tells_of_the_defaults_that_move():
    upgraded = checkout.as_release(releases.NEWEST, stock("0.14"), "pretrain_gpt.py")
    run = run_by(upgraded, "-moe-token-dispatcher-type --eval-interval 10")
    assert [f.fix for f in checker.check(run).findings] == [
        {"megatron.moe-token-dispatcher-type": "allgather"},
        {"megatron.no-moe-grouped-gemm": True},
    ]


@pytest.mark.parametrize("release", releases.RELEASES[::3], ids=lambda release: release.name)
def test_no_fix_brings_a_flag_or_choice_that_the_release_lacks(release):
    for case in launches.generate_for(release.name, 60, 1):
        run = launches.config_of(case)
        for finding in checker.check(run).findings if not run.errors else []:
            assert run.changed(finding.fix).errors == [], (case, finding)


def test_the_checkout_beside_the_script_counts_before_the_path(tmp_path):
    near, far = checkouts.write(tmp_path / "near", "0.12"), checkouts.write(tmp_path / "far")
    elsewhere = tmp_path / "train.py"
    assert checkout.of(checkout.Place(near / "pretrain_gpt.py", (far,))).root == near
    assert checkout.of(checkout.Place(elsewhere, (tmp_path, far, near))).root == far
    assert checkout.of(checkout.Place(near / "examples/moe/pretrain.py")).root == near
    assert checkout.of(checkout.Place(elsewhere)) is version.ASSUMED


def test_a_forks_own_flags_and_choices_are_read_and_a_slip_is_refused(tmp_path):
    root = checkouts.write(tmp_path, more=[OWN], choices={"optimizer": ["ademamix"]})
    fork = read(root)
    assert fork.title == "a fork of Megatron 0.14"
    assert found(fork, "--kestrel-factor 2 --optimizer ademamix") == []
    assert found(fork, "--kestrel-factor") == [("warning", "flag-value")]
    assert found(fork, "--kestrel-factor x") == [("error", "flag-value")]
    for slip, fix in [
        ("--kestrel-facter 2", {"megatron.kestrel-facter": None, "megatron.kestrel-factor": "2"}),
        ("--optimizer ademamx", {"megatron.optimizer": "ademamix"}),
    ]:
        (finding,) = checker.check(run_by(fork, slip)).findings
        assert (finding.severity, finding.fix) == ("error", fix)


def test_flags_from_dataclasses_other_modules_and_the_script(tmp_path):
    more = ["ArgumentGroupFactory(KestrelConfig, exclude=['hidden']).build_group(group)"]
    root = checkouts.write(
        tmp_path, "0.18", more=[*more, "from megatron.core.wing import add_wing_args"]
    )
    (root / "megatron/training/config").mkdir()
    (root / "megatron/training/config/kestrel.py").write_text(
        "class KestrelConfig:\n    kestrel_mode: Literal['dive', 'hover'] | None = None\n"
        "    kestrel_fusion: bool = True\n    kestrel_sizes: list[int] = None\n"
        "    hidden: int = 0\n"
    )
    (root / "megatron/core/wing.py").write_text("group.add_argument('--wing-span', type=float),")
    (root / "extras.py").write_text("p.add_argument('--tail', action='store_true')")
    (root / "train.py").write_text("import torch\nfrom extras import add\n")
    fork = read(root, "train.py")
    own = "--kestrel-mode dive --no-kestrel-fusion --kestrel-sizes 1 2 --wing-span 0.7 --tail"
    assert found(fork, own) == []
    assert found(fork, "--kestrel-mode swim") == [("error", "flag-value")]
    assert found(fork, "--hidden 1") == [("error", "unknown-flag")]


@pytest.mark.parametrize(
    "text",
    ["import vendor_patch", "pretrain(ignore_unknown_args=True)", "p.add_argument(name)", None],
)
def test_a_script_that_may_add_flags_unseen_only_gets_a_warning(tmp_path, text):
    root = checkouts.write(tmp_path)
    if text:
        (root / "train.py").write_text(text)
    assert found(read(root, "train.py"), "--vendor-kernel") == [("warning", "unknown-flag")]


def test_a_check_that_a_fork_has_changed_only_warns(tmp_path, monkeypatch):
    check = "assert args.num_layers % args.pipeline_model_parallel_size == 0"
    base = checkouts.write(tmp_path / "base", checks=check)
    monkeypatch.setitem(vars(releases.named("0.14")), "checks", checks.of_checkout(base))
    same = checkouts.write(tmp_path / "same", more=[OWN], checks=f"{check}, 'reworded'  # why")
    changed = checkouts.write(tmp_path / "changed", checks=f"{check} or args.uneven")
    uneven = "--pipeline-model-parallel-size 2 --num-layers 15"
    assert found(read(same), uneven) == [("error", "layers-by-pp")]
    assert found(read(changed), uneven) == [("warning", "layers-by-pp")]
    assert found(read(changed), "--fp16") == [("error", "one-format")]


def test_a_commit_that_lacks_only_new_checks_is_still_held_to_the_old_ones(tmp_path, monkeypatch):
    old = "assert args.num_layers % args.pipeline_model_parallel_size == 0"
    new = f"{old}; assert args.num_layers > args.pipeline_model_parallel_size"
    for name, text in (("0.13", old), ("0.14", new)):
        own = checks.of_checkout(checkouts.write(tmp_path / name, name, checks=text))
        monkeypatch.setitem(vars(releases.named(name)), "checks", own)
    between = read(checkouts.write(tmp_path / "between", checks=old))
    assert [release.name for release in between.neighbours] == ["0.13"]
    uneven = "--pipeline-model-parallel-size 2 --num-layers 15"
    assert found(between, uneven) == [("error", "layers-by-pp")]


def test_a_fork_whose_validator_is_elsewhere_is_held_to_its_sums_alone(tmp_path):
    fork = read(checkouts.write(tmp_path, more=[OWN]))
    uneven = "--pipeline-model-parallel-size 2 --num-layers 15"
    assert found(fork, uneven) == [("error", "layers-by-pp")]
    assert found(fork, "-disable-bias-linear") == [("warning", "expert-bias-terms")]


def test_a_library_that_is_handed_the_parser_may_add_flags(tmp_path):
    more = ["import kestrel", "parser = kestrel.add_options(parser)"]
    fork = read(checkouts.write(tmp_path, more=more))
    assert found(fork, "--kestrel_config here") == [("warning", "unknown-flag")]


def test_a_rule_about_a_flag_that_the_checkout_never_had_is_silent(tmp_path):
    assert found(stock("0.8"), "--num-experts 1") == [("error", "topk-within-experts")]
    path = checkouts.write(tmp_path, "0.8") / "megatron/training/arguments.py"
    path.write_text(path.read_text().replace("--moe-router-topk'", "--topk'"))
    assert found(read(tmp_path), "--num-experts 1") == []


def test_each_pair_names_flags_of_its_releases():
    for pair in chain.from_iterable(pairs.by_first_flag().values()):
        span = [release for release in releases.RELEASES if release.version[1] in pair.minors]
        flags = {term.flag for term in [*pair.subject, pair.other]}
        assert any(flags <= release.lines.keys() for release in span), pair


@pytest.mark.parametrize("name", ["0.16", "0.21"])
def test_graphs_are_judged_under_their_older_flags_too(name):
    changes = "--external-cuda-graph --cuda-graph-scope attn moe_preprocess"
    (finding,) = checker.check(run_by(stock(name), changes)).findings
    assert (finding.rule, finding.fix) == (
        "graphs-and-experts",
        {"megatron.cuda-graph-scope": "attn"},
    )


def test_a_commit_before_a_release_may_have_the_rules_of_the_one_before(tmp_path):
    biased = "-disable-bias-linear"  # 0.12 refuses it, and 0.11 does not
    for early, severity in (("", "error"), ("rc0", "warning")):
        megatron = read(checkouts.write(tmp_path / f"at{early}", "0.12", early=early))
        assert found(megatron, biased) == [(severity, "expert-bias-terms")]


@pytest.mark.parametrize(
    ("changes", "ok"),
    [
        ("--tokenizer-type Llama3Tokenizer", False),
        ("--kestrel --tokenizer-type Llama3Tokenizer", True),
        ("--kestrel --tokenizer-type NullTokeniser", False),
        ("--kestrel --optimizer adamw --use-precision-aware-optimizer", True),
        ("--kestrel --transformer-impl local --normalization RMSNorm", True),
        ("--kestrel --global-batch-size 60", False),
        ("--kestrel --pipeline-model-parallel-size 2 --num-layers 15", False),
        ("--num-layer-list 7,8 --pipeline-model-parallel-size 2 --num-layers 15", None),
        ("--kestrel-sequence-parallel-size 4 --global-batch-size 2", None),
        ("--kestrel-sequence-parallel-size 1 --global-batch-size 2", False),
        ("--kestrel-hf-model here --hidden-size 1000", True),
        ("--async-save --save here", False),
        ("--moe-use-legacy-grouped-gemm --async-save --save here --save-interval 9", True),
        ("--moe-use-legacy-grouped-gemm --moe-token-dispatcher-type alltoall_seq", True),
    ],
)
def test_without_a_checkout_the_flags_show_a_fork_or_an_older_release(changes, ok):
    assert checker.check(run_by(version.ASSUMED, changes)).ok is ok


@pytest.mark.parametrize("text", ["def (", "\0", "x = " + "(" * 9999, ""])
def test_a_parser_that_cannot_be_read_leaves_the_release(tmp_path, text):
    root = checkouts.write(tmp_path, "0.12")
    (root / "megatron/training/arguments.py").write_text(text)
    assert (read(root).title, found(read(root))) == ("Megatron 0.12", [])


def test_a_checkout_is_read_again_when_it_changes_and_never_run(tmp_path, monkeypatch):
    monkeypatch.setattr(checkout, "_FRESH_S", 0)
    marker = tmp_path / "ran"
    root = checkouts.write(
        tmp_path, checks=f"pass\nopen({os.fspath(marker)!r}, 'w')\ndef more(args):"
    )
    assert read(root) is read(root)
    assert "kestrel-factor" not in read(root).names
    assert "kestrel-factor" in read(checkouts.write(root, more=[OWN])).names
    assert not Path(marker).exists()
