"""What each kind of failure looks like in a log, on NVIDIA, AMD and Ascend, and under Slurm."""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property


class Priority(IntEnum):
    """How far a line is to be believed as the cause. Among equals, the first counts."""

    AFTERMATH = 1  # says only that something else went wrong
    TIMEOUT = 2  # a rank waited in vain: usually for one that failed first
    HINT = 3  # a program may well go on after it
    SIGNAL = 4  # a process died without a word
    CAUSE = 5


AFTERMATH, TIMEOUT, HINT, SIGNAL, CAUSE = Priority


@dataclass(frozen=True)
class Signature:
    kind: str
    priority: Priority
    wordings: tuple[str, ...]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        # Here `.*` is a bounded gap, so that no line can make a search quadratic.
        return re.compile("|".join(self.wordings).replace(".*", ".{0,300}"))


def sign(kind: str, priority: Priority, *wordings: str) -> Signature:
    return Signature(kind, priority, wordings)


# A line is looked at only if it holds one of these, or ends a traceback.
KEYWORDS = tuple(
    b"""Error|error:|ERROR|xception|KeyboardInterrupt|what():|Watchdog caught|watchdog got stuck\
|NCCL WARN|Got completion|failure|Failed to CUDA|exitcode|received by PID|Killed\
|Segmentation fault|Bus error|Aborted|ut of memory|not found|o such file|No module named\
|No space left|quota exceeded|Permission denied|set-up failed|unexpected EOF|syntax error\
|access fault|Xid|off the bus|EI00|EJ00|EL00|EE1002|aicore|aivec|reason=|error cqe|Value error,\
|error while loading|forcefully exiting|job killed|on signal |DeepEP|NET/IB : Got\
|unbound variable|on-missing-checkpoint|non-zero status|count exceeded|CANCELLED AT""".split(b"|")
)
# A search is fast for 64 words at most, so these have one of their own.
MORE_KEYWORDS = (
    *(b"Watchdog timeout", b"Received sigquit", b"Got fatal signal", b"died unexpectedly"),
    *(b"any NET plugin", b"ibv_reg_mr", b"any transports", b"devx_uar", b"NVLink SHARP"),
    *(b"memory pressure", b"A worker died", b"direct cause of", b"Illegal instruction"),
    *(b"Main process received SIG", b"failed for transport", b"nv_peer_mem"),
    *(b"srun: fatal", b"not in struct", b"primary config", b"ed options", b"died from signal"),
    *(b"exited with", b"TERMINATION", b"EXIT STRING", b"received at time", b"Check failed"),
    *(b"' failed.", b"entrypoint command", b"Exit code: -"),
)

# Logged by programs that then carry on.
HARMLESS = re.compile(
    r"\b(?:INFO|DEBUG|WARNING)\b(?!.{0,60}Main process received SIG)"  # DeepSpeed's launcher
    r"|Warning: |\[W\d{0,4} |\b[WI]\d{4} \d|wandb: |\.{4} "
    r"|\b[Rr]etrying\b|will retry|^[ \d:]{0,12}(?:\[default\d+\]:)?\++ "
    r"|Possible Cause:|Solution:|grep -"  # Ascend's advice quotes other errors
)
# These only wrap an error, which the lines after them spell out.
VAGUE = re.compile(
    r"unhandled (?:cuda|system) error|nccl(?:System|UnhandledCuda|Internal)Error"
    r"|invalid usage \(run with|ncclInvalidUsage|Capture cuda graph failed"
    r"|failed to import on the worker|because of the following error"
    r"|NCCL error.{0,200}internal error|CheckpointException"
    r"|Caught \w+ in (?:DataLoader|pin memory|replica)"
    r"|(?:NPU|OPS|HCCL) function error|HCCL error|ACL stream|Inner error|acl\w{1,60} failed"
    r"|exitcode *: -|validation errors? for|(?:BLAS|DNN)_STATUS_(?:EXECUTION_FAILED|INTERNAL_ERR)"
    r"|terminated with exception:\s*$|ProcessRaisedException"
    r"|pyxis: (?:failed to (?:import|create)|container start failed|couldn't start)"
)
# Slurm ends a step's other tasks when one has failed, and says so on a node that is not at fault.
TASK_FAILURE = "DUE TO TASK FAILURE"

_SHELL = r"(?:(?:sh|slurm_script): line \d+|sh: \d+): "
_ABSENT = r"(?:not found|command not found|No such file or directory|Permission denied)$"
_COMPOSE_EXIT = r"^[\w.-]{1,100} exited with code "

