"""The kinds of failure, as data. Patterns are regular expressions, and ignore case.

Order matters: the first kind that matches an error wins, so a kind comes before any whose words its
messages may contain.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Clue:
    """A line elsewhere in the log that gives the reason for a vague error."""

    line: str
    #: The errors that it can explain.
    explains: str
    #: Kinds that it corrects, besides the vague ones.
    corrects: tuple[str, ...] = ()


@dataclass(frozen=True)
class Kind:
    id: str
    explanation: str
    advice: str
    #: Sought in "Name: message".
    messages: tuple[str, ...] = ()
    #: Sought in "Name @ file:function: source" of the innermost frames, when no kind knows the message.
    frames: tuple[str, ...] = ()
    #: Lines that tell of this death with no exception. These are case-sensitive, unlike the others.
    deaths: tuple[str, ...] = ()
    clues: tuple[Clue, ...] = ()
    #: The signal that ends a process in this way.
    signal: int | None = None


_GPU_ERROR = r"cuda|cublas|cudnn|cusolver|cusparse|cufft|nccl|triton|AcceleratorError|an engine|SIGABRT|abort"
_NO_GPU_ERROR = r"^(?:Runtime|Assertion|Value|Exception|Dist|Misconf).{0,300}(?:cuda|gpu|nccl|nvml|bf16)"
_LOST_WORKER = r"DataLoader worker|nccl|DistBackendError|SIGBUS|bus error|EOFError|ConnectionReset"
_NOT_FINITE = (
    r"(?<![\w/])(?:nans?|infs?|infinite|infinity|non-? ?finite|not finite)"
    # Not in a name, and not in a count of none.
    r"(?!\w|/(?!inf|nan)|[\w ]{0,16}[:=] {0,8}(?:0\b|False))"
)
_TRAINED_VALUE = r"(?:loss|grad|norm\b|logits|weights|activations|training|outputs?\b|tensor)"


def _died_of(number: int, name: str, description: str) -> tuple[str, ...]:
    """How shells, launchers and schedulers say that a signal ended a process."""
    return (
        rf"^{description}(?: \(core dumped\))?(?:$|: {number}$| {{2,}}\S)",
        rf"(?:line \d+: +\d+|^\[\d+\][+-]? +(?:\d+ )?|: task \d[\d,-]*:) +(?i:{description})\b",
        rf"^(?:zsh|make(?:\[\d\])?): .{{0,200}}\b(?i:{description})\b",
        rf"Fatal Python error: {description}",
        rf"\b(?i:exit ?code|return ?code|exit status|exited with(?: code| status)?)"
        rf" {{0,3}}[:=]? ?(?:-{number}|{128 + number})\b",
        rf"Signal {number} \({name}\) received|(?:with|by|on) signal (?:{name}|{number})\b",
        rf"<Signals\.{name}: {number}>|code=(?:killed|dumped), status={number}/",
    )


NONE = Kind("none", "Nothing in the log shows a failure.", "")

UNKNOWN = Kind(
    "unknown",
    "The job failed, but not in a way that the catalogue knows.",
    "Read the end of the log with `orchestrator logs --tail 100 RUN`. `orchestrator src locate MESSAGE` "
    "finds the line that raises a message, and `orchestrator doctor` checks the target.",
    # Faults of the machine, the network or a library, which are not to be blamed on the job's code.
    messages=(
        r"CUDA (?:driver )?error|CUBLAS_STATUS|CUDNN_STATUS|cuDNN error|cusolver error|Triton Error|\bECC\b",
        r"INTERNAL ASSERT FAILED|unable to find an engine|^(?:AcceleratorError|SystemError|SystemExit)",
        r"^(?:InductorError|BackendCompilerFailed|InternalTorchDynamoError|LoweringException)",
        r"^(?:KeyboardInterrupt|SignalException|ChildFailedError|ProcessExitedException|CalledProcessError)",
        r"^(?:\w*Connection\w*Error|BrokenPipeError|\w*Timeout\w*|\w*HTTPError|URLError|SSLError|gaierror)",
        r"Input/output error|Stale file handle|DataLoader (?:worker|timed out)|^BrokenProcessPool",
        r"^(?:\w*Actor\w*Error|EngineDeadError)|died unexpectedly|abruptly died",
    ),
    deaths=(
        r"^(?:Aborted|Illegal instruction|Floating point exception|Terminated)(?: \(core dumped\))?$",
        r"line \d+: +\d+ (?:Aborted|Illegal instruction|Floating point exception)",
        r"^Fatal Python error: |^Extension modules: |^terminate called (?:without|recursively)",
        r"failed \(exitcode: -?[1-9]|exits with return code = -?[1-9]|^\S+ exited with code [1-9]",
        r"^srun: error: .{0,200}Exited with exit code|\*\*\* (?:JOB|STEP) .{0,100} CANCELLED AT",
    ),
)

USER_ERROR = Kind(
    "user-error",
    "The job's own code, data or configuration raised an ordinary exception.",
    "Start at the deepest frame in your own code. If a library raised the message, "
    "`orchestrator src locate MESSAGE --package NAME` shows the condition behind it.",
)

#: The same id, in words that fit a failure with no traceback.
BAD_SETTING = Kind(
    USER_ERROR.id,
    "The trainer refused its settings, or a file that they name.",
    "Correct what its message names, and run it again.",
)

DEADLOCK = Kind(
    "deadlock",
    "The job hangs: its threads wait for each other, and none can go on.",
    "`orchestrator stacks RUN` shows where each thread waits. Take locks in one order everywhere, and give "
    "queues, joins and barriers a timeout. If threads use torch.compile, run forward and backward once for "
    "every shape, one thread at a time, before they work together: a backward compiles lazily on the "
    "autograd thread, and needs the compile lock that another thread may hold while it waits for autograd.",
    messages=(r"^_?DeadlockError|deadlock detected",),
)

HOST_OOM = Kind(
    "host-oom",
    "The job or one of its workers was killed with SIGKILL, or was refused memory. Most likely RAM ran out.",
    "Use fewer DataLoader workers, load weights straight to the GPU, and look for lists that grow every "
    "step. Files in /dev/shm count against a container's memory. To raise the limit, run `pct set VMID "
    "--memory MIB` on the node.",
    messages=(
        r"killed by signal: Killed|\bSIGKILL\b|exit ?codes? ?[:=]? ?(?:-9|137)\b|exit status (?:-9|137)\b",
        r"^_?(?:Array)?MemoryError|DefaultCPUAllocator: (?:can't allocate|not enough) memory|bad_alloc",
        r"\[Errno 12\]|Cannot allocate memory|node (?:was )?running low on memory|OOM killer",
    ),
    deaths=(
        *_died_of(9, "SIGKILL", "Killed"),
        r"Detected \d+ oom[-_]kill event|[Oo]ut of memory: Kill(?:ed)? process|\bOOMKilled\b(?!\W{1,4}false)",
        r": task \d[\d,-]*: Out Of Memory|Exceeded job memory limit|killed by the OOM killer",
    ),
    signal=9,
)

KINDS = (
    Kind(
        "fx-trace-race",
        "A compiled function was called while FX was tracing. The flag that says so is shared by the whole "
        "process, so one thread that compiles makes compiled calls fail in all the others.",
        "Compile nothing while other threads run: fix the shapes, warm up forward and backward one thread at "
        "a time, then forbid recompiling. Or use one process per GPU. With a single thread, trace the "
        "uncompiled module. `orchestrator src locate MESSAGE` shows the raise and the flag.",
        messages=(
            r"using FX to (?:symbolically|torch\.jit\.) ?trace",
            r"symbolically trace a dynamo-optimized",
        ),
    ),
    Kind(
        "recompile-limit",
        "Dynamo recompiled one function so often that it reached its limit, and it was not allowed to fall "
        "back to eager mode.",
        "Run with TORCH_LOGS=recompiles to see which guard fails. Pad to a few fixed shapes, mark the "
        "varying dimension dynamic, and pass changing numbers as tensors. Raise "
        "torch._dynamo.config.recompile_limit only if the variants are really few.",
        messages=(
            r"RecompileLimit|CacheLimit(?:Exceeded|Hit)|^RecompileError|recompile limit",
            r"(?:recompile|cache_size)_limit(?: \(\d+\))? (?:reached|exceeded|hit)|hit config\.\w+_limit",
            r"Detected recompile when torch\.compile stance",
        ),
        clues=(Clue(r"hit config\.\w*(?:recompile|cache_size)_limit", r"Hard failure|too many recompil"),),
    ),
    Kind(
        "cudagraph-overwrite",
        "An output of a CUDA graph was read after a later replay had reused its memory.",
        "Clone the outputs that must outlive the next call, outside the compiled function, or call "
        "torch.compiler.cudagraph_mark_step_begin() before each step. Gradient accumulation may need a "
        "mode without CUDA graphs, such as max-autotune-no-cudagraphs.",
        messages=(r"output of CUDAGraphs that has been overwritten", r"overwritten by a subsequent run"),
    ),
    Kind(
        "cudagraph-thread",
        "torch.compile's CUDA graphs were used from a thread that lacks their thread-local state. Only the "
        "thread that imported them, and autograd's threads, have it.",
        'Call functions compiled with mode="reduce-overhead" or "max-autotune" from the main thread only. '
        "In other threads use the default mode, or capture a torch.cuda.CUDAGraph for each by hand.",
        messages=(r"_is_key_in_tls|tree_manager_(?:containers|locks)",),
        frames=(r"_is_key_in_tls", r"cudagraph_trees\.py:get_obj\b"),
    ),
    Kind(
        "triton-resources",
        "A Triton kernel needs more on-chip shared memory or registers than this GPU has. GPU memory is not "
        "full, and a smaller batch will not help.",
        "Lower the kernel's block sizes or num_stages. For flex_attention pass kernel_options such as "
        '{"BLOCK_M": 32, "BLOCK_N": 32}, and BLOCK_M1, BLOCK_N1, BLOCK_M2 and BLOCK_N2 for the backward. '
        "A smaller head size or 16-bit inputs also need less.",
        messages=(
            r"OutOfResources[:(]|out of resource: |Required: \d+,? Hardware limit",
            r"too many resources requested for launch|uses too much shared (?:data|memory)",
            r"Register allocation failed|Insufficient registers|No valid triton configs\.?$",
        ),
        clues=(Clue(r"out of resource: ", r"NoValidChoices|No valid triton|No choices"),),
    ),
    Kind(
        "gpu-arch-unsupported",
        "The installed build of torch, or of an extension, has no kernels for this GPU's architecture.",
        "Compare torch.cuda.get_arch_list() with torch.cuda.get_device_capability(). Install a build that "
        "lists this GPU and run `orchestrator env sync`; rebuild extensions with TORCH_CUDA_ARCH_LIST set.",
        messages=(
            r"no kernel image is available|NoKernelImage|NO_BINARY_FOR_GPU|invalid device function",
            r"is not compatible with the current PyTorch|STATUS_(?:NOT_SUPPORTED_)?ARCH_MISMATCH",
            r"sm_\w+'? is not (?:defined for option|a recognized processor)|Unsupported gpu architecture",
            r"invalid value for --gpu-architecture|Unknown CUDA arch|GPUTooOld|too old to be supported by",
            r"only supports (?:Ampere|Turing|Hopper)|requires \.target sm_|is too (?:old|new)\)",
            r"(?:requires?|only supported on|minimum).{0,60}(?:compute|CUDA) capability",
        ),
        clues=(
            Clue(
                r"is not compatible with the current PyTorch|no longer supports this GPU|no kernel image is"
                r"|which is of (?:cuda|compute) capability|is not defined for option 'gpu-name'",
                r"CUDA error|cublas|cudnn|Triton|an engine|ptxas|unhandled cuda",
                corrects=("compile-toolchain",),
            ),
        ),
    ),
    Kind(
        "driver-mismatch",
        "The NVIDIA kernel driver and the CUDA libraries are of versions that do not work together.",
        "`orchestrator doctor` compares them. A container's NVIDIA libraries must match the node's module "
        "(/proc/driver/nvidia/version) to the last digit: install that version in the container, without "
        "kernel modules. After an upgrade, reboot the node. If the driver is too old for torch, upgrade it "
        "or install a torch built for an older CUDA.",
        messages=(
            r"Driver/library version mismatch|LibRmVersionMismatch",
            r"RM has detected an NVML/RM version mismatch|forward compatibility was attempted",
            r"unsupported display driver / cuda driver|\bError 80[34]\b|driver on your system is too old",
            r"driver version is insufficient|Insufficient_?Driver|SYSTEM_?DRIVER_?MISMATCH",
            r"COMPAT_?NOT_?SUPPORTED_?ON_?DEVICE|NVRM: API mismatch",
            r"PTX was compiled with an unsupported toolchain|does not match DSO version",
            r"requires a newer (?:CUDA )?driver|not supported in the installed CUDA driver",
            r"unsatisfied condition: cuda>=|undefined symbol: (?-i:nvmlDevice|cu[A-Z])",
        ),
        clues=(
            Clue(
                r"Driver/library version mismatch|\bError 80[34]\b|driver on your system is too old"
                r"|driver version is insufficient|NVRM: API mismatch",
                _NO_GPU_ERROR,
                corrects=("no-cuda-device",),
            ),
        ),
    ),
    Kind(
        "device-assert",
        "An assertion failed inside a CUDA kernel, usually for an index or a label out of range. Kernels run "
        "asynchronously, so the traceback may point at a later, innocent call.",
        "Check token ids against the embedding's size, labels against the number of classes, and positions "
        "against the longest length. Run with CUDA_LAUNCH_BLOCKING=1, or one batch on the CPU, to find the "
        "line.",
        messages=(r"device-side assert triggered|cudaErrorAssert|CUDA_ERROR_ASSERT",),
        deaths=(r"thread: \[\d+, ?\d+, ?\d+\],? Assertion [`'].{0,400} failed",),
        clues=(
            Clue(
                r"thread: \[\d+, ?\d+, ?\d+\],? Assertion|\.cuh?:\d+: .{0,300}Assertion `",
                _GPU_ERROR,
                corrects=("illegal-memory-access",),
            ),
        ),
    ),
    Kind(
        "illegal-memory-access",
        "A CUDA kernel touched memory that it does not own. The error surfaces at a later call, often in "
        "NCCL, which is not at fault.",
        "Run with CUDA_LAUNCH_BLOCKING=1 or under compute-sanitizer to find the kernel. Suspect custom and "
        "Triton kernels, tensors on another GPU, and tensors of more than 2**31 elements. If the place "
        "varies, look for Xid errors in the node's kernel log.",
        messages=(
            r"illegal memory access|Illegal_?Address|misaligned address|Warp Illegal|invalid program counter",
            r"CUDA error: unspecified launch failure|operation not supported on global/shared address space",
        ),
        clues=(Clue(r"illegal memory access was encountered", _GPU_ERROR),),
    ),
    Kind(
        "shm-exhausted",
        "Shared memory (/dev/shm) ran out. DataLoader workers and NCCL pass their data through it.",
        "Use fewer workers or a smaller prefetch_factor, and delete what dead jobs left in /dev/shm; "
        "`orchestrator doctor` shows its size. In a Proxmox container its contents count against the memory "
        "limit, which `pct set VMID --memory MIB` raises. Under Docker, pass --shm-size.",
        messages=(
            r"signal: Bus error|\bSIGBUS\b|(?:insufficient|out of) shared memory",
            r"unable to (?:write to|resize|mmap \d+ bytes from) file </torch_",
            r"unable to allocate shared memory|(?:creating|attaching to) shared memory segment",
            r"failed to extend /dev/shm|posix_fallocate failed|/dev/shm.{0,200}No space left",
            r"No space left.{0,200}/dev/shm|(?:space|room) (?:in|on) /dev/shm",
        ),
        frames=(r"^OSError @ .*multiprocessing/(?:synchronize|shared_memory|heap)\.py:.*No space",),
        deaths=_died_of(7, "SIGBUS", "Bus error"),
        clues=(
            Clue(
                r"Unexpected bus error encountered|creating shared memory segment|failed to extend /dev/shm"
                r"|posix_fallocate failed|unable to write to file </torch_|unable to allocate shared memory",
                _LOST_WORKER + r"|DataLoader timed out",
            ),
        ),
        signal=7,
    ),
    Kind(
        "too-many-open-files",
        "The process ran out of file descriptors. Each tensor that comes from a DataLoader worker holds one "
        "for as long as it lives.",
        "Clone or convert the batches that you keep, close files, or call "
        'torch.multiprocessing.set_sharing_strategy("file_system"). To raise the limit use `ulimit -n`, or '
        "lxc.prlimit.nofile in the container's configuration.",
        messages=(r"Too many open files|\[Errno 2[34]\]|received 0 items of ancdata|\bEMFILE\b",),
        clues=(
            Clue(r"Too many open files|received 0 items of ancdata", _LOST_WORKER + r"|Pin memory|Timeout"),
        ),
    ),
    Kind(
        "disk-full",
        "A file could not be written, most likely for lack of space or quota.",
        "`orchestrator doctor` shows free space, and `orchestrator gc` frees what old runs hold. Keep fewer "
        "checkpoints, move runs_dir, HF_HOME and TMPDIR to a larger volume, or grow the disk with "
        "`pct resize VMID rootfs +20G`. The file that was being written is incomplete.",
        messages=(
            r"No space left on device|(?:Disk )?quota exceeded|\[Errno (?:27|28|122)\]|File too large",
            r"PytorchStreamWriter failed|unexpected pos \d+ vs \d+|basic_ios::clear|StorageFull|\bENOSPC\b",
            r"not enough (?:free )?(?:disk )?space|disk is full|\d+ requested and \d+ written",
        ),
        deaths=(r"^File size limit exceeded|line \d+: +\d+ File size limit exceeded",),
        clues=(Clue(r"No space left on device|Disk quota exceeded", r"OSError|CalledProcess|I/O|write|sav"),),
        signal=25,
    ),
    Kind(
        "cuda-oom",
        "GPU memory ran out.",
        "Lower the batch size or the sequence length, and accumulate gradients; use bf16 or activation "
        "checkpointing. If much is reserved but unallocated, set "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True. `orchestrator targets` shows whether something "
        "else holds the GPU.",
        messages=(
            r"(?:CUDA|HIP|GPU)\b.{0,40}out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation",
            r"STATUS_ALLOC_FAILED|OOM when allocating|RESOURCE_EXHAUSTED: Out of memory",
            r"Error 2: out of memory",
            r"^(?:CUDA)?OutOfMemoryError(?!.{0,200}(?:low on memory|of the memory on node))",
            r"Failed to CUDA c?alloc|No available memory for the cache blocks",
            r"Free memory on device .{0,80} is less than|than the available KV cache memory",
            r"No executable batch size found|cudaMalloc failed",
        ),
        clues=(Clue(r"Cuda failure.{0,10}out of memory|Failed to CUDA c?alloc", r"nccl"),),
    ),
    Kind(
        "compile-toolchain",
        "torch.compile and Triton build small C and C++ modules at run time. The compiler, the Python "
        "headers or a library to link with is missing.",
        "In the container, run `apt install build-essential python3-dev` (the -dev package of the Python "
        "that the job uses), or point CC and CXX at a compiler. `orchestrator doctor` tries a build.",
        messages=(
            r"InvalidCxxCompiler|No working C\+\+ compiler|Failed to find (?:a )?C(?:\+\+)? compiler",
            r"\w\.h'?:? (?:No such file|file not found)|cannot find -l\w|libcuda\.so cannot found",
            r"CppCompileError|Compiler: \S+ is not found|Ninja is required",
            r"CUDA_HOME (?:environment variable is not set|does not)",
            r"No such file or directory: '(?:[^']{0,200}[/-])?(?:g?cc|[gc]\+\+|clang\+{0,2}|nvcc|ninja)'",
            r"Command '\['(?:[^']{0,200}[/-])?(?:gcc|g\+\+|cc|c\+\+|clang\+{0,2})(?:-\d+)?',",
            r"'which', 'c\+\+'|cannot execute .cc1|error trying to exec .cc1",
            r"(?:gcc|g\+\+|c\+\+|nvcc): (?:command )?not found",
        ),
        frames=(
            r"(?:FileNotFound|Permission|CalledProcess)Error @ .*(?:triton/runtime/build|cpp_builder)\.py",
        ),
        clues=(
            Clue(
                r"\w\.h'?:? (?:No such file|file not found)|cannot find -l\w|cannot execute .cc1"
                r"|(?:gcc|g\+\+|c\+\+|nvcc): (?:command )?not found",
                r"CalledProcessError|Compil|Inductor|building extension|ninja",
            ),
        ),
    ),
    Kind(
        "no-cuda-device",
        "No GPU is visible, or CUDA cannot start. In a container, /dev/nvidia-uvm is often missing or has a "
        "stale major number even though nvidia-smi works.",
        "Run `orchestrator doctor`, and check that the run asked for enough GPUs (--gpus) and that torch is "
        "a CUDA build. Pass /dev/nvidiaN, /dev/nvidiactl and /dev/nvidia-uvm with `pct set VMID --devN "
        "PATH`. After a reboot, `nvidia-modprobe -u -c 0` on the node creates the last.",
        messages=(
            r"No CUDA GPUs are available|no CUDA-capable device|Found no NVIDIA driver|CUDA unknown error",
            r"CUDA driver initialization failed|Unexpected error from cudaGetDeviceCount",
            r"invalid device ordinal|CUDA_ERROR_NO_DEVICE|cudaErrorNoDevice",
            r"device\(s\) is/are busy or unavailable|cuInit\b|not compiled with CUDA enabled",
            r"torch\.cuda\.is_available\(\) is False|device_count\(\) is 0",
            r"\bno (?:\w+ )?(?:GPUs?|CUDA devices?)(?: \w+){0,2} (?:found|available|detected|visible)",
            r"\b(?:CUDA|GPUs?)(?: device)? (?:is |are )?(?:not available|unavailable|required|not found)",
            r"No supported gpu backend|machine only has: \[\]|accelerator is not available|0 active drivers",
            r"couldn't communicate with the NVIDIA driver|Failed to initialize NVML",
            r"NVMLError_(?:Driver|Lib|Unk)|libcuda\.so(?:\.1)?: cannot open|/dev/nvidia",
            r"Failed to infer device type|Invalid CUDA 'device=",
            r"(?:cannot|could not|can't) (?:find|access) (?:\w+ ){0,2}(?:GPU|CUDA device|accelerator)",
            r"(?:requires|needs) (?:a |at least one )?(?:CUDA|GPU)(?: device| GPU)?(?:\.|,|$)",
            r"not able to use GPU|device >= 0 && device < num_gpus|cuda runtime error \((?:30|38|100|999)\)",
        ),
        frames=(r"assert torch\.cuda\.(?:is_available|device_count)", r"torch\._C\._cuda_init\(\)"),
        clues=(
            Clue(
                r"CUDA initialization: |Can't initialize NVML|nvidia-uvm.{0,20}No such file"
                r"|No devices were found"
                r"|couldn't communicate with the NVIDIA driver|Failed to initialize NVML",
                _NO_GPU_ERROR,
            ),
        ),
    ),
    HOST_OOM,
    Kind(
        "segfault",
        "The process crashed in native code, with SIGSEGV.",
        "Run with PYTHONFAULTHANDLER=1 to see the Python frame. Suspect an extension built for another "
        "version of torch or numpy, and libraries that do not survive a fork: try num_workers=0.",
        messages=(r"Segmentation fault|\bSIGSEGV\b|exit ?codes? ?[:=]? ?(?:-11|139)\b|exit status 139\b",),
        deaths=(
            *_died_of(11, "SIGSEGV", "Segmentation fault"),
            r"Caught signal 11 |\*\*\* SIGSEGV |Signal: Segmentation fault|Segfault encountered",
            r"segfault at \w+ ip|Windows fatal exception: access violation",
        ),
        clues=(Clue(r"Unexpected segmentation fault encountered", _LOST_WORKER),),
        signal=11,
    ),
    Kind(
        "import-error",
        "A module or a shared library is missing, or was built for another version of torch, CUDA or Python.",
        "Check that the run used the environment you meant (--venv), and install what is missing with "
        "`orchestrator env sync`. For an undefined symbol, rebuild the extension against the installed "
        "torch.",
        messages=(
            r"\b(?:ImportError|ModuleNotFoundError|PackageNotFoundError|DistributionNotFound)\b",
            r"No module named|undefined symbol|cannot open shared object file|version `\w+_[\d.]+' not found",
            r"Failed to import |binary incompatibility|compiled using NumPy 1|_ARRAY_API not found",
            r"Numpy is not available|operator torchvision::\w+ does not exist|Couldn't load custom C\+\+ ops",
            r"TritonMissing|compiled with different CUDA (?:major )?versions|Cannot find a working triton",
            r"Could not load (?:this )?lib",
        ),
        deaths=(
            r": error while loading shared libraries: |: symbol lookup error: ",
            r"python[\d.]*: No module named |python[\d.]*: Error while finding module",
            r"^Could not load library lib|^Invalid handle\. Cannot load symbol",
        ),
        clues=(Clue(r"Could not load library libcu|Unable to load any of \{libcu", _GPU_ERROR),),
    ),
    Kind(
        "flex-attention-constraint",
        "flex_attention refused its inputs: the block mask's lengths, the head size or the block size.",
        "Build the block mask for exactly the query and key lengths of the call, and again when they change. "
        "Use a head size that is a power of two and at least 16, and a BLOCK_SIZE that the kernel's tiles "
        "divide, such as 128.",
        messages=(
            r"block_mask was created for|block_mask\.shape|block size must be divisible by BLOCK_[MN]",
            r"NYI: (?:Currently non power of 2 embedding|embedding dimension of the query)",
            r"SPARSE_\w+_BLOCK_SIZE|Q seqlen must be smaller than the block_mask|KV seqlen must be smaller",
            r"FlexAttention (?:is|does)",
            r"Expect (?:query and key/value to have the same|number of query heads)|sliced BlockMask",
            r"must be divisible by (?:Q|KV)_BLOCK_SIZE|NYI: query, key, and value must be 4D",
            r"flex[ _]?attention\b.{0,80}(?:head[ _]?(?:dim|size)|block[ _]size|power of (?:2|two))",
            r"query heads sharing the same KV head must be power of 2",
        ),
        frames=(
            r"^(?:Value|Assertion|NotImplemented)Error @ [^@]*attention/flex_attention\.py:",
            r"^(?:Value|Assertion)Error @ [^@]*_inductor/kernel/flex",
        ),
        clues=(Clue(r"target: flex_attention", r"LoweringException: (?:Value|Assert|NotImpl|NoValid)"),),
    ),
    Kind(
        "checkpoint-load",
        "A checkpoint could not be read: it is cut short or corrupt, or weights_only refused what is in it.",
        "Compare the file's size with the original's, and fall back on an earlier checkpoint. Save under a "
        "temporary name and rename, so that a crash leaves no half file. If weights_only refused a class "
        "that you trust, allow it with torch.serialization.add_safe_globals.",
        messages=(
            r"PytorchStreamReader failed|Weights only load failed|WeightsUnpickler",
            r"Unsupported global: GLOBAL|UnpicklingError|invalid load key|pickle data was truncated",
            r"Invalid magic number|file might be corrupt|while deserializing header|HeaderToo(?:Large|Small)",
            r"MetadataIncompleteBuffer|InvalidHeader(?:Deser|Len)|Unable to load weights from",
            r"storage has wrong (?:byte )?size|Cannot use ``weights_only=True``",
            r"checkpoint.{0,80} (?:corrupt|truncated)|(?:corrupt|truncated)\w* checkpoint",
            r"file in archive is not in",
        ),
        frames=(
            r"^(?:EOFError|OSError|RuntimeError|BadZipFile|UnicodeDecodeError|error|ValueError|KeyError|"
            r"IndexError)"
            r" @ .*torch/(?:serialization\.py:(?:load|_load|_legacy_load)\b|_weights_only_unpickler)",
        ),
    ),
    Kind(
        "autograd-inplace",
        "A tensor that the backward pass needs was changed in place.",
        "Run once under torch.autograd.set_detect_anomaly(True) to see which forward operation saved it. "
        "Replace +=, item assignment or inplace=True after that point, or clone first. Call optimizer.step() "
        "only after every backward that uses those weights.",
        messages=(
            r"modified by an in-?place operation",
            r"(?:is being|has been) (?:used in an in-place|modified inplace)",
        ),
    ),
    Kind(
        "nan-loss",
        "The job stopped because the loss or the gradients were no longer finite.",
        "Find the first bad step with `orchestrator metrics RUN`. Prefer bf16 to fp16, lower the learning "
        "rate, clip gradients, and look for batches with every label masked. "
        "torch.autograd.set_detect_anomaly(True) names the operation.",
        messages=(
            r"loss scale already at minimum|Minimum loss scale reached|returned nan values",
            r"^FloatingPointError",
            rf"{_TRAINED_VALUE}.{{0,80}}{_NOT_FINITE}|{_NOT_FINITE}.{{0,80}}{_TRAINED_VALUE}",
            r"(?:loss|training|model) (?:has |is )?(?:diverg|explod)|(?-i:^\w*(?:NaN|Nan|NonFinite)[A-Z]\w+)",
            r"found invalid values: tensor\(\[+ ?nan|\bnan (?:detected|encountered|found)",
        ),
        frames=(r"assert (?:not )?.{0,40}(?:isnan|isfinite|isinf)\(",),
    ),
    Kind(
        "tensor-mismatch",
        "Tensors that meet in one operation disagree in shape, dtype or device.",
        "Print the shape, dtype and device of each operand at the deepest frame in your own code. If the "
        "error comes from a DataLoader's collate step, the samples differ in size: pad them in a "
        "collate_fn.",
        messages=(
            r"shapes cannot be multiplied|size of tensor \w+ \(\w+\) must match|Sizes of tensors must match",
            r"(?:size|shape|dtype|dimension|device)s? mismatch|mismatch in (?:shape|dtype|size)",
            r"is invalid for input|expects each tensor to be equal size|resize storage that is not resizable",
            r"should be of equal size",
            r"(?:must|should|to) (?:have|be(?: of| on)?) (?:the )?same "
            r"(?:dtype|type|device|size|shape|number of dim)",
            r"Expected all tensors to be on|expected (?:scalar type|dtype|m(?:at)?1 and|device|object of)",
            r"Input type \(.{1,60}\) and (?:weight|bias) type|Found dtype \w+ but expected",
            r"can't be cast to the desired|to have \d+ channels, but got",
            r"Expected (?:input batch_size|target size|hidden(?:\[\d\])? size)",
            r"(?:target|input) size \(.{0,80}(?:must be the same|is different)|expanded size of the tensor",
            r"(?:match the|not be|cannot be) broadcast|do(?:es)? not broadcast|Given normalized_shape=",
            r"Dimension out of range|Expected \d+-?D(?:imensional)? .{0,60}(?:input|tensor)",
            r"Expected size for first two dimensions|shape of the mask .{0,80} does not match",
            r"Expected tensor for argument|must be equal to input_size|indices should be either on cpu",
            r"is on \S+, different from other tensors|is not on the expected device",
            r"source and destination dtypes match|inconsistent tensor size",
            r"and input tensors are not at the same|can't convert cuda:\d+ device type tensor",
            r"Unhandled FakeTensor Device Propagation|same reduction dim|0D or 1D target tensor expected",
            r"dimensions in the tensor input does not match|Attempting to broadcast",
            r"expected sequence of length \d+ at dim|batched tensors with the same length",
            r"in shape .{0,80}looks incorrect|running_mean should contain \d+ elements",
            r"too many indices for tensor|Expected a '\w+' device type for",
            r"should be (?:\w+ )?on the same device|mixed dtype|must match mat2",
            r"expected .{0,40}(?:dtype|Tensor).{0,30} but (?:got|found)",
            r"not implemented for '(?:Half|Long|Int|Float|BFloat16|Double|Bool|Byte)'",
            r"only supports? fp16 and bf16",
            r"Expected \w+ (?:to be )?.{0,30}(?:shape|size|device).{0,60}but (?:got|found)",
            r"invalid gradient at index",
            r"^RuntimeError: (?=.{0,200}(?:\bsizes\b|shape|dimension|\bdims?\b|dtype|\dD tensor))"
            r".{0,200}(?:match|but got|must be|expected|should be|multiply up|be smaller)",
            r"used as indices must be|input dtype .{0,40} does not match|was expecting embedding dimension",
            r"must have the same number of spatial dimensions|found one of them on device",
            r"Tensor on device \S+ is not|cannot be accessed from Triton \(cpu tensor",
        ),
    ),
    DEADLOCK,
    Kind(
        "nccl-failure",
        "A collective operation timed out or failed, and this log shows no deeper cause. Usually one rank "
        "died, hung, or took another path through the code.",
        "Read the logs of the other ranks, and use `orchestrator stacks RUN` while it hangs. Every rank must "
        "call the same collectives in the same order, with as many batches. Raise the timeout if one rank "
        "evaluates or saves alone. NCCL_DEBUG=INFO shows faults of the network.",
        messages=(
            r"\bNCCL\b.{0,40}(?:error|abort|time|fail)|(?-i:nccl[A-Z]\w+)|ProcessGroupNCCL|WorkNCCL",
            r"^Dist(?:Backend|Network|Store)Error|collective operation timeout|monitoredBarrier",
            r"gloo/transport|Connection closed by peer",
            r"Timed out (?:waiting \d+ms|initializing process group)",
        ),
        frames=(r"^RuntimeError @ [^@]*distributed_c10d\.py:\w+: work\.wait\(\)",),
        deaths=(
            r"Watchdog caught collective operation timeout",
            r"watchdog (?:thread terminated with exception|got stuck)",
            r"To avoid data inconsistency, we are taking the entire process down|Heartbeat monitor timed out",
            r"(?:failed, |Test )NCCL (?:error|failure)",
        ),
    ),
    UNKNOWN,
    USER_ERROR,
    NONE,
)

BY_ID = {kind.id: kind for kind in KINDS}
