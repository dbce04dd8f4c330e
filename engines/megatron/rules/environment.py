"""Variables that Megatron insists on. One that is not set only warns: the node may have it."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.overlap import OVERLAP
from engines.megatron.rules.rule import CP, TP, Problem, Problems, error, holding, valued, warning

_CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"
_KEY = f"env.{_CONNECTIONS}"
_ALGORITHMS = ("Ring", "Tree", "CollnetDirect", "CollnetChain", "^NVLS")


def _insists_on_one(run: MegatronConfig) -> bool:
    """Whatever the GPU."""
    overlaps = "no-async-tensor-model-parallel-allreduce" not in run.given
    return run.version < (0, 12) and (run.uses_sequence_parallel or overlaps)


@error
def device_connections_value(run: MegatronConfig) -> Problems:
    value, backend = (run.env or {}).get(_CONNECTIONS), "pipeline-model-parallel-comm-backend"
    if value == "1":
        for other in holding(
            valued(run.use_megatron_fsdp, "use-megatron-fsdp"),
            valued("use-custom-fsdp" in run.given and run.version < (0, 14), "use-custom-fsdp"),
            valued(run.use_torch_fsdp2 and run.version >= (0, 12), "use-torch-fsdp2"),
            valued(run.pipeline_model_parallel_comm_backend == "ucc", backend, "ucc"),
        ):
            message = f"Megatron refuses {other.text} with {_CONNECTIONS}=1"
            yield Problem([*other.flags, _KEY], message, {_KEY: None})
    elif isinstance(value, str) and value and _insists_on_one(run):
        message = f"{run.megatron.name} refuses to start unless {_CONNECTIONS} is 1, not {value}"
        yield Problem([_KEY], message, {_KEY: "1"})


@warning
def device_connections(run: MegatronConfig) -> Problems:
    value = None if run.env is None else run.env.get(_CONNECTIONS, "")
    if not isinstance(value, str) or value == "1":
        return
    here = f"unless {_CONNECTIONS} is 1; here it is {value or 'not set'}"
    if run.version < (0, 12):
        if not value and _insists_on_one(run):
            yield Problem([_KEY], f"{run.megatron.name} refuses to start {here}", {_KEY: "1"})
    elif run.tp * run.cp > 1 and not (
        run.uses_fsdp or {OVERLAP, "use-custom-fsdp"} & run.given.keys()
    ):
        flag, split = (TP, f"TP {run.tp}") if run.tp > 1 else (CP, f"CP {run.cp}")
        yield Problem([flag], f"before Blackwell, Megatron refuses {split} {here}", {_KEY: "1"})


@warning
def deterministic_collectives(run: MegatronConfig) -> Problems:
    if run.deterministic_mode and run.version < (0, 19) and run.env is not None:
        value = run.env.get("NCCL_ALGO", "")
        if isinstance(value, str) and value not in _ALGORITHMS:
            yield Problem(
                ["deterministic-mode"],
                f"in {run.megatron.name}, --deterministic-mode needs NCCL_ALGO to be one of "
                + ", ".join(_ALGORITHMS),
                {"env.NCCL_ALGO": "Ring"},
            )


@warning
def offload_version(run: MegatronConfig) -> Problems:
    name = "NVTE_CPU_OFFLOAD_V1"
    if run.fine_grained_activation_offloading and run.env is not None and run.env.get(name) != "1":
        yield Problem(
            ["fine-grained-activation-offloading"],
            f"from Transformer Engine 2.10, --fine-grained-activation-offloading needs {name}=1",
            {f"env.{name}": "1"},
        )


@warning
def graph_allocator(run: MegatronConfig) -> Problems:
    if run.cuda_graph_impl != "transformer_engine" or run.env is None:
        return
    expands = "expandable_segments:True" in str(run.env.get("PYTORCH_CUDA_ALLOC_CONF"))
    if expands and run.env.get("NCCL_GRAPH_REGISTER") != "0":
        yield Problem(
            ["cuda-graph-impl"],
            "--cuda-graph-impl transformer_engine with expandable segments needs "
            "NCCL_GRAPH_REGISTER=0",
            {"env.NCCL_GRAPH_REGISTER": "0"},
        )


@error
def attention_variables(run: MegatronConfig) -> Problems:
    """Megatron sets these from the flag, and refuses to overrule one that is set."""
    if run.version < (0, 11) or not run.env or "use-legacy-models" in run.given:
        return
    backend = run.attention_backend
    names = {f"NVTE_{kind.upper()}_ATTN": kind for kind in ("flash", "fused", "unfused")}
    for name, kind in names.items():
        value, wanted = run.env.get(name), str(int(backend in (kind, "auto")))
        if isinstance(value, str) and value != wanted:
            yield Problem(
                ["attention-backend", f"env.{name}"],
                f"{name} is {value or 'empty'}, but --attention-backend {backend} "
                f"needs it unset or {wanted}",
                {f"env.{name}": None},
            )
