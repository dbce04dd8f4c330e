"""What kind of failure an exception is, of Python's or of C++'s."""

import re

from engines.logs.diagnosis.signatures import AFTERMATH, CAUSE, SIGNAL, TIMEOUT, sign

# Its name starts the line, or follows what a launcher or a logger put there.
EXCEPTION = re.compile(
    r"(?:^|\]:? ?|\| {1,9}|\^\^|^\s*[\w.-]{0,100}\d: +|\) "
    r"|<std(?:err|out)>: ?|:\d\d:\d\d[\d.,Z]{0,11} +)"
    r"(?:[a-zA-Z_][\w.]{0,200}\.)?"
    r"(?:(?:_?[A-Z]\w{0,80})?(?:Error|Exception)|KeyboardInterrupt)(?::|\s*$| ranks:)"
    r"|what\(\):  |(?:terminated with|following async) exception: +\S"
)
NO_ERROR = re.compile(
    r"SystemExit(?:: (?:0|None))?\s*$"
    r"|'MessageFactory' object has no attribute 'GetPrototype'"  # importing TensorFlow goes on
)

# Applied in order to a line that states an exception; one that fits none is a plain `exception`.
EXCEPTIONS = (
    sign("exception", AFTERMATH, r"SchedulerError: stopped by another rank"),
    sign(
        "host_oom",
        CAUSE,
        r"aclrtMallocHost|Failed to CUDA host alloc|ray\.exceptions\.OutOfMemoryError",
    ),
    sign(
        "gpu_oom",
        CAUSE,
        r"OutOfMemoryError|(?:CUDA|HIP|NPU|[Cc]uda)\b.*out of memory|(?:cuda|hip)ErrorOutOfMemory",
        r"(?:BLAS|DNN)_STATUS_ALLOC_FAILED|CUDA_ERROR_OUT_OF_MEMORY|Failed to CUDA (?:m|c)alloc",
        r"error code(?: is|:) ?207001|(?:XPU|MPS backend|MUSA) out of memory",
        r"Ran out of memory in memory space hbm|RESOURCE_EXHAUSTED: Out of memory",  # XLA
        r"KV cache is needed|larger than the maximum number of tokens that can be stored in KV",
        r"No available memory for the cache blocks|Free memory on device .* is less than desired",
        r"Not enough memory\. Please try to increase --mem-fraction-static",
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
    sign("killed", SIGNAL, r"ActorDiedError: The actor died unexpectedly|WorkerCrashedError"),
    sign(
        "killed", SIGNAL, r"RayActorError: The actor died unexpectedly|terminated with signal SIG"
    ),
    sign("killed", SIGNAL, r"CalledProcessError: .* died with <Signals\.SIG(?:KILL|SEGV|BUS)"),
    sign(
        "exception",
        AFTERMATH,
        r"ChildFailedError|See root cause above|EngineDeadError|Pin memory thread exited",
        r"EOFError\s*$|I/O operation on closed file|BrokenProcessPool|ProcessExitedException",
        r"(?:CUDA|HIP) error: driver shutting down|SystemExit|CancelledError",
        r"CalledProcessError: Command '.*(?:python|torchrun|deepspeed)|Engine process failed to",
        r"WorkerProc initialization failed|ActorDiedError: The actor died because of an error",
        r"Server process exited with code",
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
        r"RPC call to \w+ timed out|RayChannelTimeoutError",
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
        r"ImportError: .*undefined symbol|cannot open shared object file",
        r"ImportError: .*version `\w{1,20}[\d.]{1,9}' not found|GatedRepoError|RepositoryNotFound",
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
        r"without also enabling sequence parallelism|fused_weight_gradient_mlp_cuda module is not",
        r"No dot product attention (?:backend|support)|NVTE_\w+_ATTN set to \d, but expected",
        r"Expandable segments are not compatible|User-specified max_model_len",
    ),
)
# A check that fails in one of these files is Megatron refusing the configuration.
VALIDATORS = re.compile(
    rb"(?:arguments|_config|parallel_state|_calculator|_param_scheduler)\.py\", line"
)
ASSERTS_A_SETTING = re.compile(rb" *assert (?:not )?(?:self\.)?(?:config|args)\.")
