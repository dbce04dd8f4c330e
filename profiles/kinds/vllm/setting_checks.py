"""Variables and flags that do nothing, or not what they seem to."""

import difflib
import ipaddress
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import engines.vllm
from engines.findings import Finding, Fix
from engines.jobs.words import Word
from engines.vllm.commands import CHANGE_LENGTHS, split_flags
from engines.vllm.models import FLAG_OF
from profiles.document.values import as_text
from profiles.kinds.vllm import planning
from profiles.kinds.vllm.spec import VllmSpec

_RANK_NUMA = re.compile(r"VLLM_RANK([0-9]{1,4})_NUMA")
_OF_A_VENDOR = ("ALLREDUCE_STREAM_WITH_COMPUTE", "SENDRECV_STREAM_WITH_COMPUTE")
_SET_FOR_EACH_POINT = set(
    "model num-prompts input-len output-len random-input-len random-output-len output-json".split()
)


def check(spec: VllmSpec) -> list[Finding]:
    findings = [*_flags(spec), *_unused(spec), *_numa(spec)]
    findings += () if _is_a_vendors(spec) else _variables(spec)
    return [*findings, *(_exposure(spec) if spec.mode != "sweep" and spec.active else ())]


@cache
def upstream_variables() -> frozenset[str]:
    names = Path(engines.vllm.__file__).with_name("variables-0.35.txt")
    return frozenset(names.read_text("ascii").split())


def address(spec: VllmSpec) -> tuple[Word, Word]:
    """Where the server is told to listen, flags included."""
    options = split_flags(planning.server(spec, ()))[0]
    return (*options["host"], "")[0], (*options["port"], "")[0]


def is_loopback(host: Word) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(as_text(host)).is_loopback
    except ValueError:
        return False


def _is_a_vendors(spec: VllmSpec) -> bool:
    """Only a vendor's build comes with a script that takes lists."""
    return spec.mode == "sweep" and spec.sweep.takes_lists


def _warning(rule: str, message: str, *keys: str, fix: Fix | None = None) -> Finding:
    return Finding("warning", rule, message, keys, fix or {})


def _numa(spec: VllmSpec) -> Iterator[Finding]:
    nodes = {int(m[1]): as_text(v) for n, v in spec.env.items() if (m := _RANK_NUMA.fullmatch(n))}
    names = [name for name in spec.env if name == "VLLM_NUMA_BIND" or _RANK_NUMA.fullmatch(name)]
    if not names:
        return
    keys = [f"env.{name}" for name in names]
    in_order = [nodes.get(rank, "") for rank in range(len(nodes))]
    fix: Fix = {}
    is_bound = nodes and spec.env.get("VLLM_NUMA_BIND") != "0"
    if is_bound and all(map(str.isdecimal, in_order)) and not _is_a_vendors(spec):
        fix = {"vllm.numa_bind_nodes": f"[{', '.join(in_order)}]", **dict.fromkeys(keys)}
    message = (
        "upstream vLLM ignores VLLM_NUMA_BIND and VLLM_RANKn_NUMA, which are a vendor's; "
        "from about 0.22 it has --numa-bind-nodes"
    )
    yield _warning("ignored", message, *keys, fix=fix)


def _variables(spec: VllmSpec) -> Iterator[Finding]:
    known = upstream_variables()
    for name in spec.env:
        key = f"env.{name}"
        if name in _OF_A_VENDOR:
            yield _warning("ignored", f"upstream vLLM ignores {name}", key, fix={key: None})
        elif name.startswith("VLLM_") and name not in known and "_NUMA" not in name:
            close = difflib.get_close_matches(name, known, 1, cutoff=0.93)
            hint = f"did you mean {close[0]}?" if close else "another version may read it"
            yield _warning("ignored", f"upstream vLLM 0.35 ignores {name}; {hint}", key)


def _flags(spec: VllmSpec) -> Iterator[Finding]:
    def key(flag: str) -> str:
        return f"vllm.{flag.replace('-', '_')}" if flag in spec.flags else "extra_args"

    models = spec.active.values()
    given = {
        *spec.flags,
        *split_flags([*spec.extra_args, *(w for m in models for w in m.flags)])[0],
    }
    if "trust-remote-code" in given:
        message = (
            "--trust-remote-code lets the model's own Python files run with your permissions: "
            "keep it only for a model that you trust"
        )
        fix = {key("trust-remote-code"): None} if "trust-remote-code" in spec.flags else {}
        yield _warning("remote-code", message, key("trust-remote-code"), fix=fix)
    for field in ("tp", "dtype", "max_model_len", "gpu_memory_utilization"):
        is_overruled = all(field in table.model_fields_set for table in spec.model.values())
        if (flag := FLAG_OF[field]) in spec.flags and is_overruled:
            message = f"--{flag} has no effect, as each model has its own {field}"
            yield _warning("no-effect", message, key(flag), fix={key(flag): None})
    if spec.mode == "sweep":
        for flag in sorted(given & _SET_FOR_EACH_POINT):
            message = f"--{flag} is the sweep's to set, from each model's fields"
            yield Finding("error", "own-flag", message, (key(flag),))
        for flag in sorted(given & CHANGE_LENGTHS):
            message = f"--{flag} changes the lengths that are run, so they are not confirmed"
            yield _warning("unconfirmed", message, key(flag))


def _unused(spec: VllmSpec) -> Iterator[Finding]:
    launch = spec.launch
    for name in sorted(launch.model_fields_set & {"launcher", "torchrun"}):
        message = f"launch.{name} has no effect: vLLM starts its own workers"
        yield _warning("no-effect", message, f"launch.{name}")
    if launch.nodes > 1:
        message = "vLLM is started on one node; set-up lines must start Ray on the others"
        yield _warning("one-node", message, "launch.nodes")


def _exposure(spec: VllmSpec) -> Iterator[Finding]:
    (model,), (host, _) = spec.active.values(), address(spec)
    if is_loopback(host):
        return
    # As in vLLM, the flag wins over the variable, and an empty key is none.
    keys = spec.options_of(model).get("api-key") or (spec.env.get("VLLM_API_KEY"),)
    why = "vLLM's key does not guard /invocations" if any(keys) else "it has no API key"
    message = (
        f"anyone who can reach {as_text(host)} may use the server, as {why}: "
        "keep to 127.0.0.1, and reach it with ssh -L"
    )
    yield _warning("open-server", message, "serve.host")
