"""Ask Megatron Core 0.21.0 whether it would start a launch. Needs no GPU.

stdin:  JSON lines {id, world_size, args}
stdout: JSON lines {id, ok, reason, where, layers, dp, expert_dp, microbatches}
`ok` is null when the launch needs something that is not simulated. With --params the lines
are {id, params_total} instead.

No rule lives here: the script supplies a pretend cluster and calls Megatron's own start-up code.
"""

import contextlib
import copy
import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any
from unittest.mock import MagicMock, patch

import pretend
import torch
from packaging.version import Version
from pretend import Json, Tripwire, describe, plain_norm, reject_command_line, until_compute

with contextlib.redirect_stdout(sys.stderr):
    from megatron.core import parallel_state, tensor_parallel, utils
    from megatron.core.enums import ModelType
    from megatron.core.extensions import transformer_engine
    from megatron.core.models.backends import LocalSpecProvider
    from megatron.core.models.common.embeddings import rope_utils
    from megatron.core.models.gpt import GPTModel, gpt_layer_specs
    from megatron.core.num_microbatches_calculator import get_num_microbatches
    from megatron.core.pipeline_parallel import get_forward_backward_func, schedules
    from megatron.core.transformer import multi_latent_attention, multi_token_prediction
    from megatron.core.transformer.identity_op import IdentityOp
    from megatron.core.transformer.moe import moe_layer, moe_utils, shared_experts, token_dispatcher
    from megatron.core.transformer.spec_utils import build_module
    from megatron.core.transformer.transformer_block import get_num_layers_to_build
    from megatron.training import argument_utils, arguments, global_vars, initialize


def pretend_cluster() -> None:
    """Hopper GPUs with a recent Transformer Engine (TE), Apex and DeepEP."""
    utils._te_version = Version("2.19.0")
    pretend.hopper_gpus()
    pretend.fused_adam()
    rope_utils.fused_apply_rotary_pos_emb = token_dispatcher.fused_dispatch = Tripwire()
    token_dispatcher.set_deepep_num_sms = MagicMock()
    for module in (transformer_engine, multi_latent_attention, shared_experts):
        module.set_save_original_input = MagicMock()
    tensor_parallel.checkpoint = moe_layer.te_checkpoint = Tripwire()
    for name in (
        "permute",
        "permute_with_probs",
        "unpermute",
        "sort_chunks_by_index",
        "sort_chunks_by_index_with_probs",
    ):
        setattr(moe_utils, f"fused_{name}", Tripwire())
    tensor_parallel.layers._grad_accum_fusion_available = True
    multi_token_prediction.is_inference_column_parallel_linear = lambda _: False
    moe_layer.HAVE_TE = True
    moe_layer.TELinear = lambda n_in, n_out, bias, **_: torch.nn.Linear(n_in, n_out, bias)
    # Building the parser is slow, so it is done once.
    parser = arguments.add_megatron_arguments(ArgumentParser(allow_abbrev=False))
    parser.error = reject_command_line
    arguments.add_megatron_arguments = lambda _: parser


class NormLinear(tensor_parallel.ColumnParallelLinear):
    """Has the parameters of TE's fused norm and linear layer, which MLA uses."""

    def __init__(self, input_size: int, *args: Any, config: Any, **kwargs: Any) -> None:
        super().__init__(input_size, *args, config=config, **kwargs)
        self.norm = plain_norm(config, input_size)


