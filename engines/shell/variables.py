"""Reading and assigning variables, and what stands in for one that is not set."""

import os
import re
from dataclasses import replace

from engines.shell.shell import Shell
from engines.shell.state import Array, Key, Variable
from engines.shell.unknowns import UNASKED, Question, UnknownValue, is_known

# What any job's environment may have. Other unset variables are empty, as they are in bash.
_SEARCH_PATH = re.compile(r"(?:LD_LIBRARY_|LIBRARY_|PYTHON|C|MODULE|MAN)?PATH|LD_PRELOAD")
_OF_THE_JOB = re.compile(
    r"LOGNAME|TMPDIR|P?SCRATCH|WORK|CUDA_HOME|CONDA_PREFIX|VIRTUAL_ENV|SLURM_JOB_?ID"
)
_ALWAYS_SET = {"HOME": os.path.expanduser("~"), "HOSTNAME": None}  # noqa: PTH111
_ALWAYS_SET["USER"] = os.environ.get("USER", "user")
_CHANGING = "RANDOM SRANDOM SECONDS EPOCHSECONDS EPOCHREALTIME BASHPID PPID UID EUID $ !".split()


def target(shell: Shell, name: str) -> str:
    """The name, or the one that `declare -n` made it stand for."""
    variable = shell.state.variable(name)
    return variable.text or name if "n" in variable.attributes else name


def get(shell: Shell, name: str) -> Variable:
    state = shell.state
    variable = state.variable(target(shell, name))
    if variable.value is not None:
        if variable.attributes == "e" and shell.assumptions.environment.get(name) == variable.value:
            shell.report.inherited[name] = str(variable.value)
        return variable
    if name.isdecimal():
        number = int(name[:9])
        return Variable(
            (state.script, *state.arguments, None)[min(number, len(state.arguments) + 1)]
        )
    if name == "#":
        return Variable(_argument_count(shell))
    if name in _CHANGING:
        return Variable(shell.asking(shell.unknowns.output, f"${name}"))
    if name in _ALWAYS_SET:
        return Variable(reference(shell, name))
    if name in shell.assumptions.supposed:
        return Variable(ask(shell, name, f"${name}"))
    if name == "BASH_SOURCE":
        return Variable(dict(enumerate((state.file, *state.sourcing))))
    own = {"?": str(state.status), "PWD": state.cwd, "-": "hB"}
    return Variable(own[name]) if name in own else variable


def element(shell: Shell, name: str, key: Key | None) -> str | None:
    variable = get(shell, name)
    if key is None:
        return variable.text
    if not is_known(str(key)):
        return shell.unknowns.derived(str(key))
    if isinstance(key, int):
        # An unknown word may be any number of elements, so those after it have no known place.
        shell.budget.copied(len(variable.array) * ("?" in variable.attributes))
        if "?" in variable.attributes:
            for index, text in variable.array.items():
                if int(index) <= key and shell.unknowns.whole(text):
                    return shell.unknowns.derived(text)
    return variable.array.get(key)


def reference(shell: Shell, name: str, modifier: str = "") -> str:
    assumed = _ALWAYS_SET.get(name, None if modifier or shell.assumptions.is_exported else "")
    return shell.unknowns.mark(UnknownValue(variable=name, modifier=modifier, assumed=assumed))


def is_search_path(name: str) -> bool:
    return bool(_SEARCH_PATH.fullmatch(name))


def is_the_jobs_own(name: str) -> bool:
    """Whether the value that it has here says nothing of the job's, or is left to the job."""
    is_listed = name in _ALWAYS_SET or name in _CHANGING or name in ("PWD", "OLDPWD", "IFS")
    return is_listed or is_search_path(name) or name.startswith(("SLURM", "BASH", "MOETUI_JOB"))


def is_from_outside(shell: Shell, name: str) -> bool:
    """Whether only the caller could have set this, rather than a branch that was not taken."""
    return name.isupper() and name not in shell.report.assigned


def ask(shell: Shell, name: str, source: str, *, is_demanded: bool = False) -> str:
    return shell.unknowns.mark(
        UnknownValue((Question(name, shell.where, source, True, is_demanded),))
    )


def user_argument(shell: Shell, name: str) -> str | None:
    """The number by which the user would give this positional parameter."""
    shifted = shell.state.shifted
    return str(int(name[:9]) + shifted) if name.isdecimal() and shifted is not None else None


