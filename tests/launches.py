"""Megatron launches to check: recorded ones, and seeded ones of which about half are valid."""

import itertools
import json
import random
import shlex

from engines.megatron import checker, releases, version
from engines.megatron.config import MegatronConfig
from tests.support import DATA

SHAPE = ("layers", "dp", "expert_dp", "microbatches")
COMMON = """
    --mock-data --tokenizer-type NullTokenizer --vocab-size 32000 --train-iters 100 --lr 1e-4 --bf16
    --micro-batch-size 1 --seq-length 4096 --max-position-embeddings 4096 --swiglu
    --position-embedding-type rope --normalization RMSNorm --disable-bias-linear
    --untie-embeddings-and-output-weights
"""
MODELS = [
    "--num-layers 32 --hidden-size 4096 --num-attention-heads 32 --ffn-hidden-size 14336"
    " --group-query-attention --num-query-groups 8",
    "--num-layers 24 --hidden-size 1536 --num-attention-heads 12",
    "--num-layers 32 --hidden-size 4096 --num-attention-heads 32 --ffn-hidden-size 14336"
    " --group-query-attention --num-query-groups 8 --num-experts 8 --moe-aux-loss-coeff 0.01",
    "--num-layers 48 --hidden-size 2048 --num-attention-heads 32 --kv-channels 128 --qk-layernorm"
    " --group-query-attention --num-query-groups 4 --num-experts 32 --moe-router-topk 8"
    " --moe-ffn-hidden-size 768 --moe-router-pre-softmax",
    "--num-layers 24 --hidden-size 2048 --num-attention-heads 16 --multi-latent-attention"
    " --kv-lora-rank 384 --q-lora-rank 768 --qk-pos-emb-head-dim 96 --qk-layernorm --num-experts 16"
    " --moe-router-topk 4 --moe-ffn-hidden-size 1408 --moe-layer-freq [0]*1+[1]*23"
    " --moe-shared-expert-intermediate-size 2816 --moe-router-score-function sigmoid"
    " --moe-router-num-groups 4 --moe-router-group-topk 2 --moe-router-enable-expert-bias",
    "--num-layers 12 --hidden-size 1152 --num-attention-heads 24 --num-experts 12"
    " --moe-ffn-hidden-size 576 --attention-dropout 0 --hidden-dropout 0",
]
# One change a line. `a|b` picks one value, and `-flag` removes a flag.
CHANGES = """
    --num-layers 6|14|22|30|61
    --hidden-size 1000|3072
    --num-attention-heads 6|16|20
    --kv-channels 63|64
    --ffn-hidden-size 4097|5630|6144
    --group-query-attention --num-query-groups 1|2|3|6
    -group-query-attention
    --multi-latent-attention -group-query-attention
    --seq-length 1000|2050|4098|8192
    --position-embedding-type learned_absolute|yarn|none|mrope --max-position-embeddings 2048|4096
    --rope-type rope|yarn
    --no-rope-freq 4|5
    --rotary-interleaved
    --attention-output-gate
    --add-qkv-bias
    --qk-layernorm
    --qk-l2-norm
    --normalization LayerNorm
    -untie-embeddings-and-output-weights
    -disable-bias-linear
    -swiglu
    -swiglu --squared-relu
    --quick-geglu
    -bf16
    --fp16
    -bf16 --fp16
    -hidden-size
    -micro-batch-size
    -global-batch-size
    -sequence-parallel
    --mtp-num-layers 1|2
    --micro-batch-size 0|2|3|4
    --global-batch-size 8|24|40|100
    --decrease-batch-size-if-needed --global-batch-size 100 --eval-global-batch-size 512
    --eval-global-batch-size 12|256
    --eval-micro-batch-size 2|3
    --tensor-model-parallel-size 2|3|4|16
    --pipeline-model-parallel-size 1|2|3|4
    --context-parallel-size 2|3|4
    --expert-model-parallel-size 1|2|3|16
    --expert-tensor-parallel-size 1|2|3|4
    --use-tp-pp-dp-mapping
    --cp-comm-type a2a+p2p|a2a|allgather
    --cp-comm-type p2p a2a
    --context-parallel-size 2|4 --cp-comm-type a2a+p2p --hierarchical-context-parallel-sizes 2 2
    --tp-comm-overlap
    --use-distributed-optimizer --num-distributed-optimizer-instances 2|4
    --num-virtual-stages-per-pipeline-rank 1|2|3|4
    --num-layers-per-virtual-pipeline-stage 1|2|3
    --microbatch-group-size-per-virtual-pipeline-stage 1|2|3|4|5|8
    --decoder-first-pipeline-num-layers 0|2|4|6|20
    --decoder-last-pipeline-num-layers 2|3|6|12
    --account-for-embedding-in-pipeline-split
    --account-for-loss-in-pipeline-split
    --account-for-embedding-in-pipeline-split --account-for-loss-in-pipeline-split --num-layers 30
    --no-overlap-p2p-communication
    --overlap-p2p-communication-warmup-flush
    --defer-embedding-wgrad-compute
    --num-experts 0|1|6|64
    -num-experts
    --moe-ffn-hidden-size 1023|1024
    --moe-layer-freq 0|2|3|[0,1]*12|[0]*32|([1]*4+[0]*4)*4
    --moe-shared-expert-intermediate-size 0|1001|2048
    --moe-shared-expert-intermediate-size 2048 --moe-shared-expert-overlap
    --moe-shared-expert-gate
    --moe-latent-size 0|256|512
    --moe-router-topk 1|3|9
    --moe-router-topk 1 --moe-router-pre-softmax --moe-apply-probs-on-input
    --moe-apply-probs-on-input
    --moe-router-score-function softmax|sigmoid|sqrtsoftplus
    --moe-router-enable-expert-bias
    --moe-router-num-groups 2|3|4|8 --moe-router-group-topk 1|2|4
    --moe-router-group-topk 2
    --moe-router-load-balancing-type sinkhorn|none|quantile_balancing -moe-aux-loss-coeff
    --moe-router-load-balancing-type aux_loss seq_aux_loss
    --moe-router-load-balancing-type aux_loss global_aux_loss --moe-aux-loss-coeff 0.01 0.001
    --moe-expert-capacity-factor -1|1.0|1.5
    --moe-expert-capacity-factor 1.0 --moe-pad-expert-input-to-capacity
    --moe-pad-expert-input-to-capacity
    --moe-token-dispatcher-type allgather|flex|alltoall_seq
    --moe-token-dispatcher-type flex --moe-enable-deepep
    --moe-enable-deepep
    --no-moe-grouped-gemm
    --moe-permute-fusion --moe-router-fusion --moe-router-dtype fp32
    --moe-router-padding-for-quantization
    --overlap-moe-expert-parallel-comm
    --overlap-moe-expert-parallel-comm --delay-wgrad-compute
    --delay-wgrad-compute
    --recompute-granularity full|selective
    --recompute-granularity full --recompute-method uniform|block --recompute-num-layers 1|2
    --recompute-granularity selective --recompute-modules moe|moe_act|mla_up_proj|layernorm
    --recompute-granularity selective --recompute-modules attention|core_attn
    --recompute-granularity selective --recompute-modules mlp shared_experts
    --recompute-method block
    --recompute-num-layers 1
    --recompute-activations
    --moe-layer-recompute
    --distribute-saved-activations
    --cpu-offloading-num-layers 4|48
    --fp8-format e4m3|hybrid --fp8-recipe delayed|blockwise|mxfp8
    --fp8-format e4m3 --fp8-param-gather
    --fp8-param-gather
    --fp8-format e4m3 --first-last-layers-bf16 --fp8-recipe delayed|tensorwise
    --main-grads-dtype bf16
    --use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather
    --overlap-param-gather
    --min-lr 1e-5|1e-3
    --lr-warmup-iters 5 --lr-warmup-fraction 0.1
    --train-samples 1000
    -train-iters --train-samples 10000 --lr-decay-iters 10
    --data-path corpus
    --log-memory-interval 150|200
    --async-save
    --transformer-impl local
""".strip().splitlines()

