"""What one line says about a failure."""

import re
from dataclasses import dataclass, field, replace

from engines.logs.diagnosis import raised, signatures
from engines.logs.diagnosis.signatures import Priority, Signature
from engines.logs.diagnosis.tracebacks import Traceback
from engines.logs.io import text
from engines.logs.io.cache import NOT_SAVED

MAX_TEXT = 16 << 10
UNMISTAKABLE = ("gpu_oom", "host_oom", "gpu_fault", "disk", "nan")  # no peer's death causes these
# Where one rank's line begins before another's has ended. A launcher's own prefix ends otherwise.
_GLUE = re.compile(r"(?<=[^\s:])(?=\[rank\d{1,9}\]:)")
_OF_A_SHELL = ("missing_file", "config")  # the kinds of its complaints
_CHECK = re.compile(r"(?:Assertion|Value|Runtime|NotImplemented)Error")
_LOGGED = re.compile(r"\b(?:ERROR|CRITICAL|FATAL)\b|[Ee]rror:")
_NOT_PYTHONS = re.compile(r"(?<![\w.])(?:Conda\w*|CommandNotFound)?Error:")
_PASSING = re.compile(r"[,.;] (?i:retrying|will retry|falling back|skipping)\b")
# Megatron appends "when instantiating ..." to whatever a layer raises.
_BARE_ASSERTION = re.compile(r"AssertionError(?:\s*$|: +when instantiating)")
_SHELL = re.compile(r"(?:sh|slurm_script): (?:line )?\d+: (?!.*(?:syntax error|unexpected EOF))")
_OF_AN_ACTOR = re.compile(
    r"\((?!APIServer|ApiServer|EngineCore|Worker[_ ]|VllmWorker)\S{1,80} pid=\d"
)
_LAUNCHERS = re.compile(r"/(?:torchrun|accelerate|deepspeed|ray)$|/distributed/(?:run|launch)\.py$")
# Megatron logs what a step raised as a warning, and then its traceback as a list.
_AS_A_LIST = re.compile(
    r"""(.{0,200}?)\['Traceback \(most recent .*\\n['"], ['"](\w.*?)\\n['"]\]"""
)


@dataclass
class ErrorEvent:
    kind: str
    priority: Priority
    is_vague: bool = False  # the next lines may say what really happened
    is_fatal: bool = True  # a thread can die and its process go on
    assertion: str = ""  # the code of an assertion that has no message
    frames: str = ""  # the last files and functions of its traceback
    script: str = ""  # the file that Python was started on, if the error ended it
    may_be_caught: bool = False
    is_the_scripts: bool = False  # of a command that the batch script ran, and not of a rank
    line: int = 0
    offset: int = 0  # of the line, in bytes
    drawing: int = 0  # which part of a line that carriage returns divide
    steps: int = 0  # good ones before it
    rank: int | None = None
    host: str | None = None
    task: int | None = None  # srun's
    pid: int | None = None
    text: str = field(default="", metadata=NOT_SAVED)  # it may hold a secret

    @property
    def is_complaint(self) -> bool:
        """A shell's, which goes on with its script unless told not to."""
        return self.priority == Priority.HINT and self.is_fatal

    @property
    def is_plain_exception(self) -> bool:
        return self.kind == "exception" and self.priority == Priority.CAUSE

    def once_training(self) -> "ErrorEvent":
        """The settings have been accepted by then, so no exception is their refusal."""
        is_raised = self.kind == "config" and raised.EXCEPTION.search(self.text)
        return replace(self, kind="exception") if is_raised else self


def drawings(raw: bytes) -> list[str]:
    """An error can be glued to the end of a progress bar."""
    line = text.with_plain_spaces(text.decode(raw.rstrip(b"\r")))
    if "['Traceback" in line and (listed := _AS_A_LIST.match(line)):
        line = listed[1] + listed[2]
        line = line if raised.EXCEPTION.search(line) else listed[2]
    if line.isprintable():
        return [line]
    return text.plain(line.replace("\r", "\n")).split("\n")


