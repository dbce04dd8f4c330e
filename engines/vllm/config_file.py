"""The flags in the YAML file of `vllm serve --config`."""

import json
from pathlib import Path

from engines.errors import UserError, explained

_LARGEST = 1 << 16


def words_in(path: Path) -> list[str]:
    """Raises UserError."""
    import yaml

    with explained(f"read {path}"):
        if not path.is_file() or path.stat().st_size > _LARGEST:
            raise UserError(f"{path} is no file of up to {_LARGEST >> 10} KiB here")
        content = path.read_bytes()
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(content)):
            raise UserError(f"{path} has aliases, which moetui does not follow")
        settings = yaml.safe_load(content)
    except (yaml.YAMLError, RecursionError, ValueError):
        raise UserError(f"{path} is not valid YAML") from None
    if not isinstance(settings, dict):
        raise UserError(f"{path} does not map flags to values")
    words = []
    for name, value in settings.items():
        values = value if isinstance(value, list) else [] if value is True else [value]
        if value is not False and value is not None and value != []:
            words += [f"--{name}", *map(_text, values)]
    return words


def _text(value: object) -> str:
    return json.dumps(value, default=str, skipkeys=True) if isinstance(value, dict) else str(value)