# Where releases differ.
OF_RELEASES = """
    --moe-token-dispatcher-type alltoall
    --moe-token-dispatcher-type alltoall --moe-grouped-gemm
    --moe-token-dispatcher-type alltoall --expert-model-parallel-size 2 \
        --overlap-moe-expert-parallel-comm
    --moe-token-dispatcher-type alltoall --expert-model-parallel-size 2 \
        --overlap-moe-expert-parallel-comm --mtp-num-layers 1|2
    --moe-token-dispatcher-type alltoall|flex --moe-shared-expert-intermediate-size 1024 \
        --moe-shared-expert-overlap
    --moe-grouped-gemm
    --moe-grouped-gemm -bf16 --fp16
    --moe-grouped-gemm --fp8-format hybrid
    --no-rope-fusion
    --no-rope-fusion --rotary-interleaved
    --save here
    --save here --save-interval 100 --async-save
    --max-position-embeddings 2048
    --use-precision-aware-optimizer
    --use-precision-aware-optimizer --use-distributed-optimizer --optimizer-cpu-offload
    --optimizer muon|dist_muon|sgd --use-distributed-optimizer
    --optimizer muon|dist_muon --overlap-grad-reduce
    --cross-entropy-loss-fusion --cross-entropy-fusion-impl te|native
    --rampup-batch-size 16 16 1000
    --rampup-batch-size 8|16 8|24 1000 --global-batch-size 64 -train-iters --train-samples 10000
    --moe-use-legacy-grouped-gemm --moe-grouped-gemm
    --ckpt-format torch|zarr
    --use-flash-attn
""".strip().splitlines()


def recorded(name):
    return [json.loads(line) for line in (DATA / f"megatron/{name}.jsonl").read_text().splitlines()]


