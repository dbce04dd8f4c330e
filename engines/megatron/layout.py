"""Sizes that Megatron derives from its flags."""

from engines.megatron.args import MegatronArgs


def virtual_stages(args: MegatronArgs, layers: int) -> int | None:
    """Model chunks on each pipeline rank, or None if the schedule is not interleaved."""
    stages = args.num_virtual_stages_per_pipeline_rank
    if per_chunk := args.num_layers_per_virtual_pipeline_stage:
        slots = (
            layers
            + args.account_for_embedding_in_pipeline_split
            + args.account_for_loss_in_pipeline_split
        )
        pp = args.pipeline_model_parallel_size
        stages, left_over = divmod(slots, pp * per_chunk)
        if left_over:
            raise ValueError(
                f"{slots} layers are not divisible by PP {pp} x {per_chunk} per virtual stage"
            )
    return None if stages == 1 else stages


def padded_vocab_size(args: MegatronArgs, vocab_size: int) -> int:
    multiple = args.make_vocab_size_divisible_by * args.tensor_model_parallel_size
    return -(-vocab_size // multiple) * multiple


def ffn_hidden_size(args: MegatronArgs, hidden_size: int) -> int:
    if args.ffn_hidden_size:
        return args.ffn_hidden_size
    # A gated MLP has three matrices, so Megatron narrows it to keep the parameter count.
    return 8 * hidden_size // 3 // 64 * 64 if args.swiglu else 4 * hidden_size