# Said by the system, a library or a shell, with no Python exception around it.
STANDALONE = (
    sign(
        "time_limit",
        CAUSE,
        r"CANCELLED AT .* DUE (?:TO|to) TIME LIMIT",
        r"PBS: job killed: walltime|TERM_RUNLIMIT: job killed",
    ),
    sign("preempted", CAUSE, r"CANCELLED AT .* DUE (?:TO|to) (?:PREEMPTION|JOB REQUEUE)"),
    sign(
        "node_failure",
        CAUSE,
        r"CANCELLED AT .* DUE (?:TO|to) NODE FAIL|UNCORRECTABLE MEMORY ERROR AT",
        r"error: Node failure on|error: Task launch for \S+ failed on node",
    ),
    sign("exception", AFTERMATH, rf"CANCELLED AT .* {TASK_FAILURE}"),
    sign("killed", CAUSE, r"\*\*\* JOB .* CANCELLED AT "),
    sign("killed", AFTERMATH, r"\*\*\* STEP .* CANCELLED AT "),
    sign(
        "host_oom",
        CAUSE,
        r"Detected \d+ oom[-_]kill|tasks? \S+: Out Of Memory",
        r"error: .*[Ee]xceeded (?:job |step |virtual )?memory limit",
        r"[Oo]ut of memory: Kill(?:ed)? process \d+ \(",
        r"insufficient shared memory|Error while creating shared memory segment",
        r"PBS: job killed: v?mem|TERM_MEMLIMIT: job killed",
        r"NCCL WARN Failed to malloc|Failed to CUDA host alloc",
        r"killed due to (?:memory pressure|the node running low on memory)",
    ),
    sign(
        "gpu_oom",
        CAUSE,
        r"(?:Cuda|CUDA|HIP) failure.*out of memory|Failed to CUDA (?:m|c)alloc",
        r"HSA_STATUS_ERROR_OUT_OF_RESOURCES|\b(?:EL0004|EI0011)\b",
        r"torch_memory_saver\.cpp\] (?:CUresult|cudaError) error: 2\b(?!.*may not be an issue)",
    ),
    sign(
        "gpu_fault",
        CAUSE,
        r"NVRM: Xid \S+ (?:48|62|64|74|79|95|119|120),|fallen off the bus",
        r"(?:Cuda|HIP) failure.*(?:uncorrectable|illegal|launch failure|unknown error)",
        r"Memory access fault by GPU|HW Exception by GPU|borting with error ?: HSA_STATUS_ERROR",
        r"(?:aicore|aivec(?:tor)?|vector core) (?:error|exception)",
        r"(?:aicore|aivec(?:tor)?|vector core) execution (?:is abnormal|times out)",
        r"reason=\[?(?:hbm Multi-bit ECC|(?:suspect )?device mem error|aicore timeout)",
    ),
    sign("gpu_fault", HINT, r"NVRM: Xid"),
    sign(
        "network",
        CAUSE,
        r"NET/\w+(?:/GIN)? ?: (?:Got completion (?:from|with)|.*async fatal event)",
        r"NCCL WARN NET/OFI Request .*completed with error",
        r"NCCL WARN .*(?:No route to host|Network is unreachable|no socket interface found)",
        r"NCCL WARN Call to ibv_modify_qp failed|Transport retry count exceeded on",
        r"non-zero status: \d+ (?:ibv_\w+|.*(?:transport|connect)).* failed",  # NVSHMEM
        r"Unable to initialize any transports|cannot allocate mlx5dv_devx_uar",
        r"Failed to initialize any NET plugin|Call to ibv_reg_mr\w{0,9} failed",
        r"Failed to bind NVLink SHARP|nvls\.cc:\d+ NCCL WARN Cuda failure (?!.*out of memory)",
        r"reason=\[?(?:(?:device network )?link error|hccl op retry failed)",
        r"\bEI00(?:09|13|18)\b|error cqe",
    ),
    sign(
        "network",
        HINT,
        r"init failed for transport: |neither nv_peer_mem",
        r"NET/IB : .*async event ?: (?:port error|.*(?:catastrophic|fatal))",
        r"NCCL WARN .*[Cc]onnect(?: to \S+ failed :| returned) (?!Connection refused)",
    ),
    sign("nan", CAUSE, r"ERROR.*found (?:NaN|Inf) in"),
    sign(
        "collective_timeout",
        TIMEOUT,
        r"Watchdog caught collective operation time|watchdog got stuck for",
        r"\b(?:EI0002|EE1002)\b|timed out in blocking wait|Watchdog timeout \(self\.",
        r"DeepEP .*timeout(?: check failed|, [a-z -]{1,20}:| for| \()",
    ),
    sign("rendezvous", TIMEOUT, r"\bEI00(?:06|15)\b"),
    sign("rendezvous", CAUSE, r"\b(?:EJ000[13]|EI0019|EI0020)\b|while attempting to bind on"),
    sign(
        "config",
        CAUSE,
        r"(?:\.py|torchrun): error: |Duplicate GPU detected|\bEI00(?:01|04|14|16|17)\b",
        r": error: (?:unrecognized arguments:|argument [\w/-]{1,100}:|the following arguments are)",
        r"Key '\S{1,200}' is not in struct|Cannot find primary config",  # Hydra
        r"│ (?:Unrecognized options: |The following arguments are required)",  # tyro
        r"  Value error, ",
        r"(?:sh|slurm_script): (?:eval: )?line \d+: (?:syntax error|unexpected EOF)",
        r"sbatch: error: Batch job submission failed",
        r"srun: error: Unable to (?:create step|allocate resources)|srun: fatal: ",
    ),
    sign(
        "missing_file",
        CAUSE,
        rf"{_SHELL}\S{{0,300}}(?:python[\d.]*|torchrun|srun|vllm): {_ABSENT}",
        r": bad interpreter: |fatal error: pybind11/\S{1,40} No such file",
        r"Failed to compile the C\+\+ dataset helper",
        r"error: execve\(\): |error while loading shared libraries",
        r"python[\d.]{0,9}: (?:can't open file|No module named|Error while finding module)",
        r"(?:error: pyxis|FATAL): .*[Nn]o such file or directory",  # a container's image or mount
        r"'--exit-on-missing-checkpoint' (?:set \.\.\. exiting|is set but no checkpoint)",
    ),
    sign("config", HINT, rf"{_SHELL}\S{{1,100}}: unbound variable$"),
    sign("missing_file", HINT, rf"{_SHELL}.*{_ABSENT}"),
    sign("disk", CAUSE, r"^ *\S+: .*(?:No space left on device|Disk quota exceeded)$"),
    sign(
        "container",
        CAUSE,
        r"error: pyxis: (?:failed to (?:import|create)|container start failed|couldn't start)",
        r"error: pyxis: (?:error: |--container-[\w-]{1,30}: )",
        r"error: pyxis:  +(?:\[ERROR\]|(?!rm:)[\w./-]{1,100}: )",  # enroot's own log, as quoted
        r"docker: Error response from daemon",
    ),
    sign(
        "exception",
        CAUSE,
        r"\bF\d{4} \d\d:.*\] +Check failed",  # native code's last words
        r"python[\d.]{0,9}: \S{1,300}:\d+: .*Assertion `.*' failed\.",
    ),
    sign("exception", HINT, r"LLVM ERROR: "),  # Triton catches some, and raises
    sign("container", AFTERMATH, r"error: spank: required plugin \S{0,100}pyxis.* failed"),
    sign(
        "killed",
        SIGNAL,
        r"exitcode *: -(?:9|11|7|4|8)\b|Signal (?:9|11|7|4|8) \(SIG\w+\) received by PID",
        r"line \d+: +\d+ (?:Killed|Segmentation fault|Bus error|Aborted|Illegal instruction)",
        r"line \d+: +\d+ Floating point exception|\*\*\* SIG(?:SEGV|BUS|ILL|FPE) received at time",
        r"(?:rank \d+ died from signal |EXIT STRING: .*\(signal |\] Exit code: -)(?:9|11|7|4|8)\b",
        rf"{_COMPOSE_EXIT}13[579]\b",
        r"tasks? \S+: (?:Killed|Segmentation fault|Bus error|Illegal instruction)",
        r"Fatal Python error: (?:Segmentation fault|Bus error)|Caught signal (?:11|7) \(",
        r"^[ \d:]{0,12}(?:\[default\d+\]:)?(?:Killed|Segmentation fault)(?: \(core dumped\))?$",
        r"noticed that process rank .* exited on signal|exits with return code = -(?:9|11|7|4|8)\b",
        r"A worker died or was killed while executing a task by an unexpected system error",
    ),
    sign(
        "killed",
        AFTERMATH,
        r"\] failed \(exitcode: -|srun: error: .*: (?:Aborted|Terminated)",
        r"Signal 6 \(SIGABRT\) received by PID|Main process received SIG\w+, exiting",
        r"rank \d+ died from signal|Aborted \(core dumped\)$",
    ),
    sign("config", AFTERMATH, r"^set-up failed with status"),
    sign("missing_file", AFTERMATH, r"srun: error: .*: Exited with exit code 127"),
    sign(
        "exception",
        AFTERMATH,
        r"failed \(exitcode: |srun: error: .*: Exited with exit code|RankID:-?\d+\) ERR\d",
        r"exits with return code = |Received sigquit from a child|Got fatal signal from worker",
        r"variable HYDRA_FULL_ERROR=1|Worker proc \S+ died unexpectedly",
        r"rank \d+ exited with code [1-9]|BAD TERMINATION OF ONE|Job entrypoint command failed",
        r"detected that one or more processes exited with non-zero",
        rf"{_COMPOSE_EXIT}(?!0|130|143)\d",
    ),
)
