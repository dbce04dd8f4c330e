"""A language model as its `config.json` describes it, for training, serving and prefetch alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from engines.models.mixers import Mixer
from engines.models.quantization import Quantization


@dataclass(frozen=True)
class Mlp:
    width: int
    is_gated: bool = True
    bias: bool = False

    def parameters(self, outer: int) -> int:
        inputs = self.width * (1 + self.is_gated)
        return (inputs + self.width) * outer + (inputs + outer) * self.bias


@dataclass(frozen=True)
class Router:
    score: str = "softmax"  # or sigmoid, or sqrtsoftplus
    renormalizes: bool = True  # the chosen experts' weights
    balances_by_bias: bool = False
    scale: float = 1.0
    groups: int = 1
    top_groups: int = 1
    aux_loss: float = 0.001
    weighs_inputs: bool = False  # of the experts, and not their outputs
    is_hash: bool = False  # the token alone decides


@dataclass(frozen=True)
class Experts:
    count: int
    top_k: int
    expert: Mlp
    router: Router = Router()
    shared: Mlp | None = None
    is_shared_gated: bool = False
    latent: int = 0  # the width that tokens are projected to for the routed experts
    other: int = 0  # parameters that the sizes do not imply

    def each(self, hidden: int) -> int:
        return self.expert.parameters(self.latent or hidden)

    def parameters(self, hidden: int) -> int:
        count = self.count * (self.each(hidden) + hidden) + 2 * self.latent * hidden + self.other
        if self.shared:
            count += self.shared.parameters(hidden) + hidden * self.is_shared_gated
        return count


@dataclass(frozen=True)
class Layer:
    """A hybrid model's layer may have only one of the three parts, and Gemma's has all."""

    mixer: Mixer | None
    mlp: Mlp | None
    experts: Experts | None
    other: int  # parameters of norms, and of whatever else lies between the parts

    def parameters(self, hidden: int) -> int:
        parts = (self.mixer, self.mlp, self.experts)
        return self.other + sum(part.parameters(hidden) for part in parts if part)


@dataclass(frozen=True)
class Rope:
    base: float = 10_000
    share: float = 1.0  # of a head that is rotated
    kind: str = "default"  # or yarn, llama3 and so on
    scaling: Mapping[str, Any] = field(default_factory=dict)  # as the config has it


@dataclass(frozen=True)
class Model:
    family: str  # the language model's model_type
    hidden: int
    vocabulary: int
    layers: tuple[Layer, ...]
    streams: int  # of the residual: more than one under hyper-connections
    is_tied: bool
    max_positions: int
    rope: Rope | None
    norm: str  # RMSNorm or LayerNorm
    epsilon: float
    activation: str
    activation_limit: float | None
    init_std: float
    attention_dropout: float
    mtp_layers: int  # which predict further tokens; Transformers neither builds nor counts them
    dtype: str
    quantization: Quantization | None
    other: int  # parameters outside the layers and the two tables
    traits: tuple[str, ...]  # in words: what is special to it, and has no field here
    is_part: bool  # of a larger model, such as one that also sees images

    @property
    def parameters(self) -> int:
        """As Transformers counts the language model."""
        tables = self.vocabulary * self.hidden * (2 - self.is_tied)
        return tables + self.other + sum(layer.parameters(self.hidden) for layer in self.layers)

    @property
    def experts(self) -> list[Experts]:
        return [layer.experts for layer in self.layers if layer.experts]

    @property
    def routed_parameters(self) -> int:
        return sum(each.count * each.each(self.hidden) for each in self.experts)

    @property
    def active_parameters(self) -> int:
        visited = sum(each.top_k * each.each(self.hidden) for each in self.experts)
        return self.parameters - self.routed_parameters + visited

    @property
    def mixers(self) -> list[Mixer]:
        return [layer.mixer for layer in self.layers if layer.mixer]
