"""What each kind of failure looks like in a log, and what to try about it."""

import re
from dataclasses import dataclass
from enum import IntEnum


class Weight(IntEnum):
    """How far a line is to be believed as the cause. Among equals, the first counts."""

    AFTERMATH = 1  # says only that something else went wrong
    TIMEOUT = 2  # a rank waited in vain: usually for one that failed first
    SIGNAL = 3  # a process died without a word
    CAUSE = 4


@dataclass(frozen=True)
class Signature:
    kind: str
    weight: Weight
    pattern: re.Pattern[str]


def _signature(kind: str, weight: Weight, *patterns: str) -> Signature:
    return Signature(kind, weight, re.compile("|".join(patterns)))


# A line is looked at only if it holds one of these, or ends a traceback.
NEEDLES = (
    b"rror",
    b"ERROR",
    b"xception",
    b"KeyboardInterrupt",
    b"Watchdog caught",
    b"NCCL WARN",
    b"exitcode",
    b"Killed",
    b"Segmentation fault",
    b"Aborted",
    b"ut Of Memory",
    b" CANCELLED AT ",
    b"not found",
    b"No such file",
    b"No module named",
    b"No space left",
    b"quota exceeded",
    b"Permission denied",
    b"set-up failed",
    b"unexpected EOF",
)

EXCEPTION = re.compile(
    r"(?:^|\]:? ?|^\s*\d+: |\) |what\(\):\s+)"
    r"(?:[a-zA-Z_][\w.]*\.)?(?:(?:[A-Z]\w*)?(?:Error|Exception)|KeyboardInterrupt)(?::|\s*$)"
)
# Logged by programs that then carry on.
HARMLESS = re.compile(
    r"\b(?:INFO|DEBUG|WARNING)\b|Warning: |\[W\d{3,4} |\bW\d{4} \d|wandb: |\.{4} "
)

# Said by the system, a library or a shell, with no Python exception around it.
STANDALONE = (
    _signature("time_limit", Weight.CAUSE, r"CANCELLED AT .* DUE TO TIME LIMIT"),
    _signature("preempted", Weight.CAUSE, r"CANCELLED AT .* DUE TO (?:PREEMPTION|JOB REQUEUE)"),
    _signature(
        "node_failure", Weight.CAUSE, r"CANCELLED AT .* DUE TO NODE FAIL", r"error: Node failure on"
    ),
    _signature("host_oom", Weight.CAUSE, r"Detected \d+ oom[-_]kill", r"task \S+: Out Of Memory"),
    _signature("network", Weight.CAUSE, r"NCCL WARN NET/IB ?: Got completion (?:from|with)"),
    _signature("nan", Weight.CAUSE, r"ERROR.*found (?:NaN|Inf) in"),
    _signature("collective_timeout", Weight.TIMEOUT, r"Watchdog caught collective operation time"),
    _signature(
        "config",
        Weight.CAUSE,
        r"(?:\.py|torchrun): error: ",
        r"^set-up failed with status",
        r"sh: (?:eval: )?line \d+: (?:syntax error|unexpected EOF)",
    ),
    _signature(
        "missing_file",
        Weight.CAUSE,
        r"sh: line \d+: .*(?:not found|No such file or directory|Permission denied)$",
        r"python[\d.]*: (?:can't open file|No module named|Error while finding module)",
    ),
    _signature("disk", Weight.CAUSE, r"^\S+: .*(?:No space left on device|Disk quota exceeded)$"),
    _signature(
        "killed",
        Weight.SIGNAL,
        r"exitcode +: -(?:9|11|7|4|8) \(pid",
        r"line \d+: +\d+ (?:Killed|Segmentation fault|Bus error|Aborted)",
    ),
    _signature("killed", Weight.AFTERMATH, r"\*\*\* (?:JOB|STEP) .* CANCELLED AT "),
    _signature("exception", Weight.AFTERMATH, r"\] failed \(exitcode: "),
)

# Applied in order to a line that states an exception; one that fits none is a plain `exception`.
EXCEPTIONS = (
    _signature("gpu_oom", Weight.CAUSE, r"OutOfMemoryError", r"(?:CUDA|HIP|NPU)\b.*out of memory"),
    _signature(
        "host_oom",
        Weight.CAUSE,
        r"MemoryError",
        r"can't allocate memory",
        r"Cannot allocate memory",
    ),
    _signature("nan", Weight.CAUSE, r"found (?:NaN|Inf)", r"Unexpected result (?:nan|inf)"),
    _signature("disk", Weight.CAUSE, r"No space left on device", r"Disk quota exceeded"),
    _signature(
        "gpu_fault",
        Weight.CAUSE,
        r"uncorrectable (?:ECC|NVLink) error",
        r"(?:CUDA|HIP) error: (?:unspecified launch|an illegal|unknown error)",
    ),
    _signature("killed", Weight.AFTERMATH, r"SignalException", r"killed by signal: Terminated"),
    _signature("killed", Weight.SIGNAL, r"killed by signal", r"KeyboardInterrupt"),
    _signature("exception", Weight.AFTERMATH, r"ChildFailedError", r"See root cause above"),
    _signature("rendezvous", Weight.CAUSE, r"EADDRINUSE", r"[Aa]ddress already in use"),
    _signature(
        "network",
        Weight.AFTERMATH,
        r"Connection (?:closed|reset) by (?:remote )?peer",
        r"remote process exit",
        r"RendezvousConnectionError",
        r"Broken pipe",
        r"[Ff]ailed to recv",
    ),
    _signature(
        "rendezvous", Weight.TIMEOUT, r"Rendezvous\w*Error", r"DistStoreError", r"DistNetworkError"
    ),
    _signature("collective_timeout", Weight.TIMEOUT, r"Timed out waiting \d+ms for"),
    _signature("network", Weight.CAUSE, r"NCCL error.*(?:system error|internal error)"),
    _signature(
        "missing_file",
        Weight.CAUSE,
        r"FileNotFoundError",
        r"No such file or directory",
        r"ModuleNotFoundError",
    ),
    _signature(
        "config",
        Weight.CAUSE,
        r"(?:Assertion|Value|Runtime)Error.*(?:divisible|multiple of|(?<![\w-])--[a-z]+[\w-]*)",
    ),
)
# An assertion or ValueError raised in one of these files is Megatron refusing the configuration.
VALIDATORS = re.compile(rb"(?:arguments|_config|parallel_state|_calculator)\.py\", line")

ADVICE = {
    "gpu_oom": "Lower the micro-batch size, turn on recompute, or add TP, PP or EP.",
    "host_oom": "Ask for more host memory, or use fewer data-loader workers.",
    "collective_timeout": "A rank stopped answering. The rank that reports it is usually not it.",
    "network": "Check the link to the peer that the line names, or run without that host.",
    "gpu_fault": "Run without this host. If the fault follows the job, it is in a kernel.",
    "time_limit": "Resume from the last checkpoint, or ask for more time.",
    "preempted": "Resume from the last checkpoint.",
    "node_failure": "Resume from the last checkpoint, without the failed node.",
    "nan": "Resume from before it with a lower learning rate. If it moves, suspect the GPU.",
    "disk": "Free space or quota, or point --save and launch.log_dir elsewhere.",
    "missing_file": "Check the path, the interpreter and the set-up lines, where the job ran.",
    "rendezvous": "Check the address, that the port is free, and that every node started.",
    "config": "Mend the setting that the line names, and run again.",
    "killed": "A signal ended it. Only if that is SIGKILL, suspect the host's memory.",
    "exception": "Read the traceback that ends on this line of the log.",
}