@contextlib.contextmanager
def local_layers(config: Any) -> Iterator[None]:
    """Build Megatron's local layers where TE's were asked for, minus the limits TE lacks."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.device("meta"))
        stack.enter_context(patch.object(config, "perform_initialization", False))
        if config.transformer_impl == "transformer_engine":
            stack.enter_context(patch.object(config, "transformer_impl", "local"))
            stack.enter_context(
                patch.multiple(
                    LocalSpecProvider,
                    layer_norm=lambda _, for_qk=False, **__: (
                        IdentityOp if for_qk and config.multi_latent_attention else plain_norm
                    ),
                    column_parallel_layer_norm_linear=lambda _: NormLinear,
                    core_attention=lambda _: torch.nn.Identity,
                )
            )
        yield


@contextlib.contextmanager
def start(world_size: int, argv: list[str]) -> Iterator[Any]:
    """Run argument parsing, validation and process-group set-up as rank 0; yield the config."""
    os.environ["WORLD_SIZE"] = str(world_size)
    torch.distributed.init_process_group("fake", rank=0, world_size=world_size)
    try:
        with patch.object(sys, "argv", ["pretrain_gpt.py", *argv]):
            args = arguments.validate_args(copy.deepcopy(arguments.parse_args()))
        data = argument_utils.gpt_data_config_from_args(args)
        run = argument_utils.pretrain_cfg_container_from_args(args, data_cfg=data)
        # Tokenizer files are never opened: --vocab-size stands in for them.
        run.tokenizer.tokenizer_type = "NullTokenizer"
        run.tokenizer.vocab_size = args.vocab_size or 32000
        global_vars.set_global_variables(args, run)
        initialize._initialize_distributed(
            None,
            None,
            None,
            num_distributed_optimizer_instances=run.ddp.num_distributed_optimizer_instances,
        )
        yield run
    finally:
        parallel_state.set_pipeline_model_parallel_rank(None)
        parallel_state.destroy_model_parallel()
        torch.distributed.destroy_process_group()
        global_vars.unset_global_variables()


def build_stages(config: Any) -> list[list[int]]:
    """Lay out every pipeline stage, then build and enter one layer of each kind."""
    vpp = config.virtual_pipeline_model_parallel_size
    layers, kinds = [], {}
    with local_layers(config):
        for rank in range(config.pipeline_model_parallel_size):
            parallel_state.set_pipeline_model_parallel_rank(rank)  # layouts ignore pp_rank
            layers.append([])
            for stage in range(vpp) if vpp else [None]:
                place = {"vp_stage": stage, "pp_rank": rank}
                layers[-1].append(get_num_layers_to_build(config, **place))
                block = gpt_layer_specs.get_gpt_decoder_block_spec(
                    config, False, qk_l2_norm=config.qk_l2_norm, **place
                )
                kinds.update({spec.submodules.mlp.func: spec for spec in block.layer_specs})
                if config.mtp_num_layers and kinds:
                    gpt_layer_specs.get_gpt_mtp_block_spec(
                        config, [*kinds.values()][-1], False, **place
                    )
        parallel_state.set_pipeline_model_parallel_rank(None)
        built = [
            build_module(spec, config=config, vp_stage=0 if vpp else None)
            for spec in kinds.values()
        ]
    for mlp in (layer.mlp for layer in built):
        if isinstance(mlp, moe_layer.MoELayer):
            until_compute(mlp.forward, Tripwire())
            until_compute(mlp.preprocess, Tripwire(), Tripwire(), Tripwire())
            until_compute(mlp.experts.forward, Tripwire(), Tripwire(), Tripwire())
    return layers


def enter_first_step(run: Any) -> None:
    """Run the checks that Megatron leaves to the first training step."""
    config, seq_length = run.model.transformer, global_vars.get_args().seq_length
    if config.virtual_pipeline_model_parallel_size:
        chunk = torch.nn.Module()
        chunk.config, chunk.model_type = config, ModelType.encoder_or_decoder
        with patch.object(schedules, "get_schedule_table", Tripwire()):
            until_compute(
                get_forward_backward_func(),
                forward_step_func=Tripwire(),
                data_iterator=[],
                model=[chunk] * config.virtual_pipeline_model_parallel_size,
                num_microbatches=get_num_microbatches(),
                seq_length=seq_length,
                micro_batch_size=run.train.micro_batch_size,
            )
    if config.sequence_parallel:
        tokens = torch.empty(seq_length // config.context_parallel_size, device="meta")
        tensor_parallel.scatter_to_sequence_parallel_region(tokens)


def judge(case: Json) -> Json:
    fields = ("ok", "reason", "where", "layers", "dp", "expert_dp", "microbatches")
    verdict = {"id": case["id"], **dict.fromkeys(fields)}
    try:
        with start(case["world_size"], case["args"]) as run:
            layers = build_stages(run.model.transformer)
            enter_first_step(run)
            return verdict | {
                "ok": True,
                "layers": layers,
                "dp": parallel_state.get_data_parallel_world_size(),
                "expert_dp": parallel_state.get_expert_data_parallel_world_size(),
                "microbatches": get_num_microbatches(),
            }
    except (Exception, SystemExit) as error:
        return verdict | describe(error)


def count_parameters(case: Json) -> Json:
    """Build the whole model unsharded, with the vocabulary padded as in the real launch."""
    with start(case["world_size"], case["args"]) as run:
        model = run.model
    config = model.transformer
    vars(config).update(
        tensor_model_parallel_size=1,
        pipeline_model_parallel_size=1,
        context_parallel_size=1,
        expert_model_parallel_size=1,
        expert_tensor_parallel_size=1,
        sequence_parallel=False,
        virtual_pipeline_model_parallel_size=None,
        pipeline_model_parallel_layout=None,
        num_layers_in_first_pipeline_stage=None,
        num_layers_in_last_pipeline_stage=None,
        account_for_embedding_in_pipeline_split=False,
        account_for_loss_in_pipeline_split=False,
        moe_token_dispatcher_type="alltoall",
    )
    torch.distributed.init_process_group("fake", rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    with local_layers(config):
        block = gpt_layer_specs.get_gpt_decoder_block_spec(
            config, False, qk_l2_norm=config.qk_l2_norm
        )
        built = GPTModel(
            config,
            block,
            model.vocab_size,
            model.seq_length,
            share_embeddings_and_output_weights=model.share_embeddings_and_output_weights,
            position_embedding_type=model.position_embedding_type,
            mtp_block_spec=gpt_layer_specs.get_gpt_mtp_block_spec(config, block, False),
        )
    parallel_state.destroy_model_parallel()
    torch.distributed.destroy_process_group()
    return {"id": case["id"], "params_total": sum(p.numel() for p in built.parameters())}


def main() -> None:
    pretend_cluster()
    pretend.serve(count_parameters if "--params" in sys.argv[1:] else judge)


if __name__ == "__main__":
    main()
