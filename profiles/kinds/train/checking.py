"""What can be said of a training profile without looking at this machine."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

from engines.findings import Finding, errors_first
from engines.jobs.words import Word
from engines.megatron import checker
from engines.megatron.args import MegatronArgs, key_of
from engines.megatron.checker import Verdict
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.rules.sizes import REQUIRED, missing
from engines.megatron.trainer import support
from profiles.core import launching
from profiles.core.schema import chosen
from profiles.kinds.train import ranks, request
from profiles.kinds.train.spec import PATH_FLAG, TrainSpec

_OF_RANKS = ("ranks-by-layout", "ranks-by-expert-layout")


def check(spec: TrainSpec) -> list[Finding]:
    return [*verdict(spec).findings, *launch_findings(spec)]


def config_of(spec: TrainSpec) -> MegatronConfig:
    return MegatronConfig(
        spec.words,
        spec.world_size,
        ranks_per_node=spec.ranks_per_node,
        env=spec.known_env,
        megatron=spec.judge,
    )


def verdict(spec: TrainSpec) -> Verdict:
    run = config_of(spec)
    found = _of_builtin(run) if spec.is_builtin else _of_script(run, spec.script)
    # A flag in extra_args comes last, and so would undo a fix made in [megatron].
    fixed = {*map(key_of, MegatronArgs(spec.extra_args).given)} if spec.extra_args else set()
    findings = [replace(f, fix={}) if fixed & f.fix.keys() else f for f in found.findings]
    return replace(found, findings=errors_first(_with_more_nodes(spec, run, findings)))


def _with_more_nodes(
    spec: TrainSpec, run: MegatronConfig, findings: list[Finding]
) -> list[Finding]:
    """If a script takes its nodes from Slurm and has too few, its layout is what was meant."""
    rules = {finding.rule for finding in findings}
    if rules.isdisjoint(_OF_RANKS) or not (spec.nodes_key and (each := spec.ranks_per_node)):
        return findings
    with suppress(Undecided):
        larger = run.changed({})
        needed = math.lcm(run.tp * run.pp * run.cp, run.etp * run.ep * run.pp, each)
        larger.world_size = needed
        others = checker.check(larger, fixes=False).findings
        if needed > run.ranks and {f.rule for f in others if f.severity == "error"} <= rules:
            text = f"; the layout needs {needed} ranks, on {needed // each} nodes"
            fix = {spec.nodes_key: str(needed // each)}
            return [
                replace(f, message=f.message + text, keys=(*f.keys, *fix), fix=fix)
                if f.rule in _OF_RANKS
                else f
                for f in findings
            ]
    return findings


def _of_script(run: MegatronConfig, script: Word) -> Verdict:
    """Megatron's own scripts set no sizes. Another that is given few may not be Megatron's."""
    found = checker.check(run)
    lacking = [] if checker.may_have_more_flags(run) else missing(run)
    is_megatrons = isinstance(script, str) and PurePosixPath(script).name.startswith("pretrain")
    if is_megatrons or len(lacking) < 2:
        return found
    if len(lacking) == len(REQUIRED):
        findings = [f for f in run.findings if f.rule in ("flag-value", "repeated-flag")]
        return Verdict(findings, [], None)
    flags = ", ".join(f"--{flag}" for flag in lacking)
    message = f"the script must set {flags} itself; without them there is no verdict"
    keys = tuple(map(key_of, lacking))
    others = [f for f in found.findings if f.rule not in ("required", "incomplete-run", "no-data")]
    return Verdict([Finding("warning", "required", message, keys), *others], [], None)


def _of_builtin(run: MegatronConfig) -> Verdict:
    """The trainer is judged on the flags that it honours."""
    # It lifts the limits of Megatron's local layers, but for those that `lacking` reports.
    trained = checker.check(support.as_trained(run).changed({key_of("transformer-impl"): None}))
    met_by_trainer = ("no-data", "incomplete-run", "expert-bias-fusion")
    findings = [f for f in trained.findings if f.rule not in met_by_trainer]
    findings += [f for f in run.findings if f not in findings and f.rule != "unknown-flag"]
    findings += [Finding("error", "sizes", cause) for cause in support.lacking(run)]
    for name, instead in support.not_honoured(run).items():
        message = f"the built-in trainer does not honour --{name}: {instead}"
        findings.append(Finding("warning", "not-honoured", message, (key_of(name),)))
    return replace(trained, findings=findings)


def launch_findings(spec: TrainSpec) -> list[Finding]:
    launch = spec.launch
    literal = {
        name: tuple(
            w for w in words if launching.with_home(w) == w or not PATH_FLAG.fullmatch(name)
        )
        for name, words in chosen(spec.megatron).items()
    }
    findings = [*launching.check(spec, literal), *ranks.too_few_gpus(spec), *request.findings(spec)]
    given = chosen(launch.torchrun)
    has_address = {"master-addr", "rdzv-endpoint"} & given.keys() or "MASTER_ADDR" in spec.env
    if launch.nodes > 1 and launch.backend == "local" and not has_address:
        message = (
            f"a local job is one node of {launch.nodes}: "
            "set launch.torchrun.master-addr and node-rank, so that it finds the others"
        )
        findings.append(Finding("error", "rendezvous", message, ("launch.nodes",)))
    return findings
