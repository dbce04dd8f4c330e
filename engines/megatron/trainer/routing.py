"""What the routers did: tokens for each expert, and the auxiliary losses."""

from typing import Any

import torch
from megatron.core.transformer.moe import moe_utils
from megatron.core.transformer.moe.router import TopKRouter

_BALANCING_LOSSES = {
    "aux_loss": "load_balancing_loss",
    "seq_aux_loss": "seq_load_balancing_loss",
    "global_aux_loss": "global_load_balancing_loss",
}


class _Layers:
    """Stands where Megatron expects TensorBoard's writer, and keeps each layer's balancing loss."""

    def __init__(self) -> None:
        self.losses: dict[int, float] = {}

    def add_scalar(self, tag: str, value: Any, _iteration: int) -> None:
        _, is_a_layers, index = tag.partition("load_balancing_loss_layer_")
        if is_a_layers and value:
            self.losses.setdefault(int(index) + 1, float(value))


class RoutingMonitor:
    """Both `take` methods are collective, and cover the training steps since their last call."""

    def __init__(self, config: Any, chunks: list[Any], device: torch.device) -> None:
        self._config = config
        shape = (config.num_layers, config.num_moe_experts or 0)
        self._tokens = torch.zeros(shape, dtype=torch.int64, device=device)
        for chunk in chunks:
            for module in chunk.modules():
                if isinstance(module, TopKRouter):
                    module.register_forward_hook(self._count)

    def _count(self, router: Any, _: Any, output: tuple[torch.Tensor, torch.Tensor]) -> None:
        # Without gradients this is validation, or a pass that recompute will repeat.
        if torch.is_grad_enabled():
            scores, _ = output  # the routing map also marks padding; a score means a real token
            self._tokens[router.layer_number - 1] += (scores != 0).sum(dim=0)

    def take_tokens(self) -> dict[int, list[int]]:
        """By layer number, for the MoE layers."""
        torch.distributed.all_reduce(self._tokens)
        rows = self._tokens.tolist()
        self._tokens.zero_()
        return {number: row for number, row in enumerate(rows, 1) if any(row)}

    def take_losses(self, microbatches: int) -> tuple[dict[str, float], dict[int, float]]:
        """Each loss as Megatron reports it, a mean over layers; and the balancing one by layer."""
        config = self._config
        if not config.num_moe_experts:
            return {}, {}
        kinds = config.moe_router_load_balancing_type
        kinds = [kinds] if isinstance(kinds, str) else kinds
        names = [_BALANCING_LOSSES[kind] for kind in kinds if kind in _BALANCING_LOSSES]
        if config.moe_z_loss_coeff is not None:
            names.append("z_loss")
        losses: dict[str, torch.Tensor] = {}
        layers = _Layers()
        moe_utils.track_moe_metrics(
            loss_scale=1 / microbatches,
            iteration=0,
            writer=layers,
            per_layer_logging=True,
            total_loss_dict=losses,
            force_initialize=True,  # a stage with no MoE layer must join in too
            track_names=names,
            num_layers=config.num_layers,
            moe_layer_freq=config.moe_layer_freq,
        )
        return {name: float(loss) for name, loss in losses.items() if loss}, layers.losses