def config_of(case):
    """A case may name its release."""
    megatron = (
        version.stock(releases.named(case["release"])) if "release" in case else version.ASSUMED
    )
    env = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    return MegatronConfig(case["args"], case["world_size"], env=env, megatron=megatron)


def outcome(case):
    """The checker's verdict, in the oracle's terms."""
    verdict = checker.check(config_of(case), fixes=False)
    return {"ok": verdict.ok} | {key: getattr(verdict.shape, key, None) for key in SHAPE}


def flags_of(text):
    """By name, the words of each flag in a command line; None for one to remove."""
    flags, words = {}, []
    for word in shlex.split(text):
        if word.startswith("--"):
            words = flags[word[2:]] = []
        elif word[0] == "-" and word[1].isalpha():
            flags[word[1:]] = None
        else:
            words.append(word)
    return flags


def words_of(flags):
    return [
        w for name, values in flags.items() if values is not None for w in (f"--{name}", *values)
    ]


def generate(count, seed, changes=CHANGES):
    """Real models in random layouts, each with up to three changes."""
    pick = random.Random(seed)
    for number in range(count):
        flags = flags_of(COMMON + pick.choice(MODELS))
        world_size, layout = _layout(pick, flags)
        flags |= flags_of(layout)
        flags |= _drawn(pick, changes, [0, 1, 1, 2, 2, 3])
        yield {"id": f"{seed}-{number}", "world_size": world_size, "args": words_of(flags)}


def generate_for(name, count, seed):
    """Nine in ten keep to the release's flags, so that more than its parser is put to the test."""
    release, pick = releases.named(name), random.Random(seed)
    for case in generate(count, seed, CHANGES + 2 * OF_RELEASES):
        flags = flags_of(shlex.join(case["args"]))
        if pick.random() < 0.9:
            flags = {flag: words for flag, words in flags.items() if flag in release.lines}
        yield case | {"release": name, "args": words_of(flags)}


def generate_rarer(name, count, seed):
    """Launches that the checker accepts, with up to three of the release's less common settings."""
    known, pick = releases.named(name).lines.keys(), random.Random(seed)
    lines = (DATA / "megatron/rarer_changes.txt").read_text().splitlines()
    changes = [line for line in lines if flags_of(line).keys() <= known]
    sound = (case for case in generate_for(name, 100 * count, seed) if outcome(case)["ok"])
    for case in itertools.islice(sound, count):
        flags = flags_of(shlex.join(case["args"])) | _drawn(pick, changes, [1, 1, 2, 3])
        yield case | {"id": f"rarer-{case['id']}", "args": words_of(flags)}


def _drawn(pick, changes, counts):
    return {
        name: words and [pick.choice(word.split("|")) for word in words]
        for change in pick.sample(changes, pick.choice(counts))
        for name, words in flags_of(change).items()
    }


def _layout(pick, flags):
    layers, has_experts = int(flags["num-layers"][0]), "num-experts" in flags
    tp, pp = pick.choice([1, 1, 2, 4]), pick.choice([1, 2, 2, 4])
    cp, dp = pick.choice([1, 1, 1, 2]), pick.choice([1, 2, 4, 4, 8])
    text = f"--tensor-model-parallel-size {tp} --pipeline-model-parallel-size {pp}"
    text += f" --context-parallel-size {cp} --global-batch-size {dp * pick.choice([4, 8, 12, 32])}"
    if tp > 1 and (has_experts or pick.random() < 0.5):
        text += " --sequence-parallel"
    if has_experts:
        text += f" --expert-model-parallel-size {pick.choice([1, 2, min(dp, 4)])}"
        text += pick.choice(["", " --expert-tensor-parallel-size 1"])
    if pp > 1:
        end = pick.choice([layers // pp, layers // pp - pp + 2, 2])
        text += pick.choice(
            [
                "",
                "",
                " --num-virtual-stages-per-pipeline-rank 2",
                " --num-layers-per-virtual-pipeline-stage 1",
                f" --decoder-last-pipeline-num-layers {layers // pp - pp + 1}",
                f" --decoder-first-pipeline-num-layers {end}"
                f" --decoder-last-pipeline-num-layers {end}",
                _layout_string(pick, layers, pp * pick.choice([1, 2])),
            ]
        )
    return tp * pp * cp * dp, text


def _layout_string(pick, layers, stages):
    depths = pick.choice([0, 0, 1, 2])
    letters = ["E", *"t" * layers, *"m" * depths, "L"]
    for _ in range(stages - 1):
        letters.insert(pick.randrange(1, len(letters)), "|")
    if pick.random() < 0.2:
        letters.insert(pick.randrange(len(letters) + 1), pick.choice("EtmL|x"))
    text = "".join(letters).replace("tttt", "t*4,").replace("t|t|", "(t|)*2")
    return f" --pipeline-model-parallel-layout '{text}'" + f" --mtp-num-layers {depths}" * bool(
        depths
    )
