"""What kind of failure an exception is, of Python's or of C++'s."""

import re

from engines.logs.diagnosis.signatures import AFTERMATH, CAUSE, SIGNAL, TIMEOUT, sign

# Its name starts the line, or follows what a launcher or a logger put there.
EXCEPTION = re.compile(
    r"(?:^|\]:? ?|^\s*[\w.-]{0,100}\d: +|\) |<std(?:err|out)>: ?|:\d\d:\d\d[\d.,Z]{0,11} +)"
    r"(?:[a-zA-Z_][\w.]{0,200}\.)?"
    r"(?:(?:_?[A-Z]\w{0,80})?(?:Error|Exception)|KeyboardInterrupt)(?::|\s*$| ranks:)"
    r"|what\(\):  |(?:terminated with|following async) exception: +\S"
)

# Applied in order to a line that states an exception; one that fits none is a plain `exception`.
EXCEPTIONS = (
    sign("exception", AFTERMATH, r"SchedulerError: stopped by another rank"),
    sign("host_oom", CAUSE, r"aclrtMallocHost|Failed to CUDA host alloc"),
    sign(
        "gpu_oom",
        CAUSE,
        r"OutOfMemoryError|(?:CUDA|HIP|NPU|[Cc]uda)\b.*out of memory|(?:cuda|hip)ErrorOutOfMemory",
        r"(?:BLAS|DNN)_STATUS_ALLOC_FAILED|CUDA_ERROR_OUT_OF_MEMORY|Failed to CUDA (?:m|c)alloc",
        r"error code(?: is|:) ?207001",
    ),
    sign(
        "host_oom",
        CAUSE,
        r"MemoryError|can't allocate memory|Cannot allocate memory|std::bad_alloc",
        r"DefaultCPUAllocator: not enough memory",
        r"out of shared memory|unable to write to file </torch_",
    ),
    sign(
        "nan",
        CAUSE,
        r"found (?:NaN|Inf)|Unexpected result -?(?:nan|inf)|returned nan values|is non-finite",
        r"(?i:\b(?:loss|grad\w*|norm) (?:is|became) (?:nan|inf)\b|\bnan (?:loss|grad|detected))",
        r"(?i:\bnans? (?:values? )?(?:encountered|found|in)\b|\b(?:contains?|detected) nans?\b)",
        r"(?i:\bnon-?finite (?:loss|grad))|loss scale (?:already at minimum|reached)",
    ),
    sign(
        "disk",
        CAUSE,
        r"No space left on device|Disk quota exceeded|Read-only file system|Stale file handle",
        r"Input/output error|PytorchStreamWriter failed writing|inline_container.*unexpected pos",
        r"transport endpoint shutdown|File too large",
    ),
    sign("config", CAUSE, r"invalid device ordinal"),
    sign(
        "gpu_fault",
        CAUSE,
        r"uncorrectable (?:ECC|NVLink) error|ECC error|UCE ERROR|hipError(?:Illegal|Launch|ECC)",
        r"(?:CUDA|HIP)(?: [Ee]rror|\]): (?:unspecified launch|an illegal|unknown error|misaligned)",
        r"(?:CUDA|HIP) error: (?:hardware stack|invalid program counter)|SUSPECT MEM ERROR",
        r"CUDA error: (?:.*busy or unavailable|Invalid access of peer|the launch timed out)",
        r"CUDA (?:unknown error|driver initialization failed)|GPU is lost|system not yet initial",
        r"No (?:CUDA|HIP) GPUs are available|no (?:CUDA|ROCm)-capable device",
        r"Found no NVIDIA driver|an illegal (?:memory access|instruction) was encountered",
        r"error code(?: is|:) ?5070(?:14|15|33|34|35|53|54)",
    ),
    sign("killed", AFTERMATH, r"SignalException|killed by signal: Terminated"),
    sign("killed", SIGNAL, r"killed by signal|KeyboardInterrupt|worker \(pid.*exited unexpect"),
    sign(
        "exception",
        AFTERMATH,
        r"ChildFailedError|See root cause above|EngineDeadError|Pin memory thread exited",
        r"EOFError\s*$|I/O operation on closed file|BrokenProcessPool|ProcessExitedException",
        r"(?:CUDA|HIP) error: driver shutting down",
        r"RuntimeError: cancelled\s*$",  # vLLM's engine, once its workers are gone
    ),
    sign(
        "rendezvous",
        CAUSE,
        r"EADDRINUSE|[Aa]ddress already in use|socket has failed to listen",
        r"env:// rendezvous: environment variable",
    ),
    sign(
        "network",
        CAUSE,
        r"(?:HCCS|UB) LINK ERROR|HCCL OP RETRY FAILED",
        r"gloo.*Unable to find (?:address|interface) for",
    ),
    sign("rendezvous", AFTERMATH, r"RendezvousC(?:onnection|losed)Error"),
    sign(
        "network",
        AFTERMATH,
        r"Connection (?:closed|reset) by (?:remote )?peer|remote process exit|ncclRemoteError",
        r"Broken pipe|[Ff]ailed to recv|ConnectionRefusedError|SUSPECT REMOTE ERROR",
        r"communicator was aborted|Connection was likely closed",
    ),
    sign(
        "rendezvous",
        TIMEOUT,
        r"Rendezvous\w{0,20}Error|DistStoreError|DistNetworkError|connectFullMesh|Socket Timeout",
        r"client socket has (?:timed out|failed)|waiting for clients|store based barrier",
        r"retrieving ncclUniqueId|connect\(\) timed out\. Original timeout",
    ),
    sign(
        "collective_timeout",
        TIMEOUT,
        r"Timed out waiting \d+ms for|failed to pass monitoredBarrier|DeepEP.*timeout",
        r"error code(?: is|:) ?(?:107020|507046|507048)",
    ),
    sign(
        "network",
        TIMEOUT,
        r"[NR]CCL [Ee]rror.*(?:system error|internal error)|nccl(?:System|Internal)Error",
        r"No route to host|Network is unreachable|(?:Read|Write) error.*Connection timed out",
    ),
    sign(
        "missing_file",
        CAUSE,
        r"FileNotFoundError|No such file or directory|ModuleNotFoundError|PermissionError",
        r"files cannot be found|(?:[Ff]ile|[Pp]ath|[Dd]irectory|: /).* does not exist",
        r"is not a distributed checkpoint|Repo id must be in the form",
        r"Can't load (?:tokenizer|the configuration)|does not appear to have a file named",
        r"Incorrect path_or_model_id|is not a local folder and is not a valid model",
    ),
    sign(
        "config",
        CAUSE,
        r"(?:Assertion|Value|Runtime)Error.*(?:divisible|multiple of|(?<![\w-])--[a-z]+[\w-]*)",
        r"value from checkpoint .* is not equal to|Global shape mismatch for",
        r"OptimizerParamScheduler: class input value|CUDA_DEVICE_MAX_CONNECTIONS",
        r"contiguous micro-batches in a virtual pipeline|remainder of M \(the total micro-batches",
        r"without also enabling sequence parallelism",
    ),
)
# A check that fails in one of these files is Megatron refusing the configuration.
VALIDATORS = re.compile(rb"(?:arguments|_config|parallel_state|_calculator)\.py\", line")
ASSERTS_A_SETTING = re.compile(rb" *assert (?:not )?(?:self\.)?(?:config|args)\.")
