"""What mixes tokens in a layer: its sizes, its parameters, and what decoding has to keep.

`other` counts a mixer's parameters that its sizes do not imply.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Gate = Literal["head", "channel"] | None


class Cache(NamedTuple):
    """Elements for one sequence in one layer."""

    per_token: float = 0  # keys and values
    window: int | None = None  # only so many of the latest tokens are kept
    heads: int = 1  # that TP can divide `per_token` and `state` by
    per_past_token: float = 0  # an indexer's or compressed keys: for all tokens, on every TP rank
    state: int = 0  # whatever the length

    def elements(self, tokens: int) -> float:
        kept = min(tokens, self.window or tokens)
        return self.per_token * kept + self.per_past_token * tokens + self.state


@dataclass(frozen=True)
class Indexer:
    """Picks the keys that sparse attention reads."""

    top_k: int
    heads: int = 0  # none if it takes another layer's picks
    width: int = 0
    parameters: int = 0
    tokens_per_key: int = 1

    @property
    def per_token(self) -> float:
        return self.width / self.tokens_per_key


@dataclass(frozen=True)
class Attention:
    """Multi-head or grouped-query attention."""

    heads: int
    kv_heads: int
    key_width: int
    value_width: int
    window: int | None = None
    is_chunked: bool = False  # the window is a fixed block of tokens, and does not slide
    gate: Gate = None
    qk_norm: Literal["head", "all", "unit"] | None = None  # the last has no weights
    is_rotary: bool = True  # if the model is
    qkv_bias: bool = False
    output_bias: bool = False
    sinks: bool = False
    borrows_cache: bool = False  # it reads an earlier layer's keys and values
    indexer: Indexer | None = None
    other: int = 0

    @property
    def kind(self) -> str:
        local = "chunked" if self.is_chunked else "sliding"
        return "sparse" if self.indexer else local if self.window else "full"

    @property
    def cache(self) -> Cache:
        own = self.kv_heads * (self.key_width + self.value_width) * (not self.borrows_cache)
        return Cache(own, self.window, self.kv_heads, self.indexer.per_token if self.indexer else 0)

    def parameters(self, hidden: int) -> int:
        queries, output = self.heads * self.key_width, self.heads * self.value_width
        kv_heads = self.kv_heads * (not self.borrows_cache)
        count = (queries + kv_heads * (self.key_width + self.value_width)) * (
            hidden + self.qkv_bias
        )
        count += (output + self.output_bias + _gated(self.gate, self.heads, output)) * hidden
        normed = {"head": 1 + bool(kv_heads), "all": self.heads + kv_heads}
        count += normed.get(self.qk_norm or "", 0) * self.key_width + self.heads * self.sinks
        return count + self.other + (self.indexer.parameters if self.indexer else 0)


@dataclass(frozen=True)
class LatentAttention:
    """MLA: keys and values are made from one short vector for each token."""

    heads: int
    query_rank: int  # 0 if the queries are projected in one step
    kv_rank: int
    plain_width: int  # of a key, without its rotary part
    rotary_width: int
    value_width: int
    window: int | None = None
    gate: Gate = None
    bias: bool = False
    sinks: bool = False
    borrows_cache: bool = False
    indexer: Indexer | None = None
    other: int = 0

    @property
    def kind(self) -> str:
        return "sparse latent" if self.indexer else "sliding latent" if self.window else "latent"

    @property
    def cache(self) -> Cache:
        own = (self.kv_rank + self.rotary_width) * (not self.borrows_cache)
        return Cache(own, self.window, 1, self.indexer.per_token if self.indexer else 0)

    def parameters(self, hidden: int) -> int:
        queries = self.heads * (self.plain_width + self.rotary_width)
        output, rank = self.heads * self.value_width, self.query_rank
        count = rank * (hidden + self.bias + 1 + queries) if rank else hidden * queries
        if not self.borrows_cache:
            count += (self.kv_rank + self.rotary_width) * (hidden + self.bias) + self.kv_rank
        count += self.kv_rank * (self.heads * self.plain_width + output)
        count += (output + self.bias + _gated(self.gate, self.heads, output)) * hidden
        count += self.heads * self.sinks
        return count + self.other + (self.indexer.parameters if self.indexer else 0)


@dataclass(frozen=True)
class CompressedAttention:
    """DeepSeek-V4's: one vector is key and value, and the far past is pooled."""

    heads: int
    width: int
    rotary_width: int
    query_rank: int
    output_groups: int
    output_rank: int
    window: int
    tokens_per_key: int  # 0 if there is only the window
    indexer: Indexer | None = None

    kind = "compressed"

    @property
    def cache(self) -> Cache:
        pooled = self.tokens_per_key and self.width / self.tokens_per_key
        return Cache(self.width, self.window, 1, pooled + (self.indexer or Indexer(0)).per_token)

    def parameters(self, hidden: int) -> int:
        count = self.query_rank * (hidden + 1 + self.heads * self.width) + self.heads
        count += self.width * (hidden + 1)
        count += self.output_rank * (self.heads * self.width + self.output_groups * hidden)
        if self.tokens_per_key:
            count += pooling(hidden, self.width, self.tokens_per_key, overlaps=bool(self.indexer))
        return count + (self.indexer.parameters if self.indexer else 0)


