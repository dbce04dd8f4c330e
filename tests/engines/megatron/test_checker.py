import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engines.jobs.words import Expand
from engines.megatron import checker, releases, version
from engines.megatron.args import FLAGS
from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import ERRORS, WARNINGS
from tests import launches
from tests.engines.megatron.rule_cases import BASE, CASES

CORPUS = launches.recorded("corpus")
ENV = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}


def run_with(changes, ranks=8, per_node=8, env=ENV):
    name, _, rest = changes.partition(" ")
    megatron = version.stock(releases.named(name)) if name.startswith("0.") else version.ASSUMED
    flags = launches.flags_of(BASE) | launches.flags_of(rest if name.startswith("0.") else changes)
    words = launches.words_of(flags)
    return MegatronConfig(words, ranks, ranks_per_node=per_node, env=env, megatron=megatron)


def rules(run):
    return [finding.rule for finding in checker.check(run).findings]


def test_removing_a_required_size_is_no_fix():
    findings = checker.check(run_with("--num-layers 0")).findings
    assert [finding.fix for finding in findings if finding.rule == "in-range"] == [{}]


def test_every_recorded_verdict_split_and_count():
    known = [case for case in CORPUS if "unrecognized arguments" not in (case["reason"] or "")]
    assert len(known) == len(CORPUS) - 1
    for case in known:
        expected = {key: case[key] for key in ("ok", *launches.SHAPE)}
        assert launches.outcome(case) == expected, case["id"]


@pytest.mark.parametrize("case", launches.recorded("params"), ids=lambda case: case["id"])
def test_parameter_counts(case):
    assert checker.check(launches.config_of(case)).shape.params_total == case["params_total"]


def test_published_runs_are_accepted():
    for case in launches.recorded("measured"):
        assert launches.outcome(case)["ok"], case["id"]


def test_a_sound_launch_has_no_findings():
    assert rules(run_with("")) == []


def test_every_rule_has_a_case():
    tested_apart = {"rank-count", "tp-across-nodes", "attention-variables", "deepep-ranks"}
    tested_apart.add("device-connections")
    assert {rule for rule, _ in CASES} == {*ERRORS, *WARNINGS} - tested_apart


