"""Models by their Hugging Face names. Of a model, only its config is ever downloaded."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from engines.errors import UserError

_NAME = re.compile(r"\w[\w.-]*(?:/\w[\w.-]*)?", re.ASCII)


def is_a_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


def cached(name: str, env: Mapping[str, str]) -> Path | None:
    """The folder of its main branch, in the cache that a job with this environment would use."""
    caches = env.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    hub = env.get("HF_HUB_CACHE") or Path(env.get("HF_HOME") or f"{caches}/huggingface", "hub")
    model = Path(hub, f"models--{name.replace('/', '--')}")
    with suppress(OSError, ValueError):
        if is_a_name(name):
            return model / "snapshots" / (model / "refs/main").read_text("ascii").strip()
    return None


def config_of(name: str) -> Path:
    """From the cache if it is there, as login nodes often cannot reach the hub."""
    if (folder := cached(name, os.environ)) and (folder / "config.json").is_file():
        return folder / "config.json"
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json"))
    except errors.GatedRepoError:
        why = "it is gated: accept its terms there, and set HF_TOKEN"
    except errors.LocalEntryNotFoundError:
        why = "the hub cannot be reached, and it is not in the cache; give a copy of its folder"
    except (errors.RepositoryNotFoundError, errors.EntryNotFoundError):
        why = "the hub has no such model with a config.json, or it is private"
    except (OSError, ValueError) as error:
        why = str(error).strip().partition("\n")[0]
    raise UserError(f"{name} is no file here, nor a model to be had from Hugging Face: {why}")