@dataclass(frozen=True)
class Recurrence:
    """Linear attention, Mamba or a convolution: a state of fixed size in place of a cache."""

    kind: Literal["gated delta", "kimi delta", "lightning", "mamba", "mamba-1", "convolution"]
    heads: int
    key_heads: int  # Mamba's groups
    key_width: int  # Mamba's state size
    value_width: int
    kernel: int  # tokens in the short convolution
    channels: int  # that it runs over
    count: int

    @property
    def cache(self) -> Cache:
        state = self.heads * self.key_width * self.value_width
        return Cache(heads=self.heads, state=state + self.channels * max(self.kernel - 1, 0))

    def parameters(self, _hidden: int) -> int:
        return self.count


Mixer = Attention | LatentAttention | CompressedAttention | Recurrence


def gated_delta(
    hidden: int, heads: int, key_heads: int, key_width: int, value_width: int, kernel: int
) -> Recurrence:
    values = heads * value_width
    channels = 2 * key_heads * key_width + values
    count = hidden * (channels + 2 * values + 2 * heads) + channels * kernel
    count += 2 * heads + value_width
    return Recurrence(
        "gated delta", heads, key_heads, key_width, value_width, kernel, channels, count
    )


def mamba(hidden: int, heads: int, groups: int, state: int, width: int, kernel: int) -> Recurrence:
    """Mamba-2, with a bias on its convolution alone."""
    inner = heads * width
    channels = inner + 2 * groups * state
    count = hidden * (channels + 2 * inner + heads) + channels * (kernel + 1) + 3 * heads + inner
    return Recurrence("mamba", heads, groups, state, width, kernel, channels, count)


def latent_indexer(hidden: int, queries_from: int, heads: int, width: int, top_k: int) -> Indexer:
    """DeepSeek-V3.2's."""
    count = heads * (queries_from * width + hidden) + width * (hidden + 2)
    return Indexer(top_k, heads, width, count)


def pooling_indexer(
    hidden: int, queries_from: int, heads: int, width: int, top_k: int, tokens: int
) -> Indexer:
    """DeepSeek-V4's."""
    count = heads * (queries_from * width + hidden) + pooling(hidden, width, tokens, overlaps=True)
    return Indexer(top_k, heads, width, count, tokens)


def pooling(hidden: int, width: int, tokens: int, *, overlaps: bool) -> int:
    """The parameters that make one key of several tokens."""
    return (1 + overlaps) * width * (2 * hidden + tokens) + width


def hyper_connection(hidden: int, streams: int) -> int:
    """The parameters that mix several residual streams around one part of a layer."""
    return (2 + streams) * streams * (streams * hidden + 1) + 3


def _gated(gate: Gate, heads: int, channels: int) -> int:
    return {"head": heads, "channel": channels, None: 0}[gate]
