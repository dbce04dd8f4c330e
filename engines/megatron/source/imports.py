"""The files, beside Megatron's own, in which a training script may declare flags."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from engines.megatron.source import files

_IMPORT = re.compile(
    r"^[ \t]*(?:from +([\w.]+) +import +(\([^)]*\)|.*)|import +(\w[\w., ]*))", re.MULTILINE
)
_ARGUMENTS = re.compile(r"(?<!get_)arg(?:s|ument)|parser")
_TAKES_THE_PARSER = re.compile(r"= *(\w+)[\w.]*\(parser\b")
_LETS_UNKNOWN_THROUGH = re.compile(r"ignore_unknown_args *= *True|parse_known_args\(|sys\.argv *=")
# Libraries that add no flags. Any other that cannot be found may patch Megatron, as MindSpeed does.
_LIBRARIES = frozenset(
    """
    PIL apex datasets einops flash_attn mamba_ssm modelopt numpy nvidia_resiliency_ext
    omegaconf packaging pandas psutil regex safetensors sentencepiece tiktoken tokenizers torch
    torchvision tqdm transformer_engine transformers triton typing_extensions wandb yaml
    """.split()
)
_MOST_FILES = 100  # each is several trips to the file server


class Reached(NamedTuple):
    sources: dict[Path, str]
    is_whole: bool


def of_launch(script: Path | None, parsers: Sequence[Path], roots: Sequence[Path]) -> Reached:
    """The script, Megatron's parser and what they import.

    Inside Megatron only what takes the parser or is named for arguments is followed.
    """
    sources = {path: files.text(path) for path in [*filter(None, [script]), *parsers]}
    own = sources[script] if script else ""
    is_whole = bool(own) and not _LETS_UNKNOWN_THROUGH.search(own)
    waiting = [*sources]
    for path in waiting:
        takers = {*_TAKES_THE_PARSER.findall(sources[path])}
        for module, names in _imports(sources[path]):
            top, dots = module.partition(".")[0], len(module) - len(module.lstrip("."))
            is_inside = top == "megatron" or (dots and "megatron" in path.parts[-4:-1])
            named = [name for name in names if _ARGUMENTS.search(name) or name in takers]
            is_named = named or top in takers or _ARGUMENTS.search(module.rpartition(".")[2])
            if top in sys.stdlib_module_names or top in _LIBRARIES or (is_inside and not is_named):
                continue
            places = path.parents[dots - 1 : dots] if dots else roots
            inner = named if is_inside else names
            modules = [module, *(f"{module}.{name}" for name in inner if name.islower())]
            found = [file for name in modules if (file := _file(name, places))]
            is_whole &= bool(
                found or dots or is_inside or ("megatron" in path.parts[-4:-1] and not is_named)
            )
            for file in found:
                if len(sources) >= _MOST_FILES:
                    return Reached(sources, False)
                if file not in sources:
                    sources[file] = files.text(file)
                    is_whole &= bool(is_inside) or not _LETS_UNKNOWN_THROUGH.search(sources[file])
                    waiting += [file] * (not is_inside or "add_argument(" in sources[file])
    return Reached(sources, is_whole)


def _imports(source: str) -> Iterator[tuple[str, list[str]]]:
    for module, names, plain in _IMPORT.findall(source):
        if module:
            yield module, re.findall(r"\w+", names)
        else:
            yield from ((part.split()[0], []) for part in plain.split(",") if part.strip())


def _file(module: str, roots: Sequence[Path]) -> Path | None:
    stem = module.lstrip(".").replace("..", ".").replace(".", "/")
    paths = (root / name for root in roots for name in (f"{stem}.py", f"./{stem}/__init__.py"))
    return next(filter(files.exists, paths), None)
