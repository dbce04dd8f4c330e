"""What each kind of failure looks like in a log, on NVIDIA, AMD and Ascend, and under Slurm."""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property


class Weight(IntEnum):
    """How far a line is to be believed as the cause. Among equals, the first counts."""

    AFTERMATH = 1  # says only that something else went wrong
    TIMEOUT = 2  # a rank waited in vain: usually for one that failed first
    SIGNAL = 3  # a process died without a word
    CAUSE = 4


AFTERMATH, TIMEOUT, SIGNAL, CAUSE = Weight


@dataclass(frozen=True)
class Signature:
    kind: str
    weight: Weight
    wordings: tuple[str, ...]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        # Here `.*` is a bounded gap, so that no line can make a search quadratic.
        return re.compile("|".join(self.wordings).replace(".*", ".{0,300}"))


def _sign(kind: str, weight: Weight, *wordings: str) -> Signature:
    return Signature(kind, weight, wordings)


# A line is looked at only if it holds one of these, or ends a traceback.
NEEDLES = tuple(
    b"""Error|error:|ERROR|xception|KeyboardInterrupt|what():|Watchdog caught|watchdog got stuck\
|NCCL WARN|Got completion|Cuda failure|HIP failure|exitcode|received by PID|Killed\
|Segmentation fault|Bus error|Aborted|ut of memory|not found|No such file|No module named\
|No space left|quota exceeded|Permission denied|set-up failed|unexpected EOF|syntax error\
|access fault|Xid|off the bus|EI00|EJ00|EL00|aicore|aivec|reason=|error cqe""".split(b"|")
)

EXCEPTION = re.compile(
    r"(?:^|\]:? ?|^\s*\d+: +|\) )(?:[a-zA-Z_][\w.]{0,200}\.)?"
    r"(?:(?:[A-Z]\w{0,80})?(?:Error|Exception)|KeyboardInterrupt)(?::|\s*$| ranks:)"
    r"|what\(\):  |(?:terminated with|following async) exception: +\S"
)
# Logged by programs that then carry on.
HARMLESS = re.compile(
    r"\b(?:INFO|DEBUG|WARNING)\b|Warning: |\[W\d{0,4} |\b[WI]\d{4} \d|wandb: |\.{4} "
    r"|\b[Rr]etrying\b|will retry|^(?:\d+: )?\++ "
)
# These only wrap an error, which the lines after them spell out.
VAGUE = re.compile(
    r"unhandled (?:cuda|system) error|nccl(?:System|UnhandledCuda|Internal)Error"
    r"|NCCL error.{0,200}internal error|CheckpointException|Caught \w+ in (?:DataLoader|pin memory)"
    r"|(?:NPU|OPS|HCCL) function error|HCCL error|ACL stream|Inner error|acl\w{1,60} failed"
    r"|exitcode *: -"
)