def missing_argument(shell: Shell, number: str) -> str:
    """It is empty in a test, but asked for if a launch needs it."""
    question = Question(number, shell.where, f"${number}")
    is_needed = {number, "#"} & shell.assumptions.supposed
    return shell.unknowns.mark(UnknownValue((question,), assumed=None if is_needed else ""))


def in_place_of_unset(shell: Shell, name: str, *, starts_a_path: bool = False) -> str:
    state = shell.state
    if number := user_argument(shell, name):
        return missing_argument(shell, number)
    if not name.isidentifier():
        return ""
    is_outer = is_from_outside(shell, name)
    is_slurms = name.startswith("SLURM") and state.placement.sbatch is not None
    if is_slurms or is_search_path(name) or (is_outer and _OF_THE_JOB.fullmatch(name)):
        return reference(shell, name)
    if is_outer and starts_a_path:
        return reference(shell, name)
    if state.unread and name not in shell.report.assigned:
        question = Question(name, shell.where, f"${name}, which {state.unread} may set")
        return shell.unknowns.mark(UnknownValue((question,), assumed=""))
    if "nounset" in state.options and state.variable(name).value is None:
        return ask(shell, name, f"${name}")
    shell.report.doubts.append(name)
    if not shell.testing:
        shell.report.empty.setdefault(name, shell.where)
    return ""


def _argument_count(shell: Shell) -> str:
    count = len(shell.state.arguments)
    if number := user_argument(shell, str(count + 1)):
        if "#" in shell.assumptions.supposed:
            return ask(shell, number, "$#")
        shell.report.doubts.append("#")
    return str(count)


def assign(
    shell: Shell, name: str, text: str, key: Key | None = None, for_the_job: str | None = None
) -> None:
    name = target(shell, name)
    old = shell.state.variable(name)
    shell.budget.allow_length(len(text))
    if "l" in old.attributes or "u" in old.attributes:
        text = text.lower() if "l" in old.attributes else text.upper()
    if key is None and (old.value is None or isinstance(old.value, str)):
        store(shell, name, named(shell, name, text), for_the_job)
    elif key is None or is_known(str(key)):
        first = "0" if "A" in old.attributes else 0
        store(shell, name, {**old.array, first if key is None else key: text})
    else:
        store(shell, name, dict.fromkeys(old.array or [0], shell.unknowns.derived(str(key))))


def store(shell: Shell, name: str, value: str | Array, for_the_job: str | None = None) -> None:
    name = target(shell, name)
    attributes = shell.state.variable(name).attributes
    if "r" in attributes:
        shell.note(f"{name} is read-only, so bash would refuse to assign it")
        return
    if not isinstance(value, str):
        shell.budget.allow_words(len(value))
        shell.budget.copied(len(value) // 4)
    if ("allexport" in shell.state.options or name == "PATH") and "x" not in attributes:
        attributes += "x"
    shell.state.scope_of(name)[name] = Variable(value, attributes, for_the_job)


def named(shell: Shell, name: str, text: str) -> str:
    """The value for a variable: its answer, or with a question that now bears its name."""
    questions = () if is_known(text) else shell.unknowns.questions(text)
    if len(questions) == 1 and questions[0].name.isdecimal() and shell.unknowns.whole(text):
        shell.report.argument_names.setdefault(questions[0].name, name)
    if questions and name in shell.assumptions.answers:
        if shell.callers and not questions[0].name.isdecimal():
            shell.report.answered[name] = shell.callers[-1]
        return shell.assumptions.answers[name]
    nameless = [question for question in questions if not question.is_variable]
    if not nameless or len(text.split()) > 1:
        return text
    whole = shell.unknowns.whole(text)
    if not whole and all(
        unknown.command or unknown.variable for unknown in shell.unknowns.within(text)
    ):
        return text
    source = nameless[0].source if whole and nameless[0] != UNASKED else shell.source
    others = (question for question in questions if question.is_variable)
    question = Question(name, shell.where, shell.unknowns.shown(source))
    return shell.unknowns.mark(replace(whole or UnknownValue(), questions=(*others, question)))


def exported(shell: Shell) -> dict[str, str]:
    """What the script itself puts in a command's environment."""
    return {
        name: variable.for_the_job or variable.value
        for name, variable in shell.state.visible().items()
        if "x" in variable.attributes and isinstance(variable.value, str)
    }


def inherited(shell: Shell) -> dict[str, str]:
    """What a command gets from the script's caller, or from Slurm."""
    return {
        name: variable.value
        for name, variable in shell.state.visible().items()
        if variable.attributes == "e" and isinstance(variable.value, str)
    }
