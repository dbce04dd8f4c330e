"""The keys of a prefetch profile, and their help."""

from engines.prefetch.settings import PAGE_CACHE, PREDICTORS, Settings, Shape
from profiles.fields import Entry, Field
from profiles.kinds.keys import COMMON, RESUME, launch
from profiles.kinds.kind import Kind

_OWN = "Your own script"


def _key(name: str, group: str, entry: Entry, help: str, choices: tuple[str, ...] = ()) -> Field:
    return Field(("prefetch", name), group, entry, help, str(getattr(Settings, name, "")), choices)


def _swept(name: str, help: str) -> Field:
    return _key(name, "Prefetch", "counts", f"{help} A list, as in 2,4,8, is swept.")


def _shape(name: str, help: str) -> Field:
    return Field(("generate", name), "Generated model", "integer", help, str(getattr(Shape, name)))


PREFETCH = Kind(
    "prefetch",
    "an MLX model that streams its experts from disk",
    [
        _swept("width", "Experts predicted for each token and layer."),
        _swept("cap", "Most experts read ahead for a layer."),
        _swept("cache", "Experts kept in memory, of all layers together."),
        _swept("readers", "Threads that read."),
        _key("ahead", "Prefetch", "integer", "Layers from a prediction to its use."),
        _key(
            "predictor",
            "Prefetch",
            "text",
            "The later layer's gate, or the true routes from a rehearsal, to see the limit.",
            PREDICTORS,
        ),
        _key(
            "page_cache",
            "Prefetch",
            "text",
            "Read past the page cache, drop it after each read, or let it hide the disk.",
            PAGE_CACHE,
        ),
        _key("model", "Workload", "word", "Folder of a checkpoint or blobs; if unset, generated."),
        _key(
            "blobs",
            "Workload",
            "word",
            "Folder for blobs, on the disk to test; if unset, ~/.cache.",
        ),
        _key("steps", "Workload", "integer", "Timed steps of each mode; 0 only writes the blobs."),
        _key("batch", "Workload", "integer", "Sequences decoded together."),
        _key("seed", "Workload", "integer", "Of the sampled tokens, and of generated weights."),
        _shape("layers", "Layers, each with attention and experts."),
        _shape("experts", "Experts in each layer."),
        _shape("top_k", "Experts that each token uses in a layer."),
        _shape("hidden", "Width of the hidden state, a multiple of 64."),
        _shape("ffn", "Inner width of an expert."),
        Field(
            ("sweep", "results"),
            "Sweep",
            "word",
            "Folder for a sweep's logs and traces. If it holds others, run-2 in it, and so on.",
            "results",
        ),
        RESUME,
        Field(("script",), _OWN, "word", "An MLX script that opens a Trace, to run instead."),
        Field(("extra_args",), _OWN, "words", "Words for that script."),
        launch("python", "word", "Interpreter that has moetui_prefetch; if unset, moetui's own."),
        *COMMON,
    ],
    leads_with_its_own=True,
)
