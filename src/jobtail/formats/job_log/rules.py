"""What tools print when they fail. One row of RULES adds a tool.

RULES recognise a message by its shape, as healthy logs are full of alarming words. Only when a line has
proved decisive do PHRASES say which finding it is. In both tables the first row that matches wins.
"""

from enum import Enum, auto
from typing import NamedTuple

from jobtail.model.findings import Finding


class Weight(Enum):
    ENDING = auto()  # Slurm ended the job
    FATAL = auto()  # a program died of this
    ERROR = auto()  # a program may have died of this: it did if its work stops here
    MINOR = auto()  # scripts usually survive this
    ECHO = auto()  # a launcher or wrapper repeats a failure without its cause
    NOISE = auto()  # neither a failure nor a sign of work


ENDING, FATAL, ERROR, MINOR, ECHO, NOISE = Weight


class Rule(NamedTuple):
    tool: str
    weight: Weight
    pattern: str  # searched for in a line, after its rank's prefix
    finding: Finding | None = None  # without one, PHRASES decide
    reason_below: str | None = None  # the line is a header, and the reason is the next one that matches this


# Only a line that holds one of these, in lower case, is tried against the rules. That keeps a long log quick.
CLUES = (
    r"err|exce|fail|fatal|fault|warn|not|n't|no |unable|kill|abort|signal|sig[sbi]|cancel|denied|srun|slurm|"
    r"illegal|invalid|unre|unkn|unex|undef|memory|panic|termin|halt|bad |usage|critical|assert|caught|"
    r"corrupt|lost|died|refuse|all nodes|out of range|licen|\*\*\*|: [iwe] |^\S+: |^\+|^[iw]\d|^\[e::|^r\("
)

_TEXT = r"\w"
_SHELL = r"^\S+: (?:eval: )?(?:line )?\d+: "
_SLURM_END = r"\*\*\* (?:JOB|STEP) \S+ (?:ON \S+ )?CANCELLED AT "
_STAMP = r"^(?:[\[(]?[\d/:.,T +Z-]{8,40}[\])]?[ |:-]{0,3})?"
_CRASH = r"(?:Segmentation fault|Bus error|Illegal instruction|Floating point exception)"