# Said by the system, a library or a shell, with no Python exception around it.
STANDALONE = (
    _sign("time_limit", CAUSE, r"CANCELLED AT .* DUE TO TIME LIMIT"),
    _sign("preempted", CAUSE, r"CANCELLED AT .* DUE TO (?:PREEMPTION|JOB REQUEUE)"),
    _sign(
        "node_failure",
        CAUSE,
        r"CANCELLED AT .* DUE TO NODE FAIL|UNCORRECTABLE MEMORY ERROR AT",
        r"error: Node failure on",
    ),
    _sign("killed", CAUSE, r"\*\*\* JOB .* CANCELLED AT "),
    _sign("killed", AFTERMATH, r"\*\*\* STEP .* CANCELLED AT "),
    _sign(
        "host_oom",
        CAUSE,
        r"Detected \d+ oom[-_]kill|tasks? \S+: Out Of Memory",
        r"error: .*[Ee]xceeded (?:job |step )?memory limit|Out of memory: Kill(?:ed)? process",
        r"insufficient shared memory|Error while creating shared memory segment",
    ),
    _sign(
        "gpu_oom",
        CAUSE,
        r"(?:Cuda|CUDA|HIP) failure.*out of memory|NCCL WARN Failed to CUDA (?:m|c)alloc",
        r"HSA_STATUS_ERROR_OUT_OF_RESOURCES|\bEL0004\b",
    ),
    _sign(
        "gpu_fault",
        CAUSE,
        r"NVRM: Xid|fallen off the bus",
        r"(?:Cuda|HIP) failure.*(?:uncorrectable|illegal|launch failure|unknown error)",
        r"Memory access fault by GPU|HW Exception by GPU|borting with error ?: HSA_STATUS_ERROR",
        r"(?:aicore|aivec|vector core) (?:error|exception|execution (?:is abnormal|times out))",
        r"reason=\[?(?:hbm Multi-bit ECC|(?:suspect )?device mem error|aicore timeout)",
    ),
    _sign(
        "network",
        CAUSE,
        r"NET/\w+(?:/GIN)? ?: (?:Got completion (?:from|with)|.*async fatal event)",
        r"NCCL WARN NET/OFI Request .*completed with error",
        r"NCCL WARN .*(?:No route to host|Network is unreachable|no socket interface found)",
        r"reason=\[?(?:(?:device network )?link error|hccl op retry failed)|\bEI0013\b|error cqe",
    ),
    _sign("nan", CAUSE, r"ERROR.*found (?:NaN|Inf) in"),
    _sign(
        "collective_timeout",
        TIMEOUT,
        r"Watchdog caught collective operation time|watchdog got stuck for|\bEI0002\b",
    ),
    _sign("rendezvous", TIMEOUT, r"\bEI0006\b"),
    _sign("rendezvous", CAUSE, r"\bEJ000[13]\b"),
    _sign(
        "config",
        CAUSE,
        r"(?:\.py|torchrun): error: |^set-up failed with status|Duplicate GPU detected",
        r"(?:sh|slurm_script): (?:eval: )?line \d+: (?:syntax error|unexpected EOF)",
        r"srun: error: Unable to (?:create step|allocate resources)",
    ),
    _sign(
        "missing_file",
        CAUSE,
        r"(?:sh|slurm_script): line \d+: .*(?:not found|No such file or directory)$",
        r"(?:sh|slurm_script): line \d+: .*Permission denied$|error: execve\(\): ",
        r"python[\d.]{0,9}: (?:can't open file|No module named|Error while finding module)",
    ),
    _sign("disk", CAUSE, r"^\S+: .*(?:No space left on device|Disk quota exceeded)$"),
    _sign(
        "killed",
        SIGNAL,
        r"exitcode *: -(?:9|11|7|4|8)\b|Signal (?:9|11|7|4|8) \(SIG\w+\) received by PID",
        r"line \d+: +\d+ (?:Killed|Segmentation fault|Bus error|Aborted)",
        r"tasks? \S+: (?:Killed|Segmentation fault|Bus error|Illegal instruction)",
        r"Fatal Python error: (?:Segmentation fault|Bus error)|Caught signal (?:11|7) \(",
    ),
    _sign("killed", AFTERMATH, r"\] failed \(exitcode: -|srun: error: .*: (?:Aborted|Terminated)"),
    _sign(
        "exception",
        AFTERMATH,
        r"failed \(exitcode: |srun: error: .*: Exited with exit code|RankID:-?\d+\) ERR\d",
    ),
)

