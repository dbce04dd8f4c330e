"""The kinds of job. Another is a folder in `profiles/kinds`, and a line here."""

from profiles.core.kind import Kind

_LISTED = (
    Kind("train", "a training script under torchrun", keys="keys"),
    Kind("script", "a bash or sbatch script of yours, with edits", keys="keys"),
    Kind("vllm", "a throughput sweep or a server, with your own vLLM"),
    Kind("dts", "work spread over ranks by the task scheduler"),
    Kind("prefetch", "an MLX model that streams its experts from disk"),
    Kind("simulation", "a model and layout to estimate in the Simulator, with no Megatron flags"),
    Kind("command", "any command", keys="keys"),
)
KINDS = {kind.name: kind for kind in _LISTED}
TRAIN, SCRIPT, COMMAND = KINDS["train"], KINDS["script"], KINDS["command"]
VLLM, DTS, PREFETCH = KINDS["vllm"], KINDS["dts"], KINDS["prefetch"]
SIMULATION = KINDS["simulation"]