RULES = (
    # Slurm. Its lines may be glued to a progress bar, and each version prefixes them differently.
    Rule("Slurm", ENDING, _SLURM_END + r"\S+ DUE TO TIME LIMIT", "time_limit"),
    Rule("Slurm", ENDING, _SLURM_END + r"\S+ DUE TO NODE FAILURE", "node_failure"),
    Rule("Slurm", ENDING, r"srun: error: Node failure on (?P<subject>\S+)", "node_failure"),
    Rule("Slurm", ENDING, r"\*\*\* JOB \S+ (?:ON \S+ )?CANCELLED AT ", "cancelled"),
    Rule(
        "Slurm", ENDING, r"Detected \d+ oom.kill event|srun: error: .{1,80}: Out Of Memory", "out_of_memory"
    ),
    Rule(
        "Slurm", ENDING, r"(?:Job|Step|StepId=) ?[\d.]+ exceeded (?:virtual )?memory limit", "out_of_memory"
    ),
    Rule("Slurm", ENDING, r"error: Exceeded (?:job|step) memory limit(?! at some point)", "out_of_memory"),
    Rule("Slurm", ERROR, r"Exceeded (?:job|step) memory limit at some point", "out_of_memory"),
    Rule("Slurm", ECHO, _SLURM_END, "cancelled"),  # a step is also cancelled when one of its ranks fails
    Rule("Slurm", FATAL, r"error: execve\(\): (?P<subject>.{1,300}): No such file", "command_not_found"),
    Rule("Slurm", FATAL, r"error: execve\(\): "),
    Rule(
        "Slurm",
        FATAL,
        r"^srun: (?:fatal: |unrecognized option|error: (?:Unable to (?:create|allocate|confirm)|Invalid "
        r"|Task launch for|Application launch failed|task \d+ launch failed))",
        "step_launch",
    ),
    Rule(
        "Slurm", FATAL, r"^sbatch: (?:error: Batch job submission failed|unrecognized option)", "step_launch"
    ),
    Rule("Slurm", ECHO, rf"^srun: error: .{{1,80}}: (?:{_CRASH}|Aborted)", "crash"),
    Rule("Slurm", ECHO, r"^srun: error: .{1,80}: (?:Exited with exit code|Killed|Terminated)"),
    Rule("Slurm", NOISE, r"^(?:srun|slurmstepd\S*): |STEPD TERMINATED"),
    # What only sounds like a failure.
    Rule(
        "",
        NOISE,
        r"(?i)^.{0,100}?\bwarn(?:ing)?s?\b(?<!\d warnings)(?: ?[:\]|-]| messages?:)|^\S+:\d+: \w*Warning: ",
    ),
    Rule(
        "", NOISE, r"^[\d: .-]{20,30}: [IWE] \S+:\d+\] |^[IW]\d{4} \d\d:|^ERROR: (?:ld\.so|pip's dependency)"
    ),
    Rule("", NOISE, r"^\++ |^wandb: (?!ERROR)|^forrtl: error \((?:69|78)\)"),
    # The shell.
    Rule("shell", FATAL, _SHELL + r" *\d+ Killed\b|^Killed$", "out_of_memory"),
    Rule("shell", FATAL, rf"{_SHELL} *\d+ {_CRASH}|^{_CRASH}(?: \(core dumped\))?$", "crash"),
    Rule("shell", ECHO, _SHELL + r" *\d+ Abort|^Aborted(?: \(core dumped\))?$", "crash"),
    Rule(
        "shell",
        FATAL,
        _SHELL + r"(?:[Ss]yntax error|unexpected EOF|.{1,200}: unbound variable)",
        "script_error",
    ),
    Rule(
        "shell",
        ERROR,
        _SHELL + r".{0,200}(?:bad substitution|ambiguous redirect|\\r': |syntax error)",
        "script_error",
    ),
    Rule("shell", FATAL, r": bad interpreter: ", "script_error"),
    Rule(
        "shell",
        MINOR,
        _SHELL + r"(?:[Mm]odule|ml|conda|mamba|activate|source): (?:command )?not found",
        "environment",
    ),
    Rule("shell", MINOR, _SHELL + r"\S*(?:activate|conda\.sh|bashrc|profile): No such file", "environment"),
    Rule("shell", MINOR, _SHELL + r"(?:cd|\[|export|ulimit|kill|nvidia-smi|#?SBATCH): "),
    Rule(
        "shell",
        ERROR,
        r"^(?:\S+: ){1,3}(?:line \d+: )?\S+: (?:[Cc]ommand not found|not found$)|^\S+: Command not found",
    ),
    Rule(
        "shell",
        ERROR,
        _SHELL
        + r".{1,300}: (?:No such file|Permission denied|Is a directory|cannot execute|Disk quota|No space)",
    ),
    Rule(
        "shell",
        MINOR,
        r"^(?:mkdir|rm|rmdir|ls|ln|chmod|cp|mv|cat|tail|head|grep|touch|which): (?!.*(?:quota|No space))",
    ),
    Rule("loader", FATAL, r"error while loading shared libraries|: symbol lookup error: "),
    Rule("loader", ERROR, r"^\S+: \S+: version `\S+' not found"),
    # Modules, conda and containers.
    Rule("Lmod", ERROR, r"^Lmod has detected the following error", "environment"),
    Rule("modules", ERROR, r"ERROR:(?:\d+:)? Unable to locate a modulefile", "environment"),
    Rule(
        "conda", ERROR, r"^(?:Environment(?:Name|Location)NotFound|Could not find conda env)", "environment"
    ),
    Rule("conda", MINOR, r"^(?:CondaError: Run 'conda init'|CommandNotFoundError: )", "environment"),
    Rule(
        "Apptainer",
        FATAL,
        r"^FATAL: {2,}(?!.*executable file not found)|^pyxis: .*(?:failed|couldn't)",
        "environment",
    ),
    # Launchers and wrappers.
    Rule(
        "MPI",
        FATAL,
        r"noticed that process rank .{1,100} signal (?:4|7|8|11)\b|EXIT STRING: Segmentation fault",
        "crash",
    ),
    Rule(
        "MPI", ERROR, r"noticed that process rank .{1,100} signal 9\b|KILLED BY SIGNAL: 9\b", "out_of_memory"
    ),
    Rule("MPI", ECHO, r"noticed that process rank .{1,100} signal 6\b|KILLED BY SIGNAL: 6\b", "crash"),
    Rule(
        "MPI",
        FATAL,
        r"\] Signal: " + _CRASH + r"|Caught signal (?:4|7|8|11) |KILLED BY SIGNAL: (?:4|7|8|11)\b",
        "crash",
    ),
    Rule(
        "MPI",
        FATAL,
        r"^There are not enough slots available|^All nodes which are allocated for this job",
        "step_launch",
    ),
    Rule(
        "MPI",
        FATAL,
        r"^(?:mpirun|mpiexec|prterun) was unable to (?:find|launch) the specified|execvp error on file",
        "command_not_found",
    ),
    Rule(
        "MPI",
        ERROR,
        r"\bUCX +ERROR |^ORTE (?:has lost|was unable)|^An ORTE daemon has unexp|^PMI2?_Init failed",
        "communication",
    ),
    Rule(
        "MPI",
        FATAL,
        r"Fatal error in P?MPI_|\*\*\* An error occurred in MPI_|OFI .{1,60} failed",
        "communication",
    ),
    Rule("MPI", ECHO, r"^MPI_ABORT was invoked|called MPI_Abort|^Primary job +terminated|BAD TERMINATION"),
    Rule("MPI", ECHO, r"^(?:mpirun|mpiexec|prterun) (?:detected that|has exited due|noticed that)"),
    Rule("MPI", ECHO, r"sent help message help-mpi-api\.txt / mpi-abort"),
    Rule("NCCL", FATAL, r"Watchdog caught collective operation timeout", "communication"),
    Rule("torchrun", ECHO, r"failed \(exitcode: -?\d+\) local_rank|^[\w.]*ChildFailedError"),
    Rule(
        "Python",
        ECHO,
        r"^[\w.]*(?:CalledProcessError|ProcessExitedException|ProcessRaisedException|RemoteTraceback)",
    ),
    Rule(
        "Python",
        ECHO,
        r"^\w+: Caught \w+ in (?:DataLoader worker|replica|pin memory)|^Error executing job with",
    ),
    Rule("Snakemake", ECHO, r"^Error in (?:rule|group) |^Exiting because a job execution failed"),
    Rule("Snakemake", ECHO, r"^(?:RuleException|WorkflowError):$"),
    Rule(
        "Snakemake", FATAL, r"^\w+(?:Error|Exception) in (?:file .{1,400}, )?line \d+.*:$", reason_below=r"\S"
    ),
    Rule("Snakemake", FATAL, r"^Missing(?:Input|Output)Exception", "missing_file"),
    Rule("Nextflow", ECHO, r"Error executing process > "),
    Rule("make", ECHO, r"^g?make(?:\[\d+\])?: \*\*\* .*Error \d|^collect2: error|^ninja: build stopped"),
    Rule("R", ECHO, r"^Execution halted"),
    # Languages.
    Rule(
        "Python",
        FATAL,
        r"^(?:Syntax|Indentation|Tab)Error: |^\S*python[\d.]*: (?:can't open file|No module named)",
    ),
    Rule("Python", FATAL, r"^Fatal Python error: " + _CRASH, "crash"),
    Rule("Python", ECHO, r"^Fatal Python error: Aborted", "crash"),
    Rule(
        "Java",
        FATAL,
        r'^Exception in thread "main" |^Error: (?:Could not find or load main|Unable to access jarfile)',
    ),
    Rule(
        "Java",
        FATAL,
        r"^# +(?:SIGSEGV|SIGBUS|SIGILL) \(|^# There is insufficient memory|^Error occurred during init",
    ),
    Rule(
        "Java",
        ERROR,
        r'^Exception in thread "|^(?:Caused by: )?(?:java|javax|org|scala)\.[\w.$]+(?:Exception|Error)\b',
    ),
    Rule("Python", ERROR, r"^(?:\w+\.)*[A-Z_]\w*(?:Error|Exception)(?::|$)|^Exception: "),
    Rule("Julia", FATAL, r"^ERROR: (?:LoadError|\w+Error|\w+Exception|On worker)"),
    Rule("Julia", FATAL, r"signal \(?(?:4|7|11)[ .\d()]*: " + _CRASH, "crash"),
    Rule("R", ERROR, r"^Error(?: in `.*`)?:$", reason_below=r"^! "),
    Rule("R", ERROR, r"^Error in .* : *$", reason_below=_TEXT),
    Rule("R", ERROR, r"^Error in .* : "),
    Rule("R", FATAL, r"^ ?\*\*\* caught (?:segfault|bus error|illegal)", "crash"),
    Rule("MATLAB", FATAL, r"^License checkout failed", "licence"),
    Rule("MATLAB", ERROR, r"^\{?\W?Error using \S+", reason_below=_TEXT),
    Rule(
        "MATLAB",
        ERROR,
        r"^\{?\W?(?:Un(?:defined|recognized) function|Index (?:exceeds|in position)|Out of memory\.)",
    ),
    Rule("MATLAB", ECHO, r"^Error in \S+ \(line \d+\)"),
    Rule(
        "Fortran",
        FATAL,
        r"^Fortran runtime error: |^forrtl: (?:severe|error) |^ERROR STOP|^Operating system error: ",
    ),
    Rule("Fortran", FATAL, r"^Program received signal SIG(?:SEGV|BUS|ILL|FPE)|^Error allocating \d+ bytes"),
    Rule("C++", FATAL, r"terminate called after throwing an instance of", reason_below=r"^ *what\(\): "),
    Rule("C", FATAL, r"Assertion [`'].{1,400}' failed|^terminate called without", "crash"),
    Rule(
        "C",
        FATAL,
        r"^(?:double free or corr|(?:free|malloc|realloc|munmap_chunk)\(\): |corrupted (?:size|double))",
        "crash",
    ),
    Rule(
        "C",
        FATAL,
        r"\*\*\* (?:stack smashing|buffer overflow|glibc) detected|\*\*\* Error in `"
        r"|ERROR: AddressSanitizer",
        "crash",
    ),
    Rule(
        "compiler",
        ERROR,
        r"^\S+(?::\d+:\d+|\(\d+\)): (?:fatal )?error\b|: undefined reference to |^g?make\S*: \*\*\* ",
    ),
    Rule("Rust", FATAL, r"^thread '.{1,80}' (?:\(\d+\) )?panicked at \S+:$", reason_below=_TEXT),
    Rule("Rust", FATAL, r"^thread '.{1,80}' panicked at |^memory allocation of \d+ bytes failed"),
    Rule("Go", FATAL, r"^panic: |^fatal error: "),
    Rule("Perl", FATAL, r"^Can't (?:locate \S+ in @INC|open perl script)|^Out of memory!"),
    Rule("Perl", ERROR, r"^(?:Can't|Cannot|Could not|Couldn't|Died|Unable)\b.* at \S+ line \d+"),
    Rule("Stata", FATAL, r"^r\(\d+\);$"),
    Rule("Lua", FATAL, r"^\S*lua(?:jit)?[\d.]*: \S+:\d+: "),
    # Applications.
    Rule(
        "argparse",
        FATAL,
        r"^\S+(?: \w+)?: error: (?:unrecognized arg|argument |the following arg|ambiguous|one of the)",
        "bad_arguments",
    ),
    Rule(
        "GROMACS",
        FATAL,
        r"^(?:Fatal error|Error in user input|File input/output error|Inconsistency in user input):$",
        reason_below=_TEXT,
    ),
    Rule("LAMMPS", FATAL, r"^ERROR(?: on proc \d+)?: .*\(\S+\.cpp:\d+\)"),
    Rule("OpenFOAM", FATAL, r"--> FOAM FATAL (?:IO )?ERROR", reason_below=_TEXT),
    Rule("Quantum ESPRESSO", FATAL, r"^ *Error in routine \S+ *\(", reason_below=_TEXT),
    Rule("VASP", FATAL, r"^ *(?:ZBRENT: fatal error|VERY BAD NEWS|Error EDDDAV)|I REFUSE TO CONTINUE"),
    Rule("Gaussian", FATAL, r"^ *Error termination (?:via|request)"),
    Rule("CP2K", FATAL, r"^ \* \[ABORT\]", reason_below=_TEXT),
    Rule("ORCA", FATAL, r"^ORCA finished by error termination"),
    Rule("Amber", FATAL, r"^ *Unit +\d+ Error on OPEN|^STOP PMEMD Terminated Abnormally"),
    Rule("CHARMM", ERROR, r"^ +ABNORMAL TERMINATION$"),
    Rule("WRF", FATAL, r"^ *FATAL CALLED FROM FILE: ", reason_below=_TEXT),
    Rule("GATK", FATAL, r"^A USER ERROR has occurred: "),
    Rule("STAR", FATAL, r"^EXITING because of .{0,30}(?i:error)"),
    Rule("SPAdes", FATAL, r"^== Error == "),
    Rule("BLAST", FATAL, r"^BLAST [\w/ ]{1,20} error: "),
    Rule("Bowtie", ECHO, r"^\(ERR\): \S+ (?:exited|died) with"),
    Rule("OpenMP", FATAL, r"^OMP: Error #\d+: |^libgomp: Thread creation failed"),
    Rule("ROOT", FATAL, r"\*\*\* Break \*\*\* (?:segmentation|bus error|illegal|floating)", "crash"),
    Rule("PETSc", FATAL, r"PETSC ERROR: (?!-)\S"),
    Rule("htslib", ERROR, r"^\[E::\w+\] |^samtools \w+: (?:fail|error|could not)"),
    Rule("CUDA", ERROR, r"(?i)^(?:\S+ )?(?:cuda (?:runtime )?(?:error|failure)|GPUassert)\b(?!: no error)"),
    # Any other program's own words.
    Rule(
        "",
        ERROR,
        r"(?i)^.{0,60}\blicen[sc]e\b.{0,40}\b(?:error|fail|expired|not available|denied)",
        "licence",
    ),
    Rule(
        "",
        ERROR,
        _STAMP + r"[ *#!\[]{0,8}(?:\S+ ?[:-] |\[\S+\] ?){0,2}\[?(?:ERROR|FATAL"
        r"|CRITICAL)\b(?! ?[:=]? *[-+.\d]+(?:[eE%]\S*)?(?: |$))",
    ),
    Rule(
        "",
        ERROR,
        r"(?i)^[ *]{0,6}(?:\S+: ){0,2}(?:fatal(?: error)?|error)(?:[:!] *[^-+.\d\s]| (?:opening|reading"
        r"|writing|loading|while)\b)",
    ),
    Rule(
        "",
        ERROR,
        r"(?i)^(?:\S+: )?(?:cannot|can't|could not|couldn't|unable to|failed to) (?:open|allocate|read"
        r"|write|find)\b",
    ),
    Rule("", ERROR, r"^\S+: (?:invalid|unrecognized|unknown|illegal) option", "bad_arguments"),
    Rule(
        "",
        ERROR,
        r"^\S+: .{0,300}(?:No such file or directory|Permission denied|Disk quota exceeded"
        r"|No space left on device|Stale file handle|Input/output error|Cannot allocate memory)$",
    ),
    Rule(
        "", ERROR, r"\[Errno \d+\] |object has no attribute '|index out of range$|CUDA out of memory\. Tried"
    ),
    Rule("", ERROR, r"^(?:curl: \(\d+\) |wget: unable|ssh: (?:connect to|Could not))"),
    Rule("", MINOR, r"(?i)^usage: ", "bad_arguments"),
)

