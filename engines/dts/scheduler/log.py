"""Logs to `engines.dts`, or to standard output if the program has not set logging up."""

import logging
import sys

from engines.dts.summary import PREFIX

_logger = logging.getLogger("engines.dts")
if _logger.level == logging.NOTSET:
    _logger.setLevel(logging.INFO)


def debug(message: str) -> None:
    _logger.debug("%s", PREFIX + message)


def info(message: str) -> None:
    _say(logging.INFO, message)


def warning(message: str) -> None:
    _say(logging.WARNING, message)


def _say(level: int, message: str) -> None:
    if _logger.hasHandlers():
        _logger.log(level, "%s", PREFIX + message)
    elif _logger.isEnabledFor(level):
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        # One write, so that the lines of different ranks do not mix.
        line = f"{PREFIX}{message}\n".encode(encoding, "replace").decode(encoding)
        print(line, end="", flush=True)
