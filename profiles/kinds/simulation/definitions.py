"""GPUs and precision policies by name: the built-in ones, and those of `simulator.toml`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import ValidationError

from engines import home
from engines.errors import UserError
from engines.simulator.hardware import GPUS, Gpu
from engines.validation import cause_of, key_of
from profiles.core.schema import AnyCase, Table, Text
from profiles.core.simulator_settings import Figures
from profiles.document import document, store
from profiles.document.values import dotted, nested

T = TypeVar("T")
_NEEDED = ("bf16_tflops", "memory_gib", "memory_gb_s", "scale_up_gb_s", "nic_gb_s")
_UNKNOWN = Gpu("", "hopper", 0, None, 0, 0, 0, 8, 0)


class Policy(Table):
    weights: Annotated[Literal["fp8", "bf16", "fp16", "fp32"], AnyCase] = "bf16"
    activations: Annotated[Literal["bf16", "fp16", "fp32"], AnyCase] = "bf16"
    gradients: Annotated[Literal["fp32", "bf16", "fp16"], AnyCase] = "fp32"
    master_weights: Annotated[Literal["fp32", "fp16"], AnyCase] = "fp32"
    optimizer_states: Annotated[Literal["fp32", "bf16", "fp16", "fp8"], AnyCase] = "fp32"

    @property
    def conflict(self) -> str | None:
        if self.weights != self.activations and (
            self.weights != "fp8" or self.activations == "fp32"
        ):
            return f"Megatron has no {self.weights} weights with {self.activations} activations"
        if self.gradients not in ("fp32", self.activations):
            return f"Megatron has no {self.gradients} gradients with {self.activations} activations"
        return None

    @property
    def flags(self) -> dict[str, str | float | bool]:
        flags: dict[str, str | float | bool] = {}
        if self.activations != "fp32":
            flags[self.activations] = True
        if self.weights == "fp8":
            flags |= {"fp8-format": "e4m3", "fp8-recipe": "tensorwise", "fp8-param-gather": True}
        if self.gradients == "bf16":
            flags["grad-reduce-in-bf16"] = True
        elif (self.gradients, self.activations) == ("fp32", "fp16"):
            flags["accumulate-allreduce-grads-in-fp32"] = True
        if (self.master_weights, self.optimizer_states) != ("fp32", "fp32"):
            flags["use-precision-aware-optimizer"] = True
            flags["main-params-dtype"] = self.master_weights
            flags |= dict.fromkeys(["exp-avg-dtype", "exp-avg-sq-dtype"], self.optimizer_states)
        return flags


class _OwnGpu(Figures):
    like: Text | None = None


class _Definitions(Table):
    format: int = 1
    gpu: dict[str, _OwnGpu] = {}
    precision: dict[str, Policy] = {}


def path() -> Path:
    return home.profiles_folder().with_name("simulator.toml")


def gpus() -> dict[str, Gpu]:
    """A user's GPU takes the place of a built-in one of its name."""
    found = dict(GPUS)
    for name, own in _read().gpu.items():
        replaced = next((known for known in GPUS if _plain(known) == _plain(name)), None)
        like = own.like or replaced
        lacking = [figure for figure in _NEEDED if getattr(own, figure) is None]
        if lacking and not like:
            raise UserError(f"{path()}: gpu.{name} needs like, or else {', '.join(lacking)}")
        base = _named(like, GPUS, f"{path()}: gpu.{name}.like: GPU") if like else _UNKNOWN
        shown = replaced or name.replace("_", "-")
        found[shown] = replace(with_figures(base, own), name=shown, verified=False)
    return found


def gpu(name: str) -> Gpu:
    return _named(name, gpus(), "GPU")


def with_figures(base: Gpu, figures: Figures) -> Gpu:
    return replace(base, **figures.model_dump(include={*Figures.model_fields}, exclude_none=True))


def policies() -> dict[str, Policy]:
    built_in = {
        "BF16_F8_E4M3_F32": Policy(weights="fp8", optimizer_states="bf16"),
        "BF16": Policy(),
        "FP16": Policy(weights="fp16", activations="fp16"),
        "FP32": Policy(weights="fp32", activations="fp32"),
    }
    return built_in | {name.upper(): own for name, own in _read().precision.items()}


def policy(name: str) -> Policy:
    found = _named(name, policies(), "precision policy")
    if found.conflict:
        raise UserError(f"{path()}: precision.{name}: {found.conflict}")
    return found


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _named(name: str, known: Mapping[str, T], what: str) -> T:
    """In any letter case and spelling, or by its first word, as H100 is for H100-SXM."""
    wanted = _plain(name)
    matches = [each for each in known if _plain(each) == wanted] or [
        each
        for each in known
        if wanted in (_plain(each.split("-")[0]), _plain(each.rsplit("-", 1)[0]))
    ]
    if len(matches) == 1:
        return known[matches[0]]
    if matches:
        raise UserError(f"{what} {name!r} may be {' or '.join(matches)}: say which")
    raise UserError(f"{what} {name!r} is not one of {', '.join(known)}; define it in {path()}")


def _read() -> _Definitions:
    if not store.exists(path()):
        return _Definitions()
    file = document.read(path())
    try:
        return _Definitions.model_validate(nested(file.values))
    except ValidationError as error:
        first = error.errors()[0]
        key = key_of(first)
        inside = next((full for full in file.values if full[: len(key)] == key), key)
        raise UserError(f"{file.where(inside)}: {dotted(key)} {cause_of(first)}") from None
