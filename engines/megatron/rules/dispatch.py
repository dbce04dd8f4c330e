"""Token dispatchers and their back ends."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.experts import SHARED
from engines.megatron.rules.rule import Problem, Problems, error, without

DISPATCHER, _BACKEND = "moe-token-dispatcher-type", "moe-flex-dispatcher-backend"


@error
def flex_backend(run: MegatronConfig) -> Problems:
    kind, backend = run.moe_token_dispatcher_type, run.moe_flex_dispatcher_backend
    if run.moe_enable_deepep and kind != "flex":
        message = f"--moe-enable-deepep needs --{DISPATCHER} flex, not {kind}"
        yield Problem(message, {DISPATCHER: "flex"}, without("moe-enable-deepep"))
    if run.moe_enable_deepep and backend != "deepep":
        message = f"--moe-enable-deepep contradicts --{_BACKEND} {backend}"
        yield Problem(message, without("moe-enable-deepep"))
    if backend == "ncclep" and kind != "flex":
        message = f"--{_BACKEND} ncclep needs --{DISPATCHER} flex, not {kind}"
        yield Problem(message, {DISPATCHER: "flex"}, without(_BACKEND))


@error
def flex_needs_peers(run: MegatronConfig) -> Problems:
    backend = run.moe_flex_dispatcher_backend
    is_built = run.moe_token_dispatcher_type == "flex" and run.has_moe_layers
    if is_built and backend != "hybridep" and run.etp * run.ep == 1:
        yield Problem(
            f"--{DISPATCHER} flex with {backend} needs ETP x EP above 1",
            {DISPATCHER: "alltoall", "moe-enable-deepep": None, _BACKEND: None},
        )


@error
def flex_and_capacity(run: MegatronConfig) -> Problems:
    backend, padding = run.moe_flex_dispatcher_backend, "moe-pad-expert-input-to-capacity"
    if run.moe_token_dispatcher_type != "flex":
        return
    if backend.startswith("deepep") and padding in run.given:
        yield Problem(f"--{DISPATCHER} flex with {backend} excludes --{padding}", without(padding))
    if backend == "ncclep" and run.capacity is not None and run.has_moe_layers:
        flag = "moe-expert-capacity-factor"
        yield Problem(f"--{_BACKEND} ncclep excludes --{flag}", without(flag, padding))


@error
def rank_capacity(run: MegatronConfig) -> Problems:
    flag, backend = "moe-expert-rank-capacity-factor", run.moe_flex_dispatcher_backend
    has_tensor = run.use_transformer_engine_op_fuser or run.moe_use_grouped_tensor
    if flag not in run.given:
        if run.moe_paged_stash:
            yield Problem(f"--moe-paged-stash needs --{flag}", without("moe-paged-stash"))
    elif backend not in ("hybridep", "ncclep"):
        yield Problem(f"--{flag} needs --{_BACKEND} hybridep or ncclep", without(flag))
    elif backend == "hybridep" and not has_tensor:
        yield Problem(f"--{flag} needs --moe-use-grouped-tensor", {"moe-use-grouped-tensor": True})


@error
def one_multiprocessor_count(run: MegatronConfig) -> Problems:
    counts = {run.moe_deepep_num_sms, run.moe_hybridep_num_sms} - {None}
    if len(counts) > 1 and run.moe_flex_dispatcher_num_sms is None:
        yield Problem(
            f"--moe-deepep-num-sms {run.moe_deepep_num_sms} and --moe-hybridep-num-sms "
            f"{run.moe_hybridep_num_sms} are one setting in Megatron 0.21, and differ"
        )


@error
def shared_expert_overlap(run: MegatronConfig) -> Problems:
    flag = "moe-shared-expert-overlap"
    if flag not in run.given:
        return
    if SHARED in run.given and run.moe_token_dispatcher_type == "allgather":
        message = f"--{flag} needs --{DISPATCHER} alltoall or flex, not allgather"
        yield Problem(message, {DISPATCHER: "alltoall"})
    if run.moe_latent_size and run.has_moe_layers:
        yield Problem(f"--{flag} excludes --moe-latent-size", without(flag))


@error
def quantization_padding(run: MegatronConfig) -> Problems:
    for flag in ("moe-router-padding-for-quantization", "moe-router-padding-for-fp8"):
        if flag in run.given and not (run.fp8_format or run.fp4_format):
            yield Problem(f"--{flag} needs --fp8-format or --fp4-format", without(flag))
        elif flag in run.given and run.moe_token_dispatcher_type == "allgather":
            message = f"--{flag} needs --{DISPATCHER} alltoall or flex, not allgather"
            yield Problem(message, {DISPATCHER: "alltoall"})
