"""Runs a training script as far as Megatron's verdict on its flags, with no GPU.

It runs in the user's interpreter, which may be Python 3.8, and imports nothing of moetui's.
Usage: ANSWER_FILE SCRIPT ARGS...
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import json
import os
import re
import runpy
import sys
import traceback
from pathlib import Path
from types import FrameType, SimpleNamespace
from typing import Any, NoReturn

_CONFIG = "core_transformer_config_from_args"
_REFUSING = (AssertionError, ValueError, RuntimeError, ZeroDivisionError, SystemExit)
# What the login node lacks, the job's nodes may have.
_OF_THIS_MACHINE = re.compile(
    r"not (?:installed|available|found)|(?:please|pip) install"
    r"|no cuda|nvidia driver|with cuda enabled",
    re.IGNORECASE,
)


class Asker:
    def __init__(self, answer_file: str) -> None:
        self.answer_file = answer_file
        self.has_script = True
        self.parser: argparse.ArgumentParser | None = None

    def answer(self, ok: bool | None, message: str = "", where: str = "") -> NoReturn:
        """Leaves at once: the script must not go on, whatever it catches."""
        core = getattr(sys.modules.get("megatron.core"), "__file__", None)
        root = str(Path(core).parents[2]) if core else None
        reply = {"ok": ok, "message": " ".join(message.split()), "where": where, "root": root}
        Path(self.answer_file).write_text(json.dumps({**reply, "python": sys.executable}), "utf-8")
        os._exit(0)

    def failed(self, error: BaseException, *, is_a_verdict: bool) -> NoReturn:
        frames = traceback.extract_tb(error.__traceback__)
        last, text = frames[-1], str(error)
        is_a_verdict = (
            is_a_verdict
            and isinstance(error, _REFUSING)
            and not isinstance(error.__cause__ or error.__context__, ImportError)
            and not (_OF_THIS_MACHINE.search(text) or "/torch/" in last.filename)
        )
        message = text if text and is_a_verdict else f"{type(error).__name__}: {text or last.line}"
        where = f"{Path(last.filename).name}:{last.lineno}"
        self.answer(False if is_a_verdict else None, message, where)

    def watch_the_parser(self) -> None:
        """By the time that flags are parsed, all is imported and a fork's patches are in place."""
        parse, error = argparse.ArgumentParser.parse_known_args, argparse.ArgumentParser.error

        def parsing(parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> Any:
            if "--num-layers" in parser._option_string_actions:
                self.parser = parser
                self._watch_the_validator()
            return parse(parser, *args, **kwargs)

        def refusing(parser: argparse.ArgumentParser, message: str) -> NoReturn:
            if parser is self.parser:
                may_be_the_scripts = not self.has_script and message.startswith("unrecognized")
                self.answer(None if may_be_the_scripts else False, message, "its parser")
            error(parser, message)

        argparse.ArgumentParser.parse_known_args = parsing  # type: ignore[assignment]
        argparse.ArgumentParser.error = refusing  # type: ignore[assignment]

    def _watch_the_validator(self) -> None:
        for module in [*sys.modules.values()]:
            names = getattr(module, "__dict__", {})
            if callable(names.get("validate_args")) and not hasattr(names["validate_args"], "asks"):
                names["validate_args"] = self._asking(names["validate_args"])
        if utils := sys.modules.get("megatron.core.utils"):
            _pretend_transformer_engine(utils)
        sys.setprofile(_divert)

    def _asking(self, validate: Any) -> Any:
        def asking(args: Any, *more: Any, **kwargs: Any) -> Any:
            if getattr(args, "_is_asked", False):  # a fork's validator calls Megatron's
                return validate(args, *more, **kwargs)
            args._is_asked = True
            sys.setprofile(None)
            try:
                _build_config(validate(args, *more, **kwargs) or args)
            except BaseException as error:
                self.failed(error, is_a_verdict=True)
            return self.answer(True)

        asking.asks = True  # type: ignore[attr-defined]
        return asking

    def pretend_a_gpu(self) -> None:
        with contextlib.suppress(ImportError):
            import torch

            torch.cuda.get_device_capability = lambda *_, **__: (9, 0)
            torch.cuda.get_device_properties = lambda *_, **__: SimpleNamespace(major=9, minor=0)
            # Up to 0.17 this one function insists on a GPU before it parses. Others would use it.
            torch.cuda.is_available = lambda: _caller() == "initialize_megatron"
            cause = "the script starts its ranks before Megatron has checked its flags"
            torch.distributed.init_process_group = lambda *_, **__: self.answer(None, cause)


def _caller() -> str:
    """Of the function that calls this."""
    return sys._getframe(2).f_code.co_name


def _divert(frame: FrameType, event: str, _: object) -> None:
    """In `validate_args(parse_args())` the validator was looked up before it was replaced."""
    code = frame.f_code
    if event == "call" and code.co_name == "validate_args":
        args = [frame.f_locals[name] for name in code.co_varnames[: code.co_argcount]]
        asking: Any = frame.f_globals.get("validate_args")
        if args and hasattr(asking, "asks") and not hasattr(args[0], "_is_asked"):
            asking(*args)


def _pretend_transformer_engine(utils: Any) -> None:
    if "transformer_engine" not in sys.modules and hasattr(utils, "PkgVersion"):
        utils._te_version = utils.PkgVersion("2.19.0")


def _build_config(args: Any) -> None:
    names = (
        "megatron.training.arguments",
        "megatron.training.argument_utils",
        "megatron.arguments",
    )
    builders = (getattr(sys.modules.get(name), _CONFIG, None) for name in names)
    args = copy.copy(args)
    if "transformer_engine" not in sys.modules:  # whose kernels these look for
        args.apply_rope_fusion = args.moe_permute_fusion = False
    if build := next(filter(None, builders), None):
        build(args)


def main(argv: list[str]) -> None:
    answer_file, script, *words = argv
    asker = Asker(answer_file)
    sys.argv = [script, *words]
    sys.path.insert(0, str(Path(script).resolve().parent))
    try:
        asker.pretend_a_gpu()
        asker.watch_the_parser()
        if Path(script).is_file():
            runpy.run_path(script, run_name="__main__")
        asker.has_script = False
        from megatron.training import arguments

        parsed = arguments.parse_args()
        arguments.validate_args(parsed)
        asker.answer(None, "Megatron's validator was never reached")
    except BaseException as error:
        asker.failed(error, is_a_verdict=False)
