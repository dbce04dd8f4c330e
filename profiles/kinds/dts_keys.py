"""The keys of a DTS profile, and their help."""

from profiles.fields import Field
from profiles.kinds.keys import COMMON, RANKS, RESUME, in_table, launch
from profiles.kinds.kind import Kind

_dts, _quantize = in_table("dts", "Scheduler"), in_table("quantize", "Quantise")
_sweep = in_table("sweep", RESUME.group)

DTS = Kind(
    "dts",
    "work spread over ranks by the task scheduler",
    [
        _dts(
            "policy",
            "text",
            "queue gives a free rank the most urgent task; static deals them out in turn.",
            "queue",
            "queue static",
        ),
        _dts("task", "any", "Timed stand-ins to run instead, as in [{exec_s = 0.5, repeat = 8}]."),
        _quantize("checkpoint", "word", "Safetensors file or folder; if unset, one is generated."),
        _quantize("output", "word", "Folder for the result; if unset, in the job's folder."),
        _quantize("clip_candidates", "integer", "Clipping points tried for each row.", "80"),
        _quantize("device", "text", "Where to compute; cuda syncs over NCCL.", "cpu", "cpu cuda"),
        _quantize("threads", "integer", "CPU threads of each rank.", "1"),
        _quantize("layers", "integer", "Layers of the generated model.", "4"),
        _quantize("experts", "integer", "Experts in each layer of the generated model.", "8"),
        _quantize("hidden", "integer", "Hidden size of the generated model.", "256"),
        _quantize("ffn", "integer", "Inner size of each generated expert.", "1024"),
        _quantize("seed", "integer", "Decides the generated weights.", "1"),
        _sweep("ranks", "counts", "Makes it a scaling run, on these numbers of ranks: 1,2,4."),
        _sweep("policies", "words", "Policies to compare in a scaling run: queue static."),
        _sweep("results", "word", "Folder for the logs of a scaling run's steps.", "dts-scaling"),
        RESUME,
        Field(
            ("script",), "Your script", "word", "A script that uses the scheduler, to run instead."
        ),
        Field(
            ("extra_args",), "Your script", "words", "Words for that script, passed as they are."
        ),
        *(field for field in RANKS if field.name != "python"),
        launch("python", "word", "Interpreter that has torch; if unset, moetui's own."),
        *COMMON,
    ],
    leads_with_its_own=True,
)
