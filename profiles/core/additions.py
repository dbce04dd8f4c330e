"""Reads flags and variables as people type them, or paste them from a script."""

from engines.errors import UserError
from engines.jobs.words import is_variable_name
from engines.megatron.args import FLAGS
from profiles.core.kind import Kind
from profiles.document.fields import shell_words, toml_value
from profiles.document.values import Key, Value, dotted, parse_key


def parse(typed: str, kind: Kind) -> dict[Key, Value | None]:
    """None stands for a value that is needed and was not given."""
    name, _, text = typed.strip().partition("=")
    if text.lstrip().startswith(("{", "[")) and " " not in name.strip() and toml_value(text):
        key = _key(name.strip(), kind)
        return {key: kind.field(key).read(text)}

    entries: dict[Key, list[str]] = {}
    for line in typed.replace("\\\n", " ").splitlines():
        flag: Key | None = None  # takes the words that follow it on the line
        for word in [] if line.lstrip().startswith("#") else shell_words(line):
            if flag and not word.startswith("--"):
                entries[flag].append(word)
            elif word != "export":
                name, equals, value = word.partition("=")
                key = _key(name, kind)
                entries[key] = [value] if equals else []
                flag = None if equals else key
    if not entries:
        raise UserError("expected a flag, or a name and a value")
    return {key: _value(key, words, kind) for key, words in entries.items()}


def _key(name: str, kind: Kind) -> Key:
    if "-" in name.split(".")[0] or name in FLAGS:
        is_vllms = kind.name == "vllm"
        if not (is_vllms or ("megatron", "lr") in kind.declared):
            place = "extra_args" if ("extra_args",) in kind.declared else "its fields"
            raise UserError(f"a {kind.name} profile has no flags of its own: put {name} in {place}")
        key = parse_key(f"vllm.{name.lstrip('-')}" if is_vllms else f"megatron.{name}")
    else:
        key = parse_key(name if "." in name or (name,) in kind.declared else f"env.{name}")
    if not all(key) or (key[0] == "env" and not is_variable_name(dotted(key[1:]))):
        raise UserError(f"{name!r} is not the name of a flag or variable")
    if not kind.knows(key):
        raise UserError(f"{dotted(key)} is not a key of a {kind.name} profile")
    return key


def _value(key: Key, words: list[str], kind: Kind) -> Value | None:
    field = kind.field(key)
    if not words:
        return True if field.entry in ("switch", "any") else None
    try:
        return field.read_words(words)
    except UserError as error:
        raise UserError(f"{field.name} {error}") from None
