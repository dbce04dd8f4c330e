"""Other packages that install under our top-level names, and so overwrite or remove our files.

It imports nothing of moetui's, since it runs when that may be broken.
"""

from importlib import metadata
from pathlib import Path

_NAMES = ("engines", "profiles", "tui_app")
_ISOLATE = "install moetui in an environment of its own, as with pipx or uv tool"


def find() -> str | None:
    """A package of the same name in any folder but ours does no harm."""
    root = Path(__file__).resolve().parents[2]
    for other in metadata.distributions(path=[str(root)]):
        owned = {file.parts[0] for file in other.files or ()}
        if other.name != "moetui" and (names := [name for name in _NAMES if name in owned]):
            folders = " and ".join(f"{name}/" for name in names)
            return f"the package {other.name} also installs {folders} in {root}: {_ISOLATE}"
    for name in _NAMES:
        if not (root / name / "__init__.py").exists():
            return (
                f"{root / name} has lost its __init__.py, as when another package with that"
                f" folder is uninstalled: {_ISOLATE}"
            )
    return None
