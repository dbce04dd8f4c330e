"""A command line on a number of ranks, and the sizes that Megatron derives from the two.

A size that does not follow from the flags raises Undecided: some rule reports the cause.
"""

import copy
import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from engines.findings import Finding, Fix
from engines.jobs.words import Word
from engines.megatron import layer_patterns, version
from engines.megatron.args import MegatronArgs, defaults_of, key_of
from engines.megatron.flags.spec import Undecided
from engines.megatron.version import MegatronVersion

MAX_RANKS = 1_000_000
_GROUPED_GEMM = ("moe-grouped-gemm", "no-moe-grouped-gemm", "disable-moe-grouped-gemm")
_SHAPE = "num-layers hidden-size num-attention-heads seq-length max-position-embeddings"
# Flags that make another kind of model or layout, and the flags whose values they may replace.
_UNMODELLED = {
    **dict.fromkeys(["hybrid-layer-pattern", "hybrid-override-pattern"], ""),
    **dict.fromkeys(["use-checkpoint-args", "heterogeneous-layers-config-path"], _SHAPE),
    "retro-project-dir": f"{_SHAPE} global-batch-size",
    "yaml-cfg": f"{_SHAPE} micro-batch-size",
    "encoder-num-layers": "num-layers",
    "encoder-seq-length": "seq-length",
    **dict.fromkeys(
        """
        standalone-embedding-stage encoder-pipeline-model-parallel-size
        pipeline-model-parallel-split-rank
        """.split(),
        "pipeline-model-parallel-size",
    ),
    "tensor-parallel-num-weight-shards": "context-parallel-size",
    "tensor-parallel-num-sequence-shards": "context-parallel-size",
    "expert-tensor-parallel-num-weight-shards": "expert-tensor-parallel-size",
    **dict.fromkeys(
        """
        spec experimental-attention-variant enable-mhc-connections wide-residual
        moe-shortcut-connection moe-megakernel-backend moe-num-hash-layers
        moe-virtual-expert-load-balance dynamic-context-parallel sequence-packing-scheduler
        batch-invariant-mode perform-rl-step
        """.split(),
        "",
    ),
}


def known(size: int | None, most: int = 10**12) -> int:
    if size is None or not 1 <= size <= most:
        raise Undecided
    return size


def exactly(total: int, parts: int) -> int:
    if total % parts:
        raise Undecided
    return total // parts


