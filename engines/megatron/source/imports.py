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
_LETS_UNKNOWN_THROUGH = re.compile(r"ignore_unknown_args *= *True|parse_known_args\(|sys\.argv *=")
# Libraries that add no flags. Any other that cannot be found may patch Megatron, as MindSpeed does.
_LIBRARIES = frozenset(
    """
    PIL apex datasets einops flash_attn mamba_ssm megatron modelopt numpy nvidia_resiliency_ext
    omegaconf packaging pandas psutil regex safetensors sentencepiece tiktoken tokenizers torch
    torchvision tqdm transformer_engine transformers triton typing_extensions wandb yaml
    """.split()
)
_MOST_FILES = 60  # each is several trips to the file server


class Reached(NamedTuple):
    sources: dict[Path, str]
    is_whole: bool


def of_script(script: Path, roots: Sequence[Path]) -> Reached:
    """The script and what it imports. Inside Megatron only modules of arguments are followed."""
    sources = {script: files.text(script)}
    is_whole = bool(sources[script]) and not _LETS_UNKNOWN_THROUGH.search(sources[script])
    waiting = [script]
    for path in waiting:
        for module, names in _imports(sources[path]):
            top, dots = module.partition(".")[0], len(module) - len(module.lstrip("."))
            if top in sys.stdlib_module_names or top in _LIBRARIES - {"megatron"}:
                continue
            places = path.parents[dots - 1 : dots] if dots else roots
            modules = [module, *(f"{module}.{name}" for name in names if name.islower())]
            if top == "megatron":
                modules = [name for name in modules if "arg" in name.rpartition(".")[2]]
            found = [file for name in modules if (file := _file(name, places))]
            is_whole &= bool(found or dots or top == "megatron")
            for file in found:
                if len(sources) >= _MOST_FILES:
                    return Reached(sources, False)
                if file not in sources:
                    sources[file] = files.text(file)
                    waiting += [file] * (top != "megatron")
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
