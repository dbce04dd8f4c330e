"""oracle.py for releases 0.8 to 0.20, whichever is on the path. It reads and prints the same.

It runs the release's parser, validator, config classes and process groups, splits the layers,
builds a layer of each kind and enters the first step. It calls each with what its signature takes.
"""

import contextlib
import copy
import dataclasses
import functools
import importlib
import inspect
import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import MagicMock, patch

import pretend
import torch
from packaging.version import Version
from pretend import Json, Tripwire, until_compute

with contextlib.redirect_stdout(sys.stderr):
    from megatron.core import num_microbatches_calculator as calculator
    from megatron.core import parallel_state, tensor_parallel, utils
    from megatron.core.enums import ModelType
    from megatron.core.models.gpt import gpt_layer_specs
    from megatron.core.optimizer import OptimizerConfig
    from megatron.core.package_info import MINOR
    from megatron.core.pipeline_parallel import get_forward_backward_func
    from megatron.core.transformer.identity_op import IdentityOp
    from megatron.core.transformer.moe import moe_layer
    from megatron.core.transformer.spec_utils import build_module
    from megatron.core.transformer.transformer_block import get_num_layers_to_build
    from megatron.training import arguments, global_vars, initialize

# What Megatron would import from Transformer Engine or DeepEP.
_KERNELS = {
    "models.common.embeddings.rope_utils": "fused_apply_rotary_pos_emb",
    "transformer.moe.token_dispatcher": "fused_dispatch",
    "transformer.moe.moe_layer": "te_checkpoint",
    "tensor_parallel": "checkpoint",
    "transformer.moe.moe_utils": """fused_permute fused_permute_with_probs fused_unpermute
        fused_sort_chunks_by_index fused_sort_chunks_by_index_with_probs""",
}
_CALLED = {
    "transformer.moe.token_dispatcher": "set_deepep_num_sms",
    "extensions.transformer_engine": "set_save_original_input",
    "transformer.multi_latent_attention": "set_save_original_input",
    "transformer.moe.shared_experts": "set_save_original_input",
}


def argument_utils() -> Any:
    return importlib.import_module("megatron.training.argument_utils")


def call(function: Callable, *args: Any, **offered: Any) -> Any:
    taken = inspect.signature(function).parameters
    return function(*args, **{name: value for name, value in offered.items() if name in taken})


def pretend_cluster() -> None:
    pretend.hopper_gpus()
    pretend.fused_adam()
    utils._te_version = Version("2.19.0")
    for table, stand_in in ((_KERNELS, Tripwire), (_CALLED, MagicMock)):
        for module, names in table.items():
            with contextlib.suppress(ImportError):
                found = importlib.import_module(f"megatron.core.{module}")
                vars(found).update({name: stand_in() for name in names.split()})
    tensor_parallel.layers._grad_accum_fusion_available = True
    for name in ("multi_latent_attention", "moe.shared_experts"):  # which look for TE's classes
        with contextlib.suppress(ImportError):
            found = importlib.import_module(f"megatron.core.transformer.{name}")
            absent = [
                n for n, of in vars(found).items() if n[:2] == "TE" and not inspect.isclass(of)
            ]
            vars(found).update({each: type(each, (), {}) for each in absent})
    if MINOR == 10:  # whose local experts are made of TE's classes
        vars(gpt_layer_specs).update(
            TEColumnParallelGroupedLinear=None,
            TEColumnParallelLinear=tensor_parallel.ColumnParallelLinear,
            TERowParallelLinear=tensor_parallel.RowParallelLinear,
        )
    moe_layer.HAVE_TE = True
    moe_layer.TELinear = lambda n_in, n_out, bias, **_: torch.nn.Linear(n_in, n_out, bias)
    ArgumentParser.error = lambda _, message: pretend.reject_command_line(message)
    if hasattr(arguments, "add_megatron_arguments"):  # which is slow from 0.16
        parser = arguments.add_megatron_arguments(ArgumentParser(allow_abbrev=False))
        arguments.add_megatron_arguments = lambda _: parser


@contextlib.contextmanager
def start(world_size: int, argv: list[str]) -> Iterator[Any]:
    os.environ["WORLD_SIZE"] = str(world_size)
    before = {module: dict(vars(module)) for module in (parallel_state, global_vars, calculator)}
    torch.distributed.init_process_group("fake", rank=0, world_size=world_size)
    try:
        with patch.object(sys, "argv", ["pretrain_gpt.py", *argv]):
            args = copy.deepcopy(arguments.parse_args())
        arguments.validate_args(args)
        holders = [argument_utils().pretrain_cfg_container_from_args(args)] if MINOR > 19 else []
        global_vars.set_global_variables(args, *holders, build_tokenizer=False)
        for holder in holders:
            holder.validate()
        nothing = ["get_embedding_ranks", "get_position_embedding_ranks", "store"]
        call(initialize._initialize_distributed, **dict.fromkeys(nothing))
        fields = (field.name for field in dataclasses.fields(OptimizerConfig))
        OptimizerConfig(**{name: getattr(args, name) for name in fields if hasattr(args, name)})
        yield (
            args,
            (argument_utils() if MINOR >= 18 else arguments).core_transformer_config_from_args(
                args
            ),
        )
    finally:
        torch.distributed.destroy_process_group()
        for module, values in before.items():
            vars(module).update(values)