class MegatronConfig(MegatronArgs):
    def __init__(
        self,
        words: Sequence[Word],
        world_size: int | None,
        *,
        ranks_per_node: int | None = None,
        env: Mapping[str, Word] | None = None,  # None if it is not known
        megatron: MegatronVersion = version.ASSUMED,
    ) -> None:
        super().__init__(words, megatron)
        self.world_size, self.ranks_per_node, self.env = world_size, ranks_per_node, env
        self.unmodelled = [flag for flag in self.given if flag in _UNMODELLED]
        for flag in self.unmodelled:
            for replaced in _UNMODELLED[flag].split():
                self._forget(replaced, is_undecided=True)
            message = f"moetui does not model --{flag}, so it may miss what Megatron would refuse"
            self.findings.append(Finding("warning", "not-modelled", message, (key_of(flag),)))

    def changed(self, fix: Fix) -> "MegatronConfig":
        """The same launch with the fix applied. Only the flags that change are read again."""
        run = self._copy()
        run._names = {*self._names, *(key.partition(".")[2] for key in fix)}
        run.given, run.undecided = dict(self.given), set(self.undecided)
        run.findings = [found for found in self.findings if not fix.keys() & found.keys]
        for key, value in fix.items():
            table, _, name = key.partition(".")
            if table == "env":
                others = {n: word for n, word in (run.env or {}).items() if n != name}
                run.env = others if value is None else {**others, name: str(value)}
            elif value is None:
                run.given.pop(name, None)
                run._forget(name, is_undecided=False)
            else:
                run.given[name] = [] if value is True else [*value.split()]
                run._read(name, run.given[name])
        run.unmodelled = [flag for flag in self.unmodelled if flag in run.given]
        return run

    def judged_by(self, megatron: MegatronVersion) -> "MegatronConfig":
        """With another's defaults and rules. The flags are not read again."""
        run = self._copy()
        run.megatron, run.version = megatron, megatron.release.version
        run.defaults = defaults_of(megatron)
        for name in (self.defaults.keys() | run.defaults.keys()) - self.given.keys():
            run._forget(name, is_undecided=name in self.undecided)
        return run

    def _copy(self) -> "MegatronConfig":
        run = copy.copy(self)
        for derived in _CACHED:
            vars(run).pop(derived, None)
        return run

    @cached_property
    def ranks(self) -> int:
        return known(self.world_size, MAX_RANKS)

    @cached_property
    def tp(self) -> int:
        return self._capped(known(self.tensor_model_parallel_size, MAX_RANKS), 1)

    @cached_property
    def pp(self) -> int:
        size = known(self.pipeline_model_parallel_size, layer_patterns.MAX_LAYERS)
        return self._capped(size, self.tp) if self.version < (0, 9) else size

    def _capped(self, size: int, inside: int) -> int:
        """Up to 0.8, a split over more ranks than there are is cut down in silence."""
        is_cut = self.version < (0, 9) and self.world_size is not None
        return min(size, self.ranks // inside) if is_cut else size

    @cached_property
    def cp(self) -> int:
        return known(self.context_parallel_size, MAX_RANKS)

    @cached_property
    def ep(self) -> int:
        return known(self.expert_model_parallel_size, MAX_RANKS)

    @cached_property
    def etp(self) -> int:
        size = self.expert_tensor_parallel_size
        return self.tp if size is None else known(size, MAX_RANKS)

    @cached_property
    def dp(self) -> int:
        return exactly(self.ranks, self.tp * self.pp * self.cp)

    @cached_property
    def expert_dp(self) -> int:
        return exactly(self.ranks, self.etp * self.ep * self.pp)

    @cached_property
    def hybrid_stages(self) -> list[str] | None:
        """A letter for each layer, by pipeline stage. MTP's part is left out."""
        text = self.hybrid_layer_pattern or self.hybrid_override_pattern
        return text.partition("/")[0].split("|") if text else None

    @property
    def has_hybrid_split(self) -> bool:
        return len(self.hybrid_stages or "") > 1

    @cached_property
    def layers(self) -> int:
        if self.hybrid_stages:
            return known(sum(map(len, self.hybrid_stages)), layer_patterns.MAX_LAYERS)
        return known(self.num_layers, layer_patterns.MAX_LAYERS)

    @property
    def hidden(self) -> int:
        return known(self.hidden_size)

    @property
    def heads(self) -> int:
        return known(self.num_attention_heads)

    @property
    def query_groups(self) -> int:
        return known(self.num_query_groups) if self.group_query_attention else self.heads

    @property
    def head_width(self) -> int:
        width = self.kv_channels
        return exactly(self.hidden, self.heads) if width is None else known(width)

    @property
    def sequence(self) -> int:
        return known(self.seq_length)

    @property
    def is_gated(self) -> bool:
        return self.swiglu or (self.quick_geglu and not self.squared_relu)

    @property
    def ffn(self) -> int:
        if self.ffn_hidden_size is not None:
            return known(self.ffn_hidden_size)
        # A gated MLP has three matrices, so Megatron narrows it to keep the parameter count.
        return 8 * self.hidden // 3 // 64 * 64 if self.swiglu else 4 * self.hidden

    @property
    def expert_ffn(self) -> int:
        return self.ffn if self.moe_ffn_hidden_size is None else known(self.moe_ffn_hidden_size)

    @cached_property
    def experts(self) -> int:
        """0 for a dense model."""
        return known(self.num_experts) if self.num_experts else 0

    @cached_property
    def moe_layers(self) -> list[bool]:
        """For each layer, whether it has experts."""
        if not self.experts:
            return [False] * self.layers
        if self.hybrid_stages:
            return [letter == "E" for letter in "".join(self.hybrid_stages)]
        try:
            pattern = layer_patterns.per_layer(self.moe_layer_freq)
        except ValueError:
            raise Undecided from None
        if isinstance(pattern, int):
            step = known(abs(pattern))
            return [layer % step == 0 for layer in range(self.layers)]
        if len(pattern) != self.layers:
            raise Undecided
        return [kind == 1 for kind in pattern]

    @cached_property
    def has_moe_layers(self) -> bool:
        """Some checks happen only when such a layer is built."""
        try:
            return any(self.moe_layers)
        except Undecided:
            return bool(self.experts)

    @property
    def has_shared_experts(self) -> bool:
        return self.has_moe_layers and self.moe_shared_expert_intermediate_size is not None

    @property
    def grouped_gemm(self) -> bool:
        last = next((name for name in reversed(self.given) if name in _GROUPED_GEMM), None)
        return last == "moe-grouped-gemm" if last else self.version >= (0, 21)

    @property
    def uses_sequence_parallel(self) -> bool:
        return self.sequence_parallel and self.tp > 1

    @property
    def positions(self) -> str:
        return "rope" if self.use_rotary_position_embeddings else self.position_embedding_type

    @property
    def recompute(self) -> str | None:
        return "selective" if self.recompute_activations else self.recompute_granularity

    @property
    def recomputed(self) -> tuple[str, ...]:
        """The modules that selective recompute covers."""
        modules = self.recompute_modules or ("core_attn",)
        if self.moe_layer_recompute:
            return (*modules, "moe")
        return modules if self.recompute == "selective" else ()

    @property
    def capacity(self) -> float | None:
        factor = self.moe_expert_capacity_factor
        return None if factor is None or factor < 0 else factor

    @property
    def uses_fsdp(self) -> bool:
        return self.use_megatron_fsdp or self.use_torch_fsdp2

    @property
    def micro_batch(self) -> int:
        return known(self.micro_batch_size)

    @property
    def global_batch(self) -> int:
        if self.global_batch_size is None:
            return self.micro_batch * self.dp
        return known(self.global_batch_size)

    @cached_property
    def microbatches(self) -> int:
        each = self.micro_batch * self.dp
        if schedule := self.step_batch_size_schedule:
            first = re.search(r":(\d{1,12})", schedule)
            return exactly(known(int(first[1]) if first else None), each)
        if self.decrease_batch_size_if_needed:
            return known(self.global_batch // each)
        return exactly(self.global_batch, each)

    @property
    def microbatch_group(self) -> int:
        size = self.microbatch_group_size_per_virtual_pipeline_stage
        return self.pp if size is None else size

    @property
    def is_uneven(self) -> bool:
        first, last = self.decoder_first_pipeline_num_layers, self.decoder_last_pipeline_num_layers
        return first is not None or last is not None

    @property
    def slots(self) -> int:
        """The layers, and the embedding and loss where they count as one."""
        return (
            self.layers
            + self.account_for_embedding_in_pipeline_split
            + self.account_for_loss_in_pipeline_split
        )

    @cached_property
    def layout_stages(self) -> list[str] | None:
        text = self.pipeline_model_parallel_layout
        try:
            return None if text is None else layer_patterns.pipeline_stages(text)
        except ValueError:
            raise Undecided from None

    @cached_property
    def vpp(self) -> int:
        """Model chunks on each pipeline rank; 1 if the schedule is not interleaved."""
        if self.hybrid_stages and self.has_hybrid_split:
            return exactly(len(self.hybrid_stages), self.pp)
        stages, per_rank = self.layout_stages, self.num_virtual_stages_per_pipeline_rank
        per_chunk = self.num_layers_per_virtual_pipeline_stage
        if [stages, per_rank, per_chunk].count(None) < 2:
            raise Undecided
        if stages is not None:
            return exactly(len(stages), self.pp)
        if per_chunk is not None:
            if self.is_uneven:
                raise Undecided
            return exactly(self.slots, self.pp * known(per_chunk))
        return 1 if per_rank is None else known(per_rank, layer_patterns.MAX_LAYERS)

    @property
    def is_interleaved(self) -> bool:
        """Before 0.14, asking for one virtual stage chooses the interleaved schedule too."""
        ways = (
            self.num_layers_per_virtual_pipeline_stage,
            self.num_virtual_stages_per_pipeline_rank,
        )
        return self.vpp > 1 or (self.version < (0, 14) and ways != (None, None))

    def padded_vocab(self, vocab_size: int) -> int:
        multiple = known(self.make_vocab_size_divisible_by) * self.tp
        return self.padded_vocab_size or -(-vocab_size // multiple) * multiple


_CACHED = [
    name for name, value in vars(MegatronConfig).items() if isinstance(value, cached_property)
]