@pytest.mark.parametrize(("rule", "changes"), CASES)
def test_each_rule_fires_names_real_flags_and_its_fix_mends_it(rule, changes):
    run = run_with(changes, env=ENV | {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
    verdict = checker.check(run)
    found = [finding for finding in verdict.findings if finding.rule == rule]
    assert found, verdict.findings
    assert verdict.ok == (rule in WARNINGS), verdict.findings
    flags = [key.removeprefix("megatron.") for key in found[0].keys if key.startswith("megatron.")]
    assert flags
    assert all(map(releases.having, flags))
    assert {*re.findall(r"--([a-z][a-z0-9-]*)", found[0].message)} <= {*flags}
    if found[0].fix:
        assert rules(run.changed(found[0].fix)).count(rule) < len(found)


def test_all_findings_come_at_once_and_consequences_do_not():
    changes = "--tensor-model-parallel-size 3 --fp16 --moe-router-topk 1 --num-layers x"
    found = rules(run_with(changes))
    assert {"ranks-by-layout", "heads-by-tp", "one-format", "top-one-softmax", "flag-value"} <= {
        *found
    }
    assert not {"batch-by-dp", "required", "layers-by-pp"} & {*found}


@pytest.mark.parametrize(
    ("changes", "message", "fix"),
    [
        (
            "--global-batch-size 70",
            "--global-batch-size 70 is not divisible by --micro-batch-size 1 x DP 8 = 8",
            {"megatron.global-batch-size": "72"},
        ),
        (
            "--expert-model-parallel-size 8 --num-experts 12",
            "--num-experts 12 is not divisible by EP 8",
            # 6 is nearer, but would not divide the ranks.
            {"megatron.expert-model-parallel-size": "4"},
        ),
        (
            "--pipeline-model-parallel-size 4 --num-layers 15",
            "--num-layers 15 is not divisible by PP 4",
            {"megatron.account-for-loss-in-pipeline-split": True},
        ),
        (
            "--pipeline-model-parallel-size 4 --num-layers 17",
            "--num-layers 17 is not divisible by PP 4",
            {
                "megatron.decoder-first-pipeline-num-layers": "4",
                "megatron.decoder-last-pipeline-num-layers": "3",
            },
        ),
    ],
)
def test_the_numbers_are_quoted_and_the_nearest_valid_value_offered(changes, message, fix):
    run = run_with(changes)
    (finding,) = checker.check(run).findings
    assert (finding.message, finding.fix) == (message, fix)
    assert checker.check(run.changed(fix)).ok


def test_taking_the_fixes_in_turn_mends_most_refused_launches():
    def is_mended(run):
        for _ in range(6):
            errors = [f for f in checker.check(run).findings if f.severity == "error"]
            run = run.changed(next((error.fix for error in errors if error.fix), {}))
        return checker.check(run).ok

    refused = [launches.config_of(case) for case in CORPUS if not case["ok"]]
    assert sum(map(is_mended, refused)) > 0.8 * len(refused)


def test_a_changed_run_is_the_same_as_one_read_afresh():
    for case in CORPUS[:100]:
        run = launches.config_of(case)
        for finding in checker.check(run).findings:
            changed = run.changed(finding.fix)
            afresh = MegatronConfig(
                launches.words_of(changed.given), run.world_size, env=changed.env
            )
            assert checker.check(changed) == checker.check(afresh)


def test_tp_across_nodes():
    changes = "--tensor-model-parallel-size 8 --sequence-parallel"
    assert rules(run_with(changes, ranks=16, per_node=8)) == []
    (finding,) = checker.check(run_with(changes, ranks=16, per_node=4)).findings
    assert (finding.rule, [*finding.fix.values()]) == ("tp-across-nodes", ["4"])


@pytest.mark.parametrize(
    ("changes", "name", "value", "ok"),
    [
        ("--attention-backend flash", "NVTE_FUSED_ATTN", "1", False),
        ("--attention-backend flash", "NVTE_FUSED_ATTN", "0", True),
        ("--attention-backend fused", "NVTE_FUSED_ATTN", "0", False),
        ("0.12 --bf16", "NVTE_FLASH_ATTN", "0", False),
        ("0.12 --bf16", "NVTE_FLASH_ATTN", "1", True),
        ("0.10 --bf16", "NVTE_FLASH_ATTN", "0", True),
    ],
)
def test_attention_variables_must_agree_with_the_flag(changes, name, value, ok):
    run = run_with(changes, env=ENV | {name: value})
    verdict = checker.check(run)
    assert verdict.ok is ok
    assert [checker.check(run.changed(f.fix)).findings for f in verdict.findings] == [[]] * (not ok)


@pytest.mark.parametrize(
    ("backend", "changes", "ranks", "per_node", "expected"),
    [
        ("deepep", "16", 16, 8, []),
        ("deepep", "16", 16, 4, ["deepep-ranks"]),
        ("deepep", "4", 16, 4, []),
        ("deepep", "6 --num-experts 12 --global-batch-size 60", 6, 6, ["deepep-ranks"]),
        ("hybridep", "16 --micro-batch-size 8", 16, 8, ["hybridep-sizes"]),
        ("hybridep", "16 --micro-batch-size 4", 16, 8, []),
        ("hybridep", "8 --micro-batch-size 8", 16, 8, []),
        ("hybridep", "16 --micro-batch-size 8", 16, 4, []),
    ],
)
def test_limits_of_the_flex_dispatcher(backend, changes, ranks, per_node, expected):
    flex = f"--moe-token-dispatcher-type flex --moe-flex-dispatcher-backend {backend}"
    sizes = "--num-experts 32 --global-batch-size 128 --expert-model-parallel-size"
    run = run_with(f"{flex} {sizes} {changes}", ranks, per_node)
    assert rules(run) == expected
    assert all(rules(run.changed(f.fix)) == [] for f in checker.check(run).findings)


def test_the_environment_only_warns():
    run = run_with("--tensor-model-parallel-size 2 --sequence-parallel", env={})
    verdict = checker.check(run)
    assert verdict.ok
    assert [f.fix for f in verdict.findings] == [{"env.CUDA_DEVICE_MAX_CONNECTIONS": "1"}]


def test_a_variable_that_is_set_wrong_is_an_error():
    run = run_with("0.11 --moe-grouped-gemm", env={"CUDA_DEVICE_MAX_CONNECTIONS": "32"})
    verdict = checker.check(run)
    assert verdict.ok is False
    assert [f.fix for f in verdict.findings] == [{"env.CUDA_DEVICE_MAX_CONNECTIONS": "1"}]


def test_forced_balance_is_fine_in_a_benchmark():
    assert rules(run_with("--moe-router-force-load-balancing")) == []


@pytest.mark.parametrize(
    ("extra", "ok", "unresolved"),
    [
        (["--save", Expand("$SCRATCH/run"), "--seed", Expand("$SLURM_JOB_ID")], True, []),
        (["--global-batch-size", Expand("${GBS}")], None, ["GBS"]),
        (["--moe-layer-freq", Expand("$FREQ")], None, ["FREQ"]),
        (["--swiglu", Expand("$MORE")], None, ["MORE"]),
        (["--overlap-param-gather", Expand("$MORE")], None, ["MORE"]),
        (["--overlap-param-gather", "--train-iters", "1", Expand("$MORE")], None, ["MORE"]),
        (["--train-iters", Expand("$N"), "--fp16"], False, ["N"]),
    ],
)
def test_variables_prevent_a_verdict_only_where_it_rests_on_them(extra, ok, unresolved):
    verdict = checker.check(MegatronConfig([*BASE.split(), *extra], 8))
    assert (verdict.ok, verdict.unresolved) == (ok, unresolved)


def test_a_hybrid_model_is_judged_with_a_warning():
    verdict = checker.check(run_with("-num-layers --hybrid-layer-pattern M*M*"))
    assert (verdict.ok, [f.rule for f in verdict.findings]) == (True, ["not-modelled"])


def test_without_a_vocabulary_there_is_no_parameter_count():
    verdict = checker.check(run_with("-vocab-size"))
    assert (verdict.ok, verdict.shape.params_total) == (True, None)


ODD_VALUES = ["0", "1", "2", "-1", "7", "64", "9999", "10" * 9, "nan", "", "x", "[]", "[1]*3", "|"]


@settings(max_examples=1500)
@given(
    st.dictionaries(st.sampled_from([*FLAGS]), st.sampled_from(ODD_VALUES), max_size=8),
    st.sampled_from([None, 0, 1, 8, 2048, 10**9]),
)
@pytest.mark.slow
def test_no_values_make_it_raise(values, ranks):
    words = BASE.split()
    for name, value in values.items():
        flag = FLAGS[name]
        value = flag.choices[len(value) % len(flag.choices)] if flag.choices else value
        words += [f"--{name}", *[value] * (flag.value_type is not bool)]
    verdict = checker.check(MegatronConfig(words, ranks, ranks_per_node=8, env={}))
    assert (verdict.ok is None) <= (ranks is None or "step-batch-size-schedule" in values)
    assert all(re.fullmatch(r"[a-z0-9-]+", finding.rule) for finding in verdict.findings)
