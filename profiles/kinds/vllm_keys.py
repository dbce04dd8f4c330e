"""The keys of a vLLM profile, and their help."""

from engines.vllm.models import DTYPES
from profiles.fields import Field
from profiles.kinds.keys import COMMON, RESUME, in_table, launch
from profiles.kinds.kind import Kind

_model, _sweep, _serve = (
    in_table("model", "Model"),
    in_table("sweep", "Sweep"),
    in_table("serve", "Server"),
)

VLLM = Kind(
    "vllm",
    "a throughput sweep or a server, with your own vLLM",
    [
        Field(("mode",), "Profile", "text", "What r starts.", "sweep", ("sweep", "serve")),
        _sweep(
            "results",
            "word",
            "Folder for the results. If it holds others, the sweep goes to run-2 in it, and so on.",
            "results",
        ),
        _sweep(
            "lengths",
            "text",
            "Each prompt length with each completion length, or the first with the first.",
            "crossed",
            "crossed paired",
        ),
        RESUME,
        _sweep("script", "word", "A benchmark_throughput.py to run in place of vllm bench."),
        _sweep(
            "takes_lists", "switch", "The script takes all of a model's points at once.", "false"
        ),
        _serve("model", "text", "Name or number of the model to serve; if unset, the first."),
        _serve("host", "word", "Address to listen on. 0.0.0.0 lets in other hosts.", "127.0.0.1"),
        _serve("port", "integer", "Port to listen on.", "8000"),
        Field(("extra_args",), "vLLM flags", "words", "More words for vLLM, passed as they are."),
        launch("procs_per_node", "integer", "GPUs to ask for; if unset, what the models need."),
        launch("python", "word", "Interpreter that has vLLM; if unset, vllm is found on PATH."),
        Field(("gpu_gib",), "Launch", "real", "Memory of one GPU, to check that the weights fit."),
        *COMMON,
    ],
    repeated=[
        _model("name", "text", "Names its result folder; if unset, the end of its path does."),
        _model("path", "word", "Folder of the model, or its name on Hugging Face."),
        _model("tp", "integer", "Tensor-parallel size: GPUs that share the model.", "1"),
        _model("batches", "counts", "Numbers of requests sent at once, as in 1,8,32."),
        _model("prompts", "counts", "Prompt lengths in tokens, as in 128,1024."),
        _model("completions", "counts", "Completion lengths in tokens, as in 128,1024."),
        _model("dtype", "text", "Type of the weights and activations.", "", " ".join(DTYPES)),
        _model("max_model_len", "any", "Longest prompt plus completion; if unset, the model's."),
        _model("gpu_memory_utilization", "real", "Share of each GPU's memory that vLLM takes."),
        _model("flags", "words", "More words for vLLM, for this model alone."),
    ],
    leads_with_its_own=True,
)
