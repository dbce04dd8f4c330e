"""Sizes that must be there, and in range."""

from engines.megatron.config import MAX_RANKS, MegatronConfig
from engines.megatron.layer_patterns import MAX_LAYERS
from engines.megatron.rules.rule import CP, EP, ETP, PP, TP, Problem, Problems, error, without

REQUIRED = """
    num-layers hidden-size num-attention-heads seq-length max-position-embeddings micro-batch-size
""".split()
_LARGEST = 10**12
_RANGES = {
    **dict.fromkeys([TP, CP, EP, ETP, "num-distributed-optimizer-instances"], (1, MAX_RANKS)),
    **dict.fromkeys(
        f"""
        num-layers {PP} num-virtual-stages-per-pipeline-rank num-layers-per-virtual-pipeline-stage
        decoder-first-pipeline-num-layers decoder-last-pipeline-num-layers
        """.split(),
        (1, MAX_LAYERS),
    ),
    **dict.fromkeys(
        """
        hidden-size num-attention-heads kv-channels seq-length make-vocab-size-divisible-by
        micro-batch-size global-batch-size eval-global-batch-size eval-micro-batch-size
        moe-latent-size q-lora-rank kv-lora-rank ddp-num-buckets
        """.split(),
        (1, _LARGEST),
    ),
    **dict.fromkeys(["num-experts", "num-workers", "save-interval"], (0, _LARGEST)),
    "seed": (1, 2**63),
}


def missing(run: MegatronConfig) -> list[str]:
    has_pattern = not {"hybrid-layer-pattern", "hybrid-override-pattern"}.isdisjoint(run.given)
    settled = {*run.given, *run.undecided, *["num-layers"] * has_pattern}
    return [flag for flag in REQUIRED if flag not in settled]


@error
def required(run: MegatronConfig) -> Problems:
    for flag in missing(run):
        fits = run.seq_length if flag == "max-position-embeddings" else None
        yield Problem([flag], f"--{flag} is required", [{flag: fits}] if fits else [])


@error
def in_range(run: MegatronConfig) -> Problems:
    for flag in run.given:
        if flag in _RANGES and flag not in run.undecided:
            (least, most), value = _RANGES[flag], getattr(run, flag.replace("-", "_"))
            least -= run.version < (0, 11) and flag.startswith("decoder-")
            if value < least:
                removal = [] if flag in REQUIRED else [without(flag)]
                yield Problem([flag], f"--{flag} must be at least {least}, not {value}", removal)
            elif value > most:
                yield Problem([flag], f"--{flag} is {value}; moetui checks up to {most:,}")


@error
def rank_count(run: MegatronConfig) -> Problems:
    if run.world_size is not None and not 1 <= run.world_size <= MAX_RANKS:
        yield Problem([], f"the job has {run.world_size} ranks; moetui checks 1 to {MAX_RANKS:,}")


_RETIRED = {
    "batch-size": "micro-batch-size",
    "warmup": "lr-warmup-fraction",
    "model-parallel-size": TP,
    "checkpoint-activations": "recompute-granularity",
}


@error
def retired_flag(run: MegatronConfig) -> Problems:
    for flag, successor in _RETIRED.items():
        if flag in run.given:
            yield Problem(
                [flag, successor],
                f"--{flag} is refused: --{successor} has taken its place",
                {flag: None},
            )
