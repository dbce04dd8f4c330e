"""Variables that Megatron insists on. Only warnings: the node's environment may have them."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.overlap import OVERLAP
from engines.megatron.rules.rule import Problem, Problems, warning

_CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"


@warning
def device_connections(run: MegatronConfig) -> Problems:
    if run.env is None or not isinstance(value := run.env.get(_CONNECTIONS, ""), str):
        return
    key = f"env.{_CONNECTIONS}"
    needs_several = {
        "--use-megatron-fsdp": run.use_megatron_fsdp,
        "--use-torch-fsdp2": run.use_torch_fsdp2,
        "--pipeline-model-parallel-comm-backend ucc": run.pipeline_model_parallel_comm_backend
        == "ucc",
    }
    for setting, present in needs_several.items():
        if present and value == "1":
            yield Problem(f"Megatron refuses {setting} with {_CONNECTIONS}=1", {key: None})
    if value != "1" and run.tp * run.cp > 1 and not (run.uses_fsdp or OVERLAP in run.given):
        split = f"TP {run.tp}" if run.tp > 1 else f"CP {run.cp}"
        yield Problem(
            f"before Blackwell, Megatron refuses {split} unless {_CONNECTIONS} is 1; "
            f"here it is {value or 'not set'}",
            {key: "1"},
        )


@warning
def offload_version(run: MegatronConfig) -> Problems:
    name = "NVTE_CPU_OFFLOAD_V1"
    if run.fine_grained_activation_offloading and run.env is not None and run.env.get(name) != "1":
        yield Problem(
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
            "--cuda-graph-impl transformer_engine with expandable segments needs "
            "NCCL_GRAPH_REGISTER=0",
            {"env.NCCL_GRAPH_REGISTER": "0"},
        )
