"""For each rule, a change to a sound launch on 8 ranks that sets it off.

`-flag` removes a flag, and a first word such as `0.12` names the release.
"""

BASE = """
    --mock-data --tokenizer-type NullTokenizer --vocab-size 32000 --train-iters 100 --lr 1e-4 --bf16
    --micro-batch-size 1 --global-batch-size 64 --seq-length 4096 --max-position-embeddings 4096
    --num-layers 16 --hidden-size 1536 --num-attention-heads 16 --position-embedding-type rope
    --swiglu --disable-bias-linear --num-experts 8 --moe-token-dispatcher-type alltoall
"""
_SHORT = {
    "TP": "--sequence-parallel --tensor-model-parallel-size",
    "PP": "--pipeline-model-parallel-size",
    "CP": "--context-parallel-size",
    "EP": "--expert-model-parallel-size",
    "ETP": "--expert-tensor-parallel-size",
    "VPP": "--num-virtual-stages-per-pipeline-rank",
    "FIRST": "--decoder-first-pipeline-num-layers",
    "LAST": "--decoder-last-pipeline-num-layers",
    "LAYOUT": "--pipeline-model-parallel-layout",
    "GQA": "--group-query-attention --num-query-groups",
    "OVERLAP": "--expert-model-parallel-size 2 --overlap-moe-expert-parallel-comm",
    "FULL": "--recompute-granularity full --recompute-method uniform --recompute-num-layers",
    "SELECTIVE": "--recompute-granularity selective --recompute-modules",
    "BALANCING": "--moe-router-load-balancing-type",
    "SHARED": "--moe-shared-expert-intermediate-size",
    "FLEX": "--moe-token-dispatcher-type flex",
    "GRAPHS": "--cuda-graph-impl transformer_engine --cuda-graph-modules",
}
_TABLE = """
    required: -hidden-size
    required: -max-position-embeddings
    in-range: PP 0
    in-range: --num-layers 1000000
    retired-flag: --checkpoint-activations
    ranks-by-layout: CP 16
    ranks-by-expert-layout: TP 2 EP 8
    rank-order: PP 2 EP 2 --use-tp-pp-dp-mapping
    sequence-by-cp: CP 4 --seq-length 4092
    sequence-by-tp: TP 4 --seq-length 4094
    cp-hierarchy: CP 2 --cp-comm-type a2a+p2p
    cp-types-per-layer: CP 2 --cp-comm-type p2p a2a
    tp-overlap-needs-sp: --tp-comm-overlap
    optimizer-instances: EP 8 --num-distributed-optimizer-instances 2
    one-way-to-interleave: PP 2 VPP 2 --num-layers-per-virtual-pipeline-stage 4
    one-way-to-split: PP 2 FIRST 6 --account-for-loss-in-pipeline-split
    uneven-interleaving: PP 2 FIRST 6 --num-layers-per-virtual-pipeline-stage 2
    layers-by-pp: PP 4 --num-layers 18
    layers-by-virtual-stage: PP 2 VPP 3
    uneven-middle: PP 4 LAST 3
    uneven-ends-by-virtual-stage: PP 4 VPP 2 FIRST 1 LAST 3
    uneven-interleaving-needs-a-middle: PP 2 VPP 2 FIRST 6 LAST 10
    interleaving-needs-ranks: VPP 2
    warmup-flush-overlap: PP 2 --overlap-p2p-communication-warmup-flush
    deferred-embedding-gradient: --defer-embedding-wgrad-compute
    layout-syntax: LAYOUT Et*16x
    layout-stages-by-pp: PP 2 LAYOUT Et*8|t*8|L
    layout-ends: PP 2 LAYOUT t*8|t*8L
    layout-layer-count: PP 2 LAYOUT Et*8|t*7L
    layout-mtp: PP 2 LAYOUT Et*8|t*8mL
    layout-mtp: PP 2 LAYOUT Et*8|t*8m||L --mtp-num-layers 1
    hybrid-letters: --hybrid-layer-pattern MEXE
    hybrid-letters: --hybrid-layer-pattern *E+E
    hybrid-stages: PP 2 --hybrid-layer-pattern ME|ME|*E
    hybrid-stages: PP 2 FIRST 2 --hybrid-layer-pattern ME|*E
    mamba-by-tp: TP 4 --hybrid-layer-pattern ME*E --mamba-num-groups 2
    batch-by-dp: --global-batch-size 60
    validation-batch-by-dp: --eval-global-batch-size 12
    one-global-batch: --step-batch-size-schedule 0:64
    microbatch-group: PP 4 VPP 2 --microbatch-group-size-per-virtual-pipeline-stage 2
    microbatches-for-interleaving: PP 4 VPP 2 --global-batch-size 4
    microbatches-for-interleaving: PP 4 VPP 2 --global-batch-size 10
    hidden-by-heads: --hidden-size 1000
    heads-by-tp: TP 8 --num-attention-heads 12
    heads-by-query-groups: GQA 5
    query-groups-and-tp: TP 4 GQA 6 --num-attention-heads 12
    projection-by-tp: TP 8 GQA 1 --kv-channels 63
    mlp-by-tp: TP 2 --ffn-hidden-size 1001 -num-experts
    mla-excludes: --multi-latent-attention GQA 4
    needs-mla: --rope-type yarn
    mla-rope-fusion: --multi-latent-attention --rope-type rope
    one-activation: --squared-relu
    activation-fusion: -swiglu -disable-bias-linear --squared-relu
    learned-positions: -position-embedding-type --seq-length 8192
    position-type: -position-embedding-type --mtp-num-layers 1
    layers-without-rope: --no-rope-freq 5
    local-layers: --transformer-impl local CP 2
    inference-layers: --transformer-impl inference_optimized
    experts-by-ep: EP 4 --num-experts 6
    needs-experts: -num-experts --moe-ffn-hidden-size 64
    moe-layer-pattern: --moe-layer-freq [0]*3+[1]*58
    moe-layer-pattern: --moe-layer-freq '[0] * 8 + [1] * 8'
    expert-width-by-etp: ETP 2 --moe-ffn-hidden-size 1407
    shared-expert-width: TP 2 SHARED 1001
    expert-bias-terms: ETP 2 -disable-bias-linear
    moe-with-tp-needs-sp: --tensor-model-parallel-size 2
    latent-norm: --moe-use-norm-before-up-proj
    upcycling-needs-save: --moe-use-upcycling
    grouped-weights: --moe-single-grouped-weight
    interleaved-gate: -bf16 --moe-mlp-glu-interleave-size 32
    topk-within-experts: --moe-router-topk 9
    top-one-softmax: --moe-router-topk 1
    probabilities-on-input: --moe-apply-probs-on-input
    router-groups: --moe-router-num-groups 3 --moe-router-group-topk 2
    topk-within-groups: --moe-router-topk 4 --moe-router-num-groups 4 --moe-router-group-topk 1
    expert-bias-scores: --moe-router-enable-expert-bias
    a-coefficient-for-each-loss: BALANCING aux_loss seq_aux_loss
    sinkhorn-without-a-loss: BALANCING sinkhorn --moe-aux-loss-coeff 0.01
    quantile-routing: BALANCING quantile_balancing --moe-router-fusion
    quantile-balancing: BALANCING quantile_balancing --moe-aux-loss-coeff 0.01
    global-quantile-balancing: BALANCING quantile_balancing \
        --moe-router-quantile-balancing-estimation-scope global_batch
    capacity-and-balancing: BALANCING sinkhorn --moe-expert-capacity-factor 1
    padding-needs-capacity: --moe-pad-expert-input-to-capacity
    flex-backend: EP 2 --moe-enable-deepep
    flex-needs-peers: FLEX
    flex-and-capacity: FLEX EP 2 --moe-expert-capacity-factor 1 --moe-pad-expert-input-to-capacity
    rank-capacity: --moe-expert-rank-capacity-factor 1.5
    one-multiprocessor-count: --moe-deepep-num-sms 20 --moe-hybridep-num-sms 32
    shared-expert-overlap: SHARED 64 --moe-shared-expert-overlap --moe-latent-size 64
    quantization-padding: --moe-router-padding-for-quantization
    ep-overlap-layout: OVERLAP PP 2
    ep-overlap-settings: OVERLAP -bf16
    ep-overlap-recompute: OVERLAP SELECTIVE mlp moe
    ep-overlap-full-recompute: OVERLAP FULL 1
    needs-ep-overlap: --delay-wgrad-compute
    full-recompute: --recompute-granularity full
    mtp-recompute: FULL 2 --mtp-num-layers 1
    selective-recompute: --recompute-activations --recompute-num-layers 1
    recomputed-modules: SELECTIVE attention mlp
    distributed-activations: TP 2 FULL 1 --distribute-saved-activations
    layer-offloading: PP 2 --cpu-offloading-num-layers 4
    module-offloading: --fine-grained-activation-offloading
    one-format: --fp16
    needs-half-precision: --fp16-lm-cross-entropy
    quantized-weights: --fp8-format e4m3 --fp8-param-gather
    custom-fp8-recipe: --fp8-format e4m3 --fp8-recipe custom
    layers-kept-in-bf16: --fp8-format e4m3 --first-last-layers-bf16
    optimizer-state-formats: --exp-avg-dtype bf16
    fp32-gradient-sum: --accumulate-allreduce-grads-in-fp32 --main-grads-dtype bf16
    determinism: --deterministic-mode --cross-entropy-loss-fusion
    parameter-gather-overlap: --overlap-param-gather
    gather-during-the-step: --overlap-param-gather-with-optimizer-step
    precision-aware-optimizer: --optimizer-cpu-offload
    one-bucket-setting: --ddp-num-buckets 4 --ddp-bucket-size 1000
    torch-fsdp: --use-torch-fsdp2
    checkpoint-format: --ckpt-format fsdp_dtensor
    learning-rate-floor: --min-lr 1
    one-unit-of-progress: --lr-decay-samples 1000
    graph-modules: --cuda-graph-impl full_iteration --cuda-graph-modules attn
    graphs-and-experts: GRAPHS attn moe
    graphs-and-recompute: GRAPHS attn FULL 1
    one-data-source: --data-path corpus
    data-split: --split 1,1,1,1
    asynchronous-save: --async-save --save here
    memory-log-interval: --log-memory-interval 150
    quantized-widths: --fp8-format e4m3 --moe-ffn-hidden-size 1400
    quantized-widths: --fp8-format e4m3 --fp8-recipe mxfp8 TP 2 --moe-ffn-hidden-size 1440
    quantized-widths: --fp8-format e4m3 TP 8 --kv-channels 60
    quantized-tokens: --fp8-format e4m3 --seq-length 4092
    attention-backend: --attention-backend flash -bf16
    attention-backend: --attention-backend unfused CP 2

    batch-ramp: 0.14 --rampup-batch-size 16 16 1000
    batch-ramp: 0.14 --rampup-batch-size 16 32 1000 -train-iters --train-samples 1000
    sequential-dispatcher: 0.12 --moe-token-dispatcher-type alltoall_seq TP 2 ETP 1
    capacity-and-dispatcher: 0.10 -moe-token-dispatcher-type --moe-expert-capacity-factor 1
    experts-in-half-precision: 0.14 --moe-grouped-gemm -bf16 --fp16
    experts-in-half-precision: 0.14 EP 2 -bf16 --fp16
    width-of-plain-experts: 0.11 --moe-ffn-hidden-size 512
    expert-bias-terms: 0.13 -disable-bias-linear
    flex-backend: 0.14 EP 2 FLEX
    save-needs-an-interval: 0.20 --save here
    query-groups-and-tp: 0.15 TP 4 GQA 2
    learned-positions: 0.20 --seq-length 8192
    interleaved-rope-fusion: 0.13 --rotary-interleaved
    mla-rope-fusion: 0.12 --multi-latent-attention
    mla-and-tp: 0.10 --multi-latent-attention TP 2
    mtp-and-cp: 0.13 --mtp-num-layers 1 CP 2
    early-muon: 0.16 --optimizer muon --use-distributed-optimizer
    ep-overlap-mtp: 0.18 OVERLAP --mtp-num-layers 2
    ep-overlap-full-recompute: 0.20 OVERLAP FULL 1
    fp8-in-early-releases: 0.9 --fp8-format e4m3 --moe-grouped-gemm
    fused-loss: 0.18 --cross-entropy-loss-fusion --cross-entropy-fusion-impl te
    counted-ends-in-their-first-release: 0.11 PP 2 --num-layers 15 \
        --account-for-loss-in-pipeline-split
    ranks-by-expert-layout: 0.9 CP 2 EP 8
    recomputed-modules: 0.14 SELECTIVE moe_act
    learned-positions: 0.14 --decoder-seq-length 8192
    retained-checkpoints: --save here --save-interval 100 --save-retain-interval 250
    constant-weight-decay: --start-weight-decay 0.5
    flag-pair: 0.14 --use-legacy-models
    flag-pair: 0.16 --start-weight-decay 0.01
    flag-pair: --num-dataset-builder-threads 0
    device-connections-value: --pipeline-model-parallel-comm-backend ucc

    starved-experts: --moe-router-num-groups 8 --moe-router-group-topk 4
    topk-beyond-chosen-groups: --moe-router-topk 5 --moe-router-num-groups 4 \
        --moe-router-group-topk 2
    forced-routing: -mock-data --data-path corpus --moe-router-force-load-balancing
    unbalanced-routing: BALANCING aux_loss
    expert-bias-fusion: -disable-bias-linear
    negative-stage: PP 4 FIRST 4 LAST 14
    dropped-layers: FIRST 4 LAST 4
    empty-stage: PP 2 LAYOUT Et*8||t*4|t*4L
    rank-without-layers: PP 4 --num-layers 3 --account-for-embedding-in-pipeline-split
    even-uneven-split: PP 4 FIRST 4 LAST 4
    large-bubble: PP 8 --global-batch-size 8
    cp-all-to-all-heads: CP 4 GQA 2 --cp-comm-type a2a
    incomplete-run: -lr
    incomplete-run: --lr-warmup-iters 100
    no-data: -mock-data
    dropped-layers: 0.9 PP 4 --num-layers 18
    flash-attention-heads: --attention-backend flash --multi-latent-attention
    offloaded-fp8-weights: --fp8-format e4m3 --fp8-param-gather --use-distributed-optimizer \
        --optimizer-cpu-offload --use-precision-aware-optimizer
    deepep-sizes: FLEX EP 8 --moe-deepep-num-sms 21
    deepep-sizes: FLEX EP 2 ETP 4 --num-experts 16 --moe-router-topk 9
    hybridep-sizes: FLEX EP 2 --moe-flex-dispatcher-backend hybridep --num-experts 6
    deterministic-collectives: 0.14 --deterministic-mode
    capped-split: 0.8 -num-experts TP 16
    offload-version: --fine-grained-activation-offloading --offload-modules core_attn
    graph-allocator: GRAPHS attn
    default-differs: OVERLAP -moe-token-dispatcher-type
    needs-recent-megatron: OVERLAP --mtp-num-layers 2
    no-effect: --num-query-groups 4
    no-effect: -num-experts --moe-router-topk 4
    no-effect: --sequence-parallel
    no-effect: --moe-router-score-function sigmoid --moe-router-pre-softmax
"""
CASES = [
    (rule, " ".join(_SHORT.get(word, word) for word in changes.split()))
    for rule, _, changes in (line.strip().partition(": ") for line in _TABLE.splitlines())
    if rule
]
