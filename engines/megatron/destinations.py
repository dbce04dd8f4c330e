"""From the values in Megatron's dump of its arguments back to the flags that give them.

A line of the table is a destination, a flag that sets it, the value that it sets if it is a
switch, and the default.
"""

import ast
import json
import re
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from engines import masking
from engines.megatron.flags import catalogue

TABLE = Path(__file__).with_name("destinations-0.21.tsv")
_NOTHING = ("None", "False", "[]", "()", "")
# Megatron works these out, or takes them from the launcher.
_DERIVED = set(
    """
    batch_parallel_size consumed_train_samples consumed_valid_samples curr_iteration
    data_parallel_size encoder_num_layers encoder_seq_length local_rank params_dtype rank
    skipped_train_samples transformer_pipeline_model_parallel_size use_dist_ckpt world_size
    variable_seq_lengths virtual_pipeline_model_parallel_size
    """.split()
)
# What start-up fills in when the flag is absent.
_FILLED_IN = {
    "dataloader_type": "single",
    "expert_gtp_weight_remat_size": "1",
    "gtp_remat_num_sequence_shards": "1",
    "gtp_weight_remat_size": "1",
    "inference_cuda_graph_scope": "InferenceCudaGraphScope.none",
    "mamba_inference_conv_states_dtype": "torch.bfloat16",
    "mamba_inference_ssm_states_dtype": "torch.bfloat16",
}
_COPIED_FROM = {
    "eval_global_batch_size": "global_batch_size",
    "eval_micro_batch_size": "micro_batch_size",
    "expert_tensor_parallel_size": "tensor_model_parallel_size",
    "expert_tensor_parallel_num_weight_shards": "expert_tensor_parallel_size",
    "tensor_parallel_num_weight_shards": "tensor_model_parallel_size",
    "inprocess_active_world_size": "world_size",
    "moe_ffn_hidden_size": "ffn_hidden_size",
}
_DEFAULTS_MOVED = ("moe_grouped_gemm", "moe_token_dispatcher_type")  # so they are always stated
_TYPE_NAMES = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16", "uint8": "fp8"}
_MEMBER = re.compile(r"(?:torch|Signals|AttnBackend|\w*GraphScope)\.(\w+)")
_LISTED_MEMBER = re.compile(r"<\w+\.(\w+): [^>]{1,50}>")


@dataclass
class _Destination:
    default: str
    flags: dict[str, str] = field(default_factory=dict)  # by the value they set; "" for any


@dataclass
class Recovered:
    flags: dict[str, list[str]] = field(default_factory=dict)  # the words after each
    unknown: list[str] = field(default_factory=list)  # destinations that 0.21 has no flag for
    unusable: list[str] = field(default_factory=list)  # and those whose value it would not take
    secret: list[str] = field(default_factory=list)


def recover(values: Mapping[str, str]) -> Recovered:
    found = Recovered()
    for name, value in values.items():
        if name in _DERIVED or name.startswith("_") or _follows(name, values):
            continue
        destination = _destinations().get(name)
        is_stated = name in _DEFAULTS_MOVED and values.get("num_experts", "None") != "None"
        if destination is None:
            found.unknown += [name] * (value not in _NOTHING)
        elif is_stated or not _is_default(value, destination):
            try:
                flag, words = _words(value, destination)
            except (ValueError, LookupError, SyntaxError, TypeError, RecursionError, MemoryError):
                found.unusable.append(name)
                continue
            if words and masking.is_secret(name) and not name.startswith("fim_"):
                found.secret.append(name)
            else:
                found.flags[flag] = words
    return found


@cache
def _destinations() -> dict[str, _Destination]:
    table: dict[str, _Destination] = {}
    for line in TABLE.read_text("utf-8").splitlines():
        name, flag, value, default = line.split("\t")
        table.setdefault(name, _Destination(default)).flags[value] = flag
    for each in [*table.values()]:
        if each.flags.keys() == {""}:  # earlier versions stored some under the flag's own name
            table.setdefault(each.flags[""].replace("-", "_"), each)
    return table


def _follows(name: str, values: Mapping[str, str]) -> bool:
    """Whether Megatron arrives at this value by itself, given the others."""
    value, of = values[name], values.get
    is_interleaved = of("virtual_pipeline_model_parallel_size", "None") != "None"
    match name:
        case "overlap_p2p_comm" | "align_param_gather":
            return not is_interleaved
        case "bias_gelu_fusion":
            return of("add_bias_linear") == "False"
        case "add_qkv_bias":
            return of("add_bias_linear") == "True"
        case "apply_rope_fusion":
            return of("position_embedding_type") != "rope"
        case "accumulate_allreduce_grads_in_fp32":
            return of("bf16") == "True" and "main_grads_dtype" in values
        case "tensor_parallel_num_sequence_shards":
            return of("gtp_remat_num_sequence_shards") == "1"
        case "global_batch_size":
            return of("step_batch_size_schedule", "None") != "None"
        case "start_weight_decay" | "end_weight_decay":
            return of("weight_decay_incr_style") == "constant"
        case "moe_grouped_gemm" | "moe_token_dispatcher_type" if of("num_experts") == "None":
            return value in ("False", "allgather")  # an earlier version's defaults, of no effect
    return value in (_FILLED_IN.get(name), of(_COPIED_FROM.get(name, "")))


def _is_default(value: str, destination: _Destination) -> bool:
    if value in _NOTHING and value not in destination.flags:
        return True  # no flag could say so
    default = destination.default
    return default in (value, f"[{value}]", f"['{value}']", _word(value), f"{value}.0")


def _words(value: str, destination: _Destination) -> tuple[str, list[str]]:
    if "" not in destination.flags:
        return destination.flags[value], []
    name = destination.flags[""]
    flag = catalogue.flag(name)
    assert flag is not None, "both tables come from one parser"
    words = [_word(value)]
    if flag.many and value.startswith(("[", "(")):
        words = list(map(str, ast.literal_eval(_LISTED_MEMBER.sub(r"'\1'", value))))
    elif name in ("window-size", "phase-transition-iterations"):
        words = [value.strip("()[]").replace(" ", "")]
    elif name == "exit-signal" and value.isdecimal():
        words = [signal.Signals(int(value)).name]
    elif name == "moe-megakernel-backend-config":
        words = [json.dumps(ast.literal_eval(value))]
    elif name.endswith(("-freq", "-ratios")):
        words = [value.replace(" ", "")]
    flag.read(words)
    return name, words


def _word(value: str) -> str:
    """An enumeration's member or one of torch's types, as a flag spells it."""
    match = _MEMBER.fullmatch(value)
    return _TYPE_NAMES.get(match[1], match[1]) if match else value
