"""The `[simulator]` table, which changes estimates and never a launch."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from engines.errors import UserError
from engines.planning import tokens
from profiles.core.schema import Count, Table, Text

Real = Annotated[float, BeforeValidator(str)]  # as text, or `true` would count as 1
Rate = Annotated[Real, Field(ge=0.001, le=1e9)]


def _tokens(given: object) -> float:
    try:
        return tokens.parse(str(given))
    except UserError:
        raise ValueError("must be a count such as 2T, 300B or 1.5e12") from None


class Figures(Table):
    """Of a GPU and its network. Those that are set replace those of another."""

    memory_gib: Rate | None = None
    bf16_tflops: Rate | None = None
    fp8_tflops: Rate | None = None
    memory_gb_s: Rate | None = None
    scale_up_gb_s: Rate | None = None
    scale_up_domain: Annotated[Count, Field(ge=1, le=1_000_000)] | None = None
    nic_gb_s: Rate | None = None


class CommonSettings(Figures):
    calibration: Text | None = None
    imbalance: Annotated[Real, Field(ge=1, le=1e6)] | None = None
    reserve: Real = Field(default=0.08, ge=0, le=0.9)
    storage_gb_s: Rate | None = None
    startup_s: Real = Field(default=300, ge=0, le=1e6)


class Settings(CommonSettings):
    gpu: Text | None = None
    tokens: Annotated[float, BeforeValidator(_tokens)] | None = None
    margin: Real = Field(default=0, ge=0, le=10)