_PATH = r"(?P<subject>[^\s'\"`\u2018\u2019:]+)"
_QUOTED = r"['\"`\u2018](?P<subject>[^'\"`\u2019]{1,300})['\"`\u2019]"
_SIZE = r"(?P<subject>[\d.]+ ?(?:[KMGTP]i?[Bb]|bytes))"

# A row that names a subject stands before the row for the same finding that does not.
PHRASES: tuple[tuple[Finding, str], ...] = (
    ("gpu_out_of_memory", rf"(?:CUDA|HIP) out of memory\. Tried to allocate {_SIZE}"),
    (
        "gpu_out_of_memory",
        r"(?:cuda|hip|gpu)\b.{0,40}out.of.memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation",
    ),
    ("gpu_out_of_memory", r"OOM when allocating|RESOURCE_?EXHAUSTED|_STATUS_ALLOC_FAILED|cupy.*OutOfMemory"),
    (
        "out_of_memory",
        rf"(?:Unable to allocate|allocate vector of size|you tried to allocate|allocation of"
        rf"|Error allocating) {_SIZE}",
    ),
    (
        "out_of_memory",
        r"MemoryError|bad_alloc|out of memory|can(?:no|')t allocate memory"
        r"|insufficient (?:virtual )?memory",
    ),
    (
        "out_of_memory",
        r"killed by signal: Killed|SIGKILL|Could not reserve enough space|exceeded .{0,10}memory",
    ),
    ("disk_full", rf"(?:quota exceeded|No space left on device): {_QUOTED}"),
    ("disk_full", r"disk quota exceeded|No space left on device"),
    (
        "file_system",
        r"Stale (?:NFS )?file handle|Input/output error(?!:$)|Transport endpoint is not"
        r"|transport endpoint shutdown|Remote I/O error|unable to lock file",
    ),
    (
        "licence",
        r"\blicen[sc](?:e|ing)\b.{0,60}(?:error|fail|expired|server|denied)|FlexNet|FLEXlm|(?:no"
        r"|invalid) \w* ?licen[sc]e",
    ),
    ("missing_library", r"(?P<subject>[\w.+-]{1,100}\.so[.\d]*): cannot open shared object"),
    ("missing_library", rf"version {_QUOTED} not found"),
    ("missing_library", r"undefined symbol|error while loading shared|unable to load shared object"),
    ("missing_package", rf"(?:No module named|there is no package called) ['\u2018\"]?{_PATH}"),
    (
        "missing_package",
        r"Package (?P<subject>\w+) (?:not found in current path|.{0,60}does not seem to be installed)",
    ),
    ("missing_package", r"Can't locate (?P<subject>\S+) in @INC"),
    (
        "missing_package",
        r"ModuleNotFoundError|PackageNotFoundError|DistributionNotFound|ClassNotFoundException"
        r"|NoClassDefFoundError|ImportError.*(?:install|requires)",
    ),
    (
        "gpu_unavailable",
        r"No (?:CUDA|HIP) GPUs|no CUDA-capable device|no NVIDIA driver|CUDA_ERROR_NO_DEVICE"
        r"|driver version is insufficient|driver on your system is too old",
    ),
    (
        "gpu_unavailable",
        r"invalid device ordinal|busy or unavailable|is_available\(\) is False|not compiled with CUDA"
        r"|CUDA driver initialization failed|no (?:supported )?gpus? (?:backend |is |are )?(?:found"
        r"|available|detected)|CUDA (?:is )?not available",
    ),
    (
        "communication",
        r"\bNCCL\b|nccl\w+Error|\bgloo\b|Dist(?:Backend|Network|Store)Error|Rendezvous\w*Error|MPI_ERR_",
    ),
    (
        "gpu_error",
        r"\bECC error|\bcuda (?:runtime |unknown )?(?:error|failure)|CUDA_ERROR_|CU(?:BLAS|DNN)_STATUS_"
        r"|cuDNN error|HIP error|GPUassert|fallen off the bus",
    ),
    (
        "network",
        r"Name or service not known|failure in name resolution|Could not resolve|unable to resolve"
        r"|Network is unreachable|No route to host",
    ),
    (
        "network",
        r"Connection (?:refused|timed out)|\bConnect(?:ion)?(?:Error|Timeout)|Max retries exceeded"
        r"|URLError|HTTPError|ReadTimeout|SSLError|couldn't connect to|Failed to connect",
    ),
    ("permission_denied", rf"Permission denied: {_QUOTED}"),
    ("permission_denied", rf"[ '\u2018]{_PATH}['\u2019]?: Permission denied"),
    ("permission_denied", r"Permission denied|PermissionError|Operation not permitted|Read-only file system"),
    ("command_not_found", rf"(?:^| ){_PATH}: (?:command )?not found\.?$"),
    ("command_not_found", r"executable file not found"),
    (
        "missing_file",
        rf"(?:No such file or directory:|(?:can't|cannot) open (?:compressed )?file"
        rf"|unable to open file: name =) {_QUOTED}",
    ),
    ("missing_file", rf"[ '\u2018\"]{_PATH}['\u2019\"]? ?: No such file"),
    (
        "missing_file",
        r"No such file|FileNotFound|NoSuchFile|file not found|(?:file|directory|folder"
        r"|path)\b.{0,200}(?:does not exist|not found)|cannot open the connection|Unable to access jarfile",
    ),
    (
        "missing_file",
        r"(?:cannot|can't|could not|couldn't|unable to|failed to) (?:open|find) "
        r"(?:.{0,40}(?:file|directory)|['\"]?/)"
        r"|error opening .{0,20}file",
    ),
    (
        "bad_arguments",
        r"(?:unrecognized|unknown|invalid|no such) (?:command.line )?(?:option|flag)|Missing (?:option"
        r"|argument) '|arguments are not used by|Could not override",
    ),
    ("crash", rf"{_CRASH}|SIGSEGV|SIGBUS|SIGILL|SIGFPE|SIGABRT|Segmentation Violation"),
)
