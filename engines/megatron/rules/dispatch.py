"""Token dispatchers and their back ends."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.experts import SHARED
from engines.megatron.rules.rule import (
    EP,
    ETP,
    TP,
    Problem,
    Problems,
    error,
    holding,
    setting,
    valued,
    without,
)

DISPATCHER, BACKEND = "moe-token-dispatcher-type", "moe-flex-dispatcher-backend"


@error
def flex_backend(run: MegatronConfig) -> Problems:
    kind, backend = run.moe_token_dispatcher_type, run.moe_flex_dispatcher_backend
    if run.moe_enable_deepep and kind != "flex":
        message = f"--moe-enable-deepep needs --{DISPATCHER} flex, not {kind}"
        yield Problem(
            ["moe-enable-deepep", DISPATCHER],
            message,
            {DISPATCHER: "flex"},
            without("moe-enable-deepep"),
        )
    if run.moe_enable_deepep and backend != "deepep":
        message = f"--moe-enable-deepep contradicts --{BACKEND} {backend}"
        yield Problem(["moe-enable-deepep", BACKEND], message, without("moe-enable-deepep"))
    if (
        run.version < (0, 16)
        and kind == "flex"
        and run.has_moe_layers
        and not run.moe_enable_deepep
    ):
        message = f"before 0.16, --{DISPATCHER} flex needs --moe-enable-deepep"
        yield Problem([DISPATCHER, "moe-enable-deepep"], message, {"moe-enable-deepep": True})
    if backend == "ncclep" and kind != "flex":
        message = f"--{BACKEND} ncclep needs --{DISPATCHER} flex, not {kind}"
        yield Problem([BACKEND, DISPATCHER], message, {DISPATCHER: "flex"}, without(BACKEND))


@error
def flex_needs_peers(run: MegatronConfig) -> Problems:
    backend = run.moe_flex_dispatcher_backend
    is_built = run.moe_token_dispatcher_type == "flex" and run.has_moe_layers
    if is_built and (backend != "hybridep" or run.version < (0, 17)) and run.etp * run.ep == 1:
        yield Problem(
            [DISPATCHER, ETP, EP],
            f"--{DISPATCHER} flex with {backend} needs ETP x EP above 1",
            {DISPATCHER: "alltoall", "moe-enable-deepep": None, BACKEND: None},
        )


@error
def flex_and_capacity(run: MegatronConfig) -> Problems:
    backend, padding = run.moe_flex_dispatcher_backend, "moe-pad-expert-input-to-capacity"
    if run.moe_token_dispatcher_type != "flex":
        return
    if backend.startswith("deepep") and padding in run.given:
        yield Problem(
            [DISPATCHER, padding],
            f"--{DISPATCHER} flex with {backend} excludes --{padding}",
            without(padding),
        )
    if backend == "ncclep" and run.capacity is not None and run.has_moe_layers:
        flag = "moe-expert-capacity-factor"
        yield Problem(
            [BACKEND, flag], f"--{BACKEND} ncclep excludes --{flag}", without(flag, padding)
        )


@error
def rank_capacity(run: MegatronConfig) -> Problems:
    flag, backend = "moe-expert-rank-capacity-factor", run.moe_flex_dispatcher_backend
    has_tensor = run.use_transformer_engine_op_fuser or run.moe_use_grouped_tensor
    if flag not in run.given:
        if run.moe_paged_stash:
            yield Problem(
                ["moe-paged-stash", flag],
                f"--moe-paged-stash needs --{flag}",
                without("moe-paged-stash"),
            )
    elif backend not in ("hybridep", "ncclep"):
        yield Problem(
            [flag, BACKEND], f"--{flag} needs --{BACKEND} hybridep or ncclep", without(flag)
        )
    elif backend == "hybridep" and not has_tensor:
        yield Problem(
            [flag, "moe-use-grouped-tensor"],
            f"--{flag} needs --moe-use-grouped-tensor",
            {"moe-use-grouped-tensor": True},
        )


@error
def one_multiprocessor_count(run: MegatronConfig) -> Problems:
    counts = {run.moe_deepep_num_sms, run.moe_hybridep_num_sms} - {None}
    if run.version >= (0, 19) and len(counts) > 1 and run.moe_flex_dispatcher_num_sms is None:
        yield Problem(
            ["moe-deepep-num-sms", "moe-hybridep-num-sms"],
            f"--moe-deepep-num-sms {run.moe_deepep_num_sms} and --moe-hybridep-num-sms "
            f"{run.moe_hybridep_num_sms} are one setting from Megatron 0.19, and differ",
        )


@error
def shared_expert_overlap(run: MegatronConfig) -> Problems:
    flag = "moe-shared-expert-overlap"
    if flag not in run.given:
        return
    kind, able = run.moe_token_dispatcher_type, ["alltoall"] + ["flex"] * (run.version >= (0, 18))
    if SHARED in run.given and kind not in able:
        message = f"--{flag} needs --{DISPATCHER} {' or '.join(able)}, not {kind}"
        yield Problem([flag, DISPATCHER], message, {DISPATCHER: "alltoall"})
    if run.moe_latent_size and run.has_moe_layers:
        yield Problem(
            [flag, "moe-latent-size"], f"--{flag} excludes --moe-latent-size", without(flag)
        )


@error
def quantization_padding(run: MegatronConfig) -> Problems:
    for flag in ("moe-router-padding-for-quantization", "moe-router-padding-for-fp8"):
        if flag in run.given and not (run.fp8_format or run.fp4_format):
            yield Problem(
                [flag, "fp8-format", "fp4-format"],
                f"--{flag} needs --fp8-format or --fp4-format",
                without(flag),
            )
        elif flag in run.given and run.moe_token_dispatcher_type == "allgather":
            message = f"--{flag} needs --{DISPATCHER} alltoall or flex, not allgather"
            yield Problem([flag, DISPATCHER], message, {DISPATCHER: "alltoall"})


@error
def sequential_dispatcher(run: MegatronConfig) -> Problems:
    if run.moe_token_dispatcher_type != "alltoall_seq":
        return
    for other in holding(
        setting(run.etp != run.tp, f"ETP {run.etp} with TP {run.tp}", ETP, TP),
        valued(run.moe_permute_fusion and run.version >= (0, 12), "moe-permute-fusion"),
    ):
        message = f"--{DISPATCHER} alltoall_seq excludes {other.text}"
        yield Problem([DISPATCHER, *other.flags], message, {DISPATCHER: "alltoall"})


@error
def capacity_and_dispatcher(run: MegatronConfig) -> Problems:
    flag = "moe-expert-capacity-factor"
    if run.version < (0, 12) and flag in run.given and run.moe_token_dispatcher_type == "allgather":
        message = f"before 0.12, --{flag} needs --{DISPATCHER} alltoall"
        yield Problem([flag, DISPATCHER], message, {DISPATCHER: "alltoall"})