def classify(parts: list[str], traceback: Traceback | None) -> ErrorEvent | None:
    """`traceback` is the one that this line ends."""
    if traceback and traceback.is_of_no_account:
        return None
    for number, drawing in enumerate(parts):
        for glued, said in enumerate(_GLUE.split(drawing, 16)):
            ended = traceback if number == len(parts) - 1 and not glued else None
            if ended and ended.torn_name:
                message = said[len(ended.prefix) :].lstrip(": ")
                said = f"{text.decode(ended.torn_name)}: {message}"
            if event := _event_in(said, ended):
                event.text, event.drawing = drawing, number
                event.rank = int(said[len("[rank") : said.index("]")]) if glued else None
                is_general = event.kind in ("exception", "network", "killed", "container")
                is_general |= "Error: Caught " in said
                event.is_vague = is_general and bool(signatures.VAGUE.search(said))
                if traceback and _BARE_ASSERTION.search(said):
                    event.assertion = text.plain_line(traceback.last_source).strip()
                _note_origin(event, said, ended)
                return event
    return None


def _note_origin(event: ErrorEvent, said: str, traceback: Traceback | None) -> None:
    if traceback is None:
        event.is_the_scripts = event.kind in _OF_A_SHELL and bool(_SHELL.search(said))
        event.may_be_caught = bool(raised.EXCEPTION.search(said))
    else:
        event.frames, event.may_be_caught = traceback.places, not traceback.is_top_level
    # What ends a Ray actor's task is raised again in the driver, so this one was only logged.
    if event.may_be_caught and event.is_plain_exception and _OF_AN_ACTOR.search(said):
        event.priority, event.is_fatal = Priority.HINT, False
    if traceback and not _LAUNCHERS.search(traceback.script):
        event.script = traceback.script
        event.is_the_scripts = bool(event.script) and event.priority == Priority.CAUSE


def _event_in(said: str, traceback: Traceback | None) -> ErrorEvent | None:
    exception = raised.EXCEPTION.search(said)
    is_quiet = signatures.HARMLESS.search(said, 0, exception.start() if exception else len(said))
    if (is_quiet and not (traceback and traceback.is_top_level)) or raised.NO_ERROR.search(said):
        return None
    if traceback or exception:
        event = _exception_in(said, traceback)
        is_unnamed = bool(exception and _NOT_PYTHONS.search(exception[0]))
        if traceback.may_be_survived if traceback else is_unnamed or _PASSING.search(said):
            event.priority, event.is_fatal = min(event.priority, Priority.HINT), False
        return event
    if signature := _first(signatures.STANDALONE, said):
        is_fatal = signature.priority != Priority.HINT or signature.kind in _OF_A_SHELL
        return ErrorEvent(signature.kind, signature.priority, is_fatal=is_fatal)
    signature = _first(raised.EXCEPTIONS, said) if _LOGGED.search(said) else None
    if signature and signature.kind in UNMISTAKABLE:
        return ErrorEvent(signature.kind, Priority.HINT, is_fatal=False)
    return None


def _exception_in(said: str, traceback: Traceback | None) -> ErrorEvent:
    if signature := _first(signatures.STANDALONE + raised.EXCEPTIONS, said):
        return ErrorEvent(signature.kind, signature.priority)
    is_refused = traceback and _CHECK.search(said) and _checks_a_setting(traceback)
    return ErrorEvent("config" if is_refused else "exception", Priority.CAUSE)


def _checks_a_setting(traceback: Traceback) -> bool:
    frame, source = traceback.last_frame, traceback.last_source
    if raised.VALIDATORS.search(frame):
        return True
    return b"megatron/" in frame and bool(raised.ASSERTS_A_SETTING.match(source))


def _first(known: tuple[Signature, ...], said: str) -> Signature | None:
    return next((signature for signature in known if signature.pattern.search(said)), None)
