"""Flags that need or exclude another, and take no more than a line to say so.

A line gives the first and last release, a subject, a verb and an object. `flag=a|b` holds if the
flag has one of those values, even by default. `flag>1` holds above 1, and `a+b` if both hold.
"""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import Change, Problem, Problems, error, without

_TABLE = """
    8- encoder-num-layers excludes num-layers
    8- encoder-seq-length excludes seq-length
    8-15 spec excludes num-experts
    8-9 moe-extended-tp needs moe-token-dispatcher-type=allgather
    8- num-dataset-builder-threads needs num-dataset-builder-threads>0
    15- use-te-activation-func+swiglu needs no-bias-swiglu-fusion
    17- fused-residual-rmsnorm needs normalization=RMSNorm
    18- fp8-output-proj needs fp8-recipe=mxfp8

    8-8 use-legacy-models excludes use-dist-ckpt
    9-17 use-legacy-models needs ckpt-format=torch
    8-17 use-legacy-models excludes context-parallel-size>1
    8-17 use-legacy-models excludes overlap-param-gather
    8-17 use-legacy-models excludes decoupled-lr
    8-17 use-legacy-models excludes rotary-interleaved
    12-17 use-legacy-models excludes mtp-num-layers>0
    13-16 moe-use-legacy-grouped-gemm excludes delay-wgrad-compute
    16-16 moe-use-legacy-grouped-gemm excludes moe-latent-size

    8-20 start-weight-decay needs weight-decay-incr-style=linear|cosine
    8-20 end-weight-decay needs weight-decay-incr-style=linear|cosine
    8- weight-decay-incr-style=linear|cosine needs start-weight-decay
    8- weight-decay-incr-style=linear|cosine needs end-weight-decay
    8-8 decoupled-lr excludes use-dist-ckpt
    20-20 reuse-grad-buf-for-mxfp8-param-ag needs fp8-param-gather
    13-13 delay-wgrad-compute excludes overlap-grad-reduce
    12-13 use-custom-fsdp needs use-distributed-optimizer
    12-13 use-custom-fsdp+data-parallel-sharding-strategy=optim_grads|optim_grads_params needs \
        no-gradient-accumulation-fusion
    18-20 use-megatron-fsdp needs optimizer=adam|sgd
    16- fsdp-manual-registration needs use-megatron-fsdp
    16- fsdp-manual-registration needs use-nccl-ub

    9-10 non-persistent-ckpt-type needs non-persistent-ckpt-type=global
    11- non-persistent-ckpt-type needs non-persistent-ckpt-type=global|local
    11- non-persistent-ckpt-type=local needs non-persistent-local-ckpt-dir
    11- replication needs replication-jump
    11- replication needs non-persistent-ckpt-type=local
    14- load-main-params-from-ckpt needs no-load-optim
    12- disable-gloo-process-groups+use-distributed-optimizer excludes ckpt-format=torch
    14-20 save-interval+save needs save-interval>0

    12- enable-cuda-graph excludes external-cuda-graph
    15- enable-cuda-graph needs cuda-graph-impl=none
    15- external-cuda-graph needs cuda-graph-impl=none
    11-15 enable-cuda-graph excludes recompute-granularity
    11-15 enable-cuda-graph excludes recompute-activations
    12-15 enable-cuda-graph excludes moe-layer-recompute
    15-15 cuda-graph-impl=local excludes recompute-granularity
    15-15 cuda-graph-impl=transformer_engine excludes recompute-granularity=full
    15-15 cuda-graph-impl=transformer_engine+recompute-granularity needs cuda-graph-scope=attn
    15-15 external-cuda-graph+recompute-granularity needs cuda-graph-scope=attn
    13-13 external-cuda-graph needs te-rng-tracker
    14-15 external-cuda-graph excludes recompute-granularity=full
    14-20 enable-cuda-graph+cuda-graph-scope=full_iteration needs \
        no-check-for-nan-in-loss-and-grad
    15-20 cuda-graph-impl=local+cuda-graph-scope=full_iteration needs \
        no-check-for-nan-in-loss-and-grad
    18-20 cuda-graph-impl=full_iteration needs no-check-for-nan-in-loss-and-grad
    16-17 cuda-graph-impl=local+expert-model-parallel-size>1 needs \
        moe-pad-experts-for-cuda-graph-inference
    16-17 enable-cuda-graph+expert-model-parallel-size>1 needs \
        moe-pad-experts-for-cuda-graph-inference
"""


class _Term(NamedTuple):
    flag: str
    values: tuple[str, ...] = ()
    above: int | None = None

    @classmethod
    def of(cls, text: str) -> "_Term":
        if ">" in text:
            flag, _, number = text.partition(">")
            return cls(flag, above=int(number))
        flag, _, values = text.partition("=")
        return cls(flag, tuple(filter(None, values.split("|"))))

    @property
    def wanted(self) -> str:
        return " or ".join(self.values) if self.above is None else f"above {self.above}"

    def __str__(self) -> str:
        return f"--{self.flag} {self.wanted}".rstrip()

    def holds(self, run: MegatronConfig) -> bool | None:
        """None if that cannot be known, or this Megatron has no such flag."""
        if (flag := run.megatron.flag(self.flag)) is None:
            return None
        if not self.values and self.above is None:
            return self.flag in run.given
        if self.flag in run.undecided:
            return None
        if self.above is not None:
            return (run.whole_number(self.flag) or 0) > self.above
        return any(word in self.values for word in run.given.get(self.flag, flag.default))

    def making_it_hold(self, run: MegatronConfig) -> list[Change]:
        flag = run.megatron.flag(self.flag)
        is_a_switch = flag is not None and flag.value_type is bool
        return [{self.flag: True}] if is_a_switch else [{self.flag: v} for v in self.values]


class Pair(NamedTuple):
    minors: range
    subject: list[_Term]
    verb: str
    other: _Term


@cache
def by_first_flag() -> dict[str, list[Pair]]:
    pairs = defaultdict(list)
    for span, subject, verb, other in filter(None, map(str.split, _TABLE.splitlines())):
        first, last = span.split("-")
        terms = [*map(_Term.of, subject.split("+"))]
        minors = range(int(first), int(last or 999) + 1)
        pairs[terms[0].flag].append(Pair(minors, terms, verb, _Term.of(other)))
    return dict(pairs)


@error
def flag_pair(run: MegatronConfig) -> Problems:
    pairs = by_first_flag()
    for name in sorted(pairs.keys() & run.given.keys()):
        for minors, subject, verb, other in pairs[name]:
            applies = run.version[1] in minors and all(term.holds(run) for term in subject)
            if applies and other.holds(run) is (verb == "excludes"):
                named = " with ".join(map(str, subject))
                fault = f"must be {other.wanted}" if other.flag == name else f"{verb} {other}"
                yield Problem(
                    dict.fromkeys([*(term.flag for term in subject), other.flag]),
                    f"in {run.megatron.name}, {named} {fault}",
                    other.making_it_hold(run) if verb == "needs" else [],
                    without(name),
                    without(other.flag),
                )