def split(config: Any) -> list[list[int]]:
    vpp, layers = config.virtual_pipeline_model_parallel_size, []
    for rank in range(config.pipeline_model_parallel_size):
        parallel_state.set_pipeline_model_parallel_rank(rank)
        layers.append([])
        for stage in range(vpp) if vpp else [None]:
            parallel_state.set_virtual_pipeline_model_parallel_rank(stage)
            layers[-1].append(call(get_num_layers_to_build, config, vp_stage=stage, pp_rank=rank))
            if getattr(config, "moe_layer_freq", None) is not None and config.num_moe_experts:
                local = {"transformer_impl": "local", "moe_grouped_gemm": False}
                with patch.dict(vars(config), local):
                    place = {"vp_stage": stage, "pp_rank": rank}
                    call(gpt_layer_specs.get_gpt_decoder_block_spec, config, False, **place)
    parallel_state.set_pipeline_model_parallel_rank(0)
    parallel_state.set_virtual_pipeline_model_parallel_rank(0 if vpp else None)
    return layers


def kinds_of_layer(config: Any) -> set[int | None]:
    """By their number of experts."""
    pattern = getattr(config, "moe_layer_freq", 1)
    if isinstance(pattern, int) and config.num_moe_experts:
        pattern = [layer % pattern == 0 for layer in range(config.num_layers)]
    experts = config.num_moe_experts
    return {experts if kind else None for kind in pattern} if experts else {None}


def build(args: Any, config: Any, experts: int | None) -> Any:
    """Local layers stand in for Transformer Engine's, minus the limits that those lack."""
    spec = call(
        gpt_layer_specs.get_gpt_layer_local_spec,
        **vars(args) | {"num_experts": experts, "moe_grouped_gemm": False, "fp8": None},
    )
    parts, attention = spec.submodules, spec.submodules.self_attention.submodules
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.device("meta"))
        stack.enter_context(patch.object(config, "perform_initialization", False))
        if config.moe_grouped_gemm:  # whose experts may have any width
            width = getattr(config, "moe_ffn_hidden_size", None) if experts and MINOR < 12 else None
            plain = {"moe_grouped_gemm": False, "ffn_hidden_size": width or config.ffn_hidden_size}
            stack.enter_context(patch.dict(vars(config), plain))
        if MINOR in (9, 10):  # whose dispatcher reads a tensor as it is built
            stack.enter_context(
                patch.object(torch, "arange", functools.partial(torch.arange, device="cpu"))
            )
        if args.transformer_impl == "transformer_engine":
            attention.core_attention = torch.nn.Identity
            if MINOR > 18:
                stack.enter_context(patch.object(config, "transformer_impl", "local"))
        # Before 0.12 the local layers take every norm from Apex.
        if args.transformer_impl == "transformer_engine" or MINOR < 12:
            parts.input_layernorm = parts.pre_mlp_layernorm = pretend.plain_norm
            attention.q_layernorm = attention.k_layernorm = attention.kv_layernorm = IdentityOp
            stack.enter_context(patch.object(config, "qk_layernorm", False))
        return build_module(spec, config=config, **{"vp_stage": 0} if _is_staged(config) else {})


def _is_staged(config: Any) -> bool:
    return MINOR >= 13 and bool(config.virtual_pipeline_model_parallel_size)


def enter_first_step(args: Any, config: Any, layers: list[Any]) -> None:
    for mlp in (layer.mlp for layer in layers if isinstance(layer.mlp, moe_layer.MoELayer)):
        until_compute(mlp.forward, Tripwire())
        if getattr(config, "moe_apply_probs_on_input", False):
            until_compute(mlp.experts.forward, Tripwire(), Tripwire(), Tripwire())
    if vpp := config.virtual_pipeline_model_parallel_size:
        chunk = torch.nn.Module()
        chunk.config, chunk.model_type = config, ModelType.encoder_or_decoder
        schedule = get_forward_backward_func()
        with patch.dict(
            schedule.__globals__, forward_step=Tripwire(), get_schedule_table=Tripwire()
        ):
            until_compute(
                functools.partial(call, schedule),
                forward_step_func=Tripwire(),
                data_iterator=[None] * vpp,
                model=[chunk] * vpp,
                num_microbatches=calculator.get_num_microbatches(),
                seq_length=args.seq_length,
                decoder_seq_length=None,
                micro_batch_size=args.micro_batch_size,
            )
    if config.sequence_parallel:
        tokens = torch.empty(args.seq_length // config.context_parallel_size, device="meta")
        tensor_parallel.scatter_to_sequence_parallel_region(tokens)


def judge(case: Json) -> Json:
    verdict = {"id": case["id"], **dict.fromkeys(["ok", "reason", "layers", "dp", "microbatches"])}
    try:
        with start(case["world_size"], case["args"]) as (args, config):
            layers = split(config)
            built = [build(args, config, experts) for experts in kinds_of_layer(config)]
            enter_first_step(args, config, built)
            return verdict | {
                "ok": True,
                "layers": layers,
                "dp": parallel_state.get_data_parallel_world_size(),
                "microbatches": calculator.get_num_microbatches(),
            }
    except (Exception, SystemExit) as error:
        return verdict | pretend.describe(error)


if __name__ == "__main__":
    pretend_cluster()
    pretend.serve(judge)