# Applied in order to a line that states an exception; one that fits none is a plain `exception`.
EXCEPTIONS = (
    _sign(
        "gpu_oom",
        CAUSE,
        r"OutOfMemoryError|(?:CUDA|HIP|NPU|[Cc]uda)\b.*out of memory|(?:cuda|hip)ErrorOutOfMemory",
        r"(?:BLAS|DNN)_STATUS_ALLOC_FAILED|CUDA_ERROR_OUT_OF_MEMORY|Failed to CUDA (?:m|c)alloc",
        r"error code(?: is|:) ?207001",
    ),
    _sign(
        "host_oom",
        CAUSE,
        r"MemoryError|can't allocate memory|Cannot allocate memory|std::bad_alloc",
        r"out of shared memory|unable to write to file </torch_",
    ),
    _sign(
        "nan",
        CAUSE,
        r"found (?:NaN|Inf)|Unexpected result -?(?:nan|inf)|returned nan values|is non-finite",
        r"(?i:\b(?:loss|grad\w*|norm) (?:is|became) (?:nan|inf)\b|\bnan (?:loss|grad|detected))",
    ),
    _sign(
        "disk",
        CAUSE,
        r"No space left on device|Disk quota exceeded|Read-only file system|Stale file handle",
        r"Input/output error|PytorchStreamWriter failed writing|inline_container.*unexpected pos",
        r"transport endpoint shutdown",
    ),
    _sign("config", CAUSE, r"invalid device ordinal"),
    _sign(
        "gpu_fault",
        CAUSE,
        r"uncorrectable (?:ECC|NVLink) error|ECC error|UCE ERROR|hipError(?:Illegal|Launch|ECC)",
        r"(?:CUDA|HIP)(?: [Ee]rror|\]): (?:unspecified launch|an illegal|unknown error|misaligned)",
        r"CUDA error: (?:.*busy or unavailable|Invalid access of peer|the launch timed out)",
        r"CUDA (?:unknown error|driver initialization failed)|GPU is lost|system not yet initial",
        r"No (?:CUDA|HIP) GPUs are available|no (?:CUDA|ROCm)-capable device",
        r"error code(?: is|:) ?5070(?:14|15|34|35|53|54)",
    ),
    _sign("killed", AFTERMATH, r"SignalException|killed by signal: Terminated"),
    _sign("killed", SIGNAL, r"killed by signal|KeyboardInterrupt|worker \(pid.*exited unexpect"),
    _sign("exception", AFTERMATH, r"ChildFailedError|See root cause above"),
    _sign("rendezvous", CAUSE, r"EADDRINUSE|[Aa]ddress already in use|socket has failed to listen"),
    _sign(
        "network",
        AFTERMATH,
        r"Connection (?:closed|reset) by (?:remote )?peer|remote process exit|ncclRemoteError",
        r"RendezvousC(?:onnection|losed)Error|Broken pipe|[Ff]ailed to recv",
        r"communicator was aborted|Connection was likely closed",
    ),
    _sign(
        "rendezvous",
        TIMEOUT,
        r"Rendezvous\w{0,20}Error|DistStoreError|DistNetworkError|connectFullMesh|Socket Timeout",
        r"client socket has (?:timed out|failed)|waiting for clients|store based barrier",
        r"retrieving ncclUniqueId",
    ),
    _sign(
        "collective_timeout",
        TIMEOUT,
        r"Timed out waiting \d+ms for|failed to pass monitoredBarrier|DeepEP.*timeout",
        r"error code(?: is|:) ?(?:107020|507048)",
    ),
    _sign(
        "network",
        TIMEOUT,
        r"[NR]CCL [Ee]rror.*(?:system error|internal error)|nccl(?:System|Internal)Error",
        r"No route to host|Network is unreachable",
    ),
    _sign(
        "missing_file",
        CAUSE,
        r"FileNotFoundError|No such file or directory|ModuleNotFoundError|PermissionError",
        r"files cannot be found|(?:[Ff]ile|[Pp]ath|[Dd]irectory|: /).* does not exist",
    ),
    _sign(
        "config",
        CAUSE,
        r"(?:Assertion|Value|Runtime)Error.*(?:divisible|multiple of|(?<![\w-])--[a-z]+[\w-]*)",
    ),
)
# An assertion or ValueError raised in one of these files is Megatron refusing the configuration.
VALIDATORS = re.compile(rb"(?:arguments|_config|parallel_state|_calculator)\.py\", line")
