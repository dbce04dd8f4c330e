"""Builds Megatron-Core's GPT, optimizer and learning-rate schedule from the flags."""

from typing import Any

import torch
from megatron.core import parallel_state, tensor_parallel
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.module import Float16Module
from megatron.core.transformer.moe import moe_utils
from megatron.core.transformer.torch_norm import WrappedTorchNorm

from engines.megatron.config import MegatronConfig
from engines.megatron.trainer import data, support
from engines.megatron.trainer.sizes import Sizes


def transformer_config(args: MegatronConfig, sizes: Sizes) -> TransformerConfig:
    dtype = torch.bfloat16 if args.bf16 else torch.float32
    interleaved = sizes.virtual_stages is not None
    ffn_hidden_size = args.ffn
    return TransformerConfig(
        **{name: getattr(args, name) for name in support.CONFIG_FIELDS},
        transformer_impl="local",
        params_dtype=dtype,
        pipeline_dtype=dtype,
        sequence_parallel=args.sequence_parallel and args.tensor_model_parallel_size > 1,
        virtual_pipeline_model_parallel_size=sizes.virtual_stages,
        microbatch_group_size_per_vp_stage=args.microbatch_group_size_per_virtual_pipeline_stage,
        num_layers_in_first_pipeline_stage=args.decoder_first_pipeline_num_layers,
        num_layers_in_last_pipeline_stage=args.decoder_last_pipeline_num_layers,
        overlap_p2p_comm=interleaved,
        batch_p2p_comm=not interleaved,
        ffn_hidden_size=ffn_hidden_size,
        layernorm_epsilon=args.norm_epsilon,
        gated_linear_unit=args.swiglu,
        activation_func=torch.nn.functional.silu if args.swiglu else torch.nn.functional.gelu,
        add_bias_linear=not args.disable_bias_linear,
        num_query_groups=args.num_query_groups if args.group_query_attention else None,
        num_moe_experts=args.num_experts,
        moe_ffn_hidden_size=args.num_experts and (args.moe_ffn_hidden_size or ffn_hidden_size),
        moe_layer_freq=sizes.moe_layer_freq,
        moe_grouped_gemm=False,
        moe_token_dispatcher_type=support.honoured_value(args, "moe_token_dispatcher_type"),
        moe_router_load_balancing_type=_one_or_list(args.moe_router_load_balancing_type),
        moe_aux_loss_coeff=_one_or_list(args.moe_aux_loss_coeff),
        recompute_modules=support.recomputed_modules(args) or None,
        finalize_model_grads_func=finalize_model_grads,
    )


def build_chunks(
    args: MegatronConfig, sizes: Sizes, config: TransformerConfig, device: torch.device
) -> list[DistributedDataParallel]:
    """This rank's part of the model: one chunk for each virtual stage."""
    _work_without_transformer_engine()
    vocab_size = max(args.vocab_size or 0, len(data.ALPHABET))
    ddp_config = DistributedDataParallelConfig(
        grad_reduce_in_fp32=True, use_distributed_optimizer=args.use_distributed_optimizer
    )
    chunks = []
    for stage in range(sizes.virtual_stages) if sizes.virtual_stages else [None]:
        place = {"ignore_virtual": False, "vp_stage": stage}
        model = GPTModel(
            config,
            get_gpt_decoder_block_spec(config, False, args.normalization, vp_stage=stage),
            args.padded_vocab(vocab_size),
            max(args.max_position_embeddings or 0, sizes.seq_length),
            pre_process=parallel_state.is_pipeline_first_stage(**place),
            post_process=parallel_state.is_pipeline_last_stage(**place),
            share_embeddings_and_output_weights=not args.untie_embeddings_and_output_weights,
            position_embedding_type=support.honoured_value(args, "position_embedding_type"),
            rotary_base=args.rotary_base,
            rotary_percent=args.rotary_percent,
            vp_stage=stage,
        ).to(device)
        for parameter in model.parameters():
            tensor_parallel.set_defaults_if_not_set_tensor_model_parallel_attributes(parameter)
        if config.add_bias_linear:
            _let_experts_add_their_bias(model)
        if args.bf16:
            model = Float16Module(config, model)
        chunks.append(DistributedDataParallel(config, ddp_config, model))
    return chunks


def build_optimizer(
    args: MegatronConfig, sizes: Sizes, config: TransformerConfig, chunks: list[Any]
) -> tuple[Any, OptimizerParamScheduler]:
    fields = {name: getattr(args, name) for name in support.OPTIMIZER_FIELDS}
    optimizer = get_megatron_optimizer(
        OptimizerConfig(**fields, params_dtype=config.params_dtype), chunks
    )
    decay_steps = args.lr_decay_iters or sizes.iterations
    fraction = args.lr_warmup_fraction
    schedule = OptimizerParamScheduler(
        optimizer,
        init_lr=0.0,
        max_lr=args.lr,
        min_lr=args.min_lr,
        lr_warmup_steps=args.lr_warmup_iters if fraction is None else fraction * decay_steps,
        lr_decay_steps=decay_steps,
        lr_decay_style=args.lr_decay_style,
        start_wd=args.weight_decay,
        end_wd=args.weight_decay,
        wd_incr_steps=sizes.iterations,
        wd_incr_style="constant",
        wsd_decay_steps=args.lr_wsd_decay_iters,
        lr_wsd_decay_style=args.lr_wsd_decay_style,
    )
    return optimizer, schedule


def _one_or_list(values: tuple[Any, ...]) -> Any:
    return values[0] if len(values) == 1 else list(values)


def _let_experts_add_their_bias(model: GPTModel) -> None:
    """Megatron adds it in place, which autograd forbids on the view that this layer returns."""
    for name, module in model.named_modules():
        if "local_experts" in name and name.endswith("linear_fc2"):
            module.register_forward_hook(lambda _, __, output: (output[0].clone(), output[1]))


def _work_without_transformer_engine() -> None:
    moe_utils.te_general_gemm = None  # 0.16 leaves the name undefined
    new_norm = WrappedTorchNorm.__new__

    def new_sequence_parallel_norm(cls: type, config: Any, *args: Any, **kwargs: Any) -> Any:
        """Torch's norms refuse sequence parallelism, yet need only their gradients summed."""
        wanted, config.sequence_parallel = config.sequence_parallel, False
        norm = new_norm(cls, config, *args, **kwargs)
        config.sequence_parallel = wanted
        for parameter in norm.parameters():
            parameter.sequence_parallel = wanted
        return norm

    WrappedTorchNorm.__new__ = new_sequence_parallel_norm
