"""What to try about a failure."""

import re

_BY_KIND = {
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
    "killed": "A signal ended it. Find who sent it: a user, Slurm or the system.",
    "exception": "Read the traceback that ends on this line of the log.",
}
_BY_WORDING = {
    r"shared memory|</torch_": "Give /dev/shm more room, or use fewer data-loader workers.",
    r"ECC|NVLink error|off the bus": "The hardware failed. Run without this host, and report it.",
    r"device-side assert": "An index is out of range, often a token id beyond the vocabulary.",
    r"Input/output error|Stale file|Read-only|endpoint": "Check the file system from that host.",
    r"EJ0001": "An earlier run may still hold the NPUs. End it, wait 10 s and run again.",
    r"CANCELLED AT \S+ (?:\*|DUE to SIGNAL)": "It was cancelled. sacct says by whom.",
    r"SIGKILL|Killed|exitcode *: -9": "SIGKILL most often means that the host ran out of memory.",
    r"SIGSEGV|Segmentation": "Native code crashed. PYTHONFAULTHANDLER=1 will show where.",
    r"Watchdog caught": "A rank stopped answering, and not those that say so. To see which, set"
    " TORCH_NCCL_TRACE_BUFFER_SIZE=2000 and TORCH_NCCL_DUMP_ON_TIMEOUT=1.",
    r"NET/IB.*(?:async|modify_qp)": "Check that host's InfiniBand port, or run without the host.",
    r"unbound variable": "Set that variable in the script, or export it to the job.",
    r"address for|interface for": "Set GLOO_SOCKET_IFNAME to an interface that every node has.",
    r"shared libraries": "Check LD_LIBRARY_PATH and the set-up lines, where the job ran.",
    r"closed by|remote process exit": "Another process died first. See the other nodes' logs.",
}


def advice(kind: str, said: str) -> str:
    fitting = (text for wording, text in _BY_WORDING.items() if re.search(wording, said))
    return next(fitting, _BY_KIND[kind])
