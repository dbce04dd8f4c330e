"""Where a user's profiles and jobs live."""

import os
from pathlib import Path

import platformdirs

from engines.errors import explained


def profiles_folder() -> Path:
    return _root(platformdirs.user_config_path("moetui")) / "profiles"


def shared_profile_folders() -> list[Path]:
    """A team's, in the order in which they are searched."""
    listed = os.environ.get("MOETUI_SHARED_PROFILES", "").split(os.pathsep)
    return [typed_path(folder) for folder in listed if folder]


def jobs_folder() -> Path:
    return _root(platformdirs.user_state_path("moetui")) / "jobs"


def scratch_folder() -> Path:
    return _root(platformdirs.user_cache_path("moetui"))


def _root(platform_default: Path) -> Path:
    chosen = os.environ.get("MOETUI_HOME")
    return typed_path(chosen) if chosen else platform_default


def typed_path(text: str, base: Path | None = None) -> Path:
    """A path as people type it: `~` is the home, and a relative one starts at `base`."""
    # Path.expanduser raises for an unknown user; this leaves the text for "no such file".
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    with explained("find the current folder"):  # it may have been deleted
        return path if path.is_absolute() else (base or Path.cwd()) / path
