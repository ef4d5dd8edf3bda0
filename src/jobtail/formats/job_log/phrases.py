"""Which finding a decisive line is. The first pattern that matches wins, in capitals or not."""

from jobtail.formats.job_log.rules import CRASH
from jobtail.model.findings import Finding

_PATH = r"(?P<subject>[^\s'\"`\u2018\u2019:]+)"
_QUOTED = r"['\"`\u2018](?P<subject>[^'\"`\u2019]{1,300})['\"`\u2019]"
_SIZE = r"(?P<subject>[\d.]+ ?(?:[KMGTP]i?[Bb]|bytes))"
_CANNOT = r"(?:cannot|can't|could not|couldn't|unable to|fail(?:ed)? to)"

# A pattern that names a subject stands before those of its finding that do not.
PHRASES: tuple[tuple[Finding, *tuple[str, ...]], ...] = (
    # These come first, as the name that they quote may hold any of the other phrases.
    ("missing_file", rf"No such file or directory(?::|, open) {_QUOTED}"),
    ("permission_denied", rf"Permission denied: {_QUOTED}"),
    ("disk_full", rf"(?:quota exceeded|No space left on device): {_QUOTED}"),
    ("missing_package", rf"(?:No module named|no package called|distribution found for) ['\u2018\"]?{_PATH}"),
    (
        "gpu_out_of_memory",
        rf"(?:(?:CUDA|HIP) out of|out of GPU) memory\.? Tr\w+ to allocate {_SIZE}",
        r"(?:cuda|\bhip|gpu|device memory).{0,60}out.?of.?memory|out of (?:GPU|device) memory",
        r"OOM when allocating|RESOURCE_?EXHAUSTED|_STATUS_ALLOC_FAILED|cupy.*OutOfMemory",
        r"cudaErrorMemoryAllocation",
    ),
    (
        "out_of_memory",
        rf"(?:(?:Unable|tried|failed) to allocate|vector of size|allocati(?:on of|ng)) {_SIZE}",
        rf"MemoryError|bad_alloc|out.of.memory|{_CANNOT} (?:allocate|reserve) .{{0,20}}(?:memory|space)",
        r"(?:insufficient|not enough) (?:virtual )?memory|exceeded .{0,10}memory|maximum array size",
        r"killed by signal: Killed|SIGKILL|excessive memory|(?:memory allocation|malloc) failed",
    ),
    ("disk_full", r"disk quota exceeded|No space left on device|\[Errno (?:28|122)\]"),
    (
        "file_system",
        r"Stale (?:NFS )?file handle|(?:Input/output|Remote I/O) error(?!:)|transport endpoint",
        r"unable to lock file|No locks available",
    ),
    ("licence", r"(?<![/\w'])licen[sc](?:e[sd]?|ing)\b(?![/.]\w)|FlexNet|FLEXlm"),
    (
        "missing_library",
        r"(?P<subject>[\w.+-]{1,100}\.so[.\d]*): cannot open shared object",
        rf"version {_QUOTED} not found",
        rf"undefined symbol|error while loading shared|UnsatisfiedLink|{_CANNOT} load .*\.so\b",
    ),
    (
        "missing_package",
        r"Package (?P<subject>\w+) (?:not found in current path|.{0,60}not seem to be installed)",
        r"Can't locate (?P<subject>\S+) in @INC",
        r"(?:Module|Packages?|Distribution|Class)NotFound|NoClassDefFound|Cannot find module|load such file",
        r"ImportError.*(?:install|requires)|find a version that satisfies|package .{1,60} could not be found",
    ),
    (
        "gpu_unavailable",
        r"\bno (?:CUDA[- ]|HIP |NVIDIA |supported |compatible )*(?:GPUs?|capable device|driver)\b",
        r"CUDA_ERROR_NO_DEVICE|driver version is insufficient|driver on your system is too old",
        r"invalid device ordinal|busy or unavailable|is_available\(\) is False|not compiled with CUDA",
        r"CUDA driver initialization failed|(?:CUDA|GPU) (?:is )?not available|backend:? '(?:gpu|cuda)'",
        r"You requested gpu",
    ),
    ("gpu_error", r"\bECC error|CUDA error: |illegal memory access"),
    (
        "communication",
        r"\bNCCL\b|nccl\w+Error|\bgloo\b|Dist(?:Backend|Network|Store)Error|Rendezvous\w*Error",
        r"MPI_ERR_|The (?:server|client) socket has",
    ),
    (
        "gpu_error",
        r"\b(?:cuda|cuDNN|HIP) (?:runtime |unknown )?(?:error|failure)|CUDA_ERROR_|CU(?:BLAS|DNN)_STATUS_",
        r"GPUassert|fallen off the bus|fault by GPU|call to cu\w+ returned error",
    ),
    (
        "network",
        r"Name or service not known|failure in name resolution|(?:not|n't|unable to) resolve host",
        r"Network is unreachable|No route to host|Connection (?:refused|timed out)|Max retries exceeded",
        r"Connect(?:ion)?(?:Error|Timeout)|(?:URL|HTTP|SSL|Proxy)Error",
        rf"ReadTimeout|{_CANNOT} (?:connect|open URL)",
        r"UnknownHostException|IncompleteRead",
    ),
    (
        "permission_denied",
        rf"[ '\u2018]{_PATH}['\u2019]?(?:: |, probable reason ')Permission denied",
        r"Permission denied|PermissionError|Operation not permitted|Read-only file system",
    ),
    (
        "command_not_found",
        rf"(?:^| ){_PATH}: (?:command )?not found\.?$",
        rf"(?:command not found:|cannot run|\benv:) ['\u2018]?{_PATH}",
        r"executable file not found|Cannot run program",
    ),
    (
        "missing_file",
        rf"open (?:compressed )?file(?:: name =)? {_QUOTED}",
        rf"[ '\u2018\"]{_PATH}['\u2019\"]? ?(?:: |\()No such file",
        r"No such file|FileNotFound|NoSuchFile|cannot open the connection|Unable to access jarfile",
        r"No alias or index file",
        r"(?:(?:file|directory|folder|path)\b.{0,200}|\.\w{1,5}' )(?:does(?: not|n't) exist|not found)",
        rf"(?:{_CANNOT} (?:open|find|locate)|error opening) (?:.{{0,40}}(?:file|directory)|['\"]?/)",
    ),
    (
        "bad_arguments",
        r"(?:unrecognized|unknown|invalid|no such) (?:command.line )?(?:option|flag)",
        r"(?:Missing (?:option|argument)|unexpected argument|Invalid value for) ['\"][-A-Z]",
        r"arguments (?:are not used by|were not provided)|Could not override",
        r": +required (?:option|parameter)",
    ),
    ("crash", rf"{CRASH}|SIGSEGV|SIGBUS|SIGILL|SIGFPE|SIGABRT|Segmentation Violation"),
)
