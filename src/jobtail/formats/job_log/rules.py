"""What tools print when they fail. One row of RULES adds a tool.

A rule recognises a message by its shape, as healthy logs are full of alarming words. The first row that
matches wins. Only when a line has proved decisive does phrases.py say which finding it is.
"""

from enum import Enum, auto
from typing import NamedTuple

from jobtail.model.findings import Finding


class Weight(Enum):
    ENDING = auto()  # Slurm ended the job
    FATAL = auto()  # a program died of this
    ERROR = auto()  # a program may have died of this: it did if its work stops here
    MINOR = auto()  # scripts usually survive this: it counts if no work at all follows, or its effect does
    TRIVIAL = auto()  # it counts only in a job that is known to have failed
    ECHO = auto()  # a launcher or wrapper repeats a failure without its cause
    NOISE = auto()  # neither a failure nor a sign of work


ENDING, FATAL, ERROR, MINOR, TRIVIAL, ECHO, NOISE = Weight


class Rule(NamedTuple):
    tool: str
    weight: Weight
    pattern: str  # searched for in a line, after its rank, time and indent
    finding: Finding | None = None  # without one, PHRASES decide
    reason_below: str | None = None  # the line is a header, and the reason is the next one that matches this


# Only a line that holds one of these, in lower case, is tried against the rules. That keeps a long log quick.
CLUES = (
    r"err|exce|fail|fatal|fault|warn|not|n't|no |unable|kill|abort|signal|sig[sbi]|cancel|denied|srun|slurm|"
    r"illegal|invalid|unre|unkn|unex|undef|memory|panic|termin|halt|bad |usage|critical|assert|caught|"
    r"corrupt|lost|died|refuse|all nodes|out of range|licen|\*\*\*|^\S+: |^\+|^[fiwe][ \d]|^\[e::|^r\(|"
    r" line \d|exceed|unreach|stale|shutdown|timed out|work dir|nccl|exit|exist|quota|missing|at line|│"
)

# The advice that Lmod and conda print below an error is no sign of work.
ADVICE = (
    r'^"\S+"$|^Please check the spelling|^It is also possible your|^Also make sure that|^#%Module'
    r"|conda in(?:it [<-]|fo --envs)|^To initialize your shell|^Currently supported shells"
    r"|^  - \w*sh\w*$|close and restart your"
)

_TEXT = r"\w"
_SHELL = r"(?:^\S+|slurm_script): ?(?:eval: )?(?:line )?\d+: "
_SLURM_END = r"\*\*\* (?:JOB|STEP) \S+ (?:ON \S+ )?CANCELLED AT "
# What a logger or a program puts before the word "error": a date, its name, or the place in its source.
_LEAD = r"^(?:[\[(]?[\d/:.,T +Z-]{8,40}[\])]?)?[ *#!|:.=\[-]{0,8}(?:\S+ ?[:|-] |\[[^\]]{1,60}\]:? ?){0,3}"
_NO_FIGURE = (
    r"(?! ?[:=]? *[-+.\d]+(?:[eE%]\S*)?(?: |$))"
    r"(?!.*[:=] *(?:-?\d*\.\d\S*|None|0|0 errors.*|no error)$)"
)
_DOING = r"(?:open|read|writ|load|process|execut|pars|creat|runn|allocat)ing"
# The C library's words for the failures that can end a job.
_ERRNO = (
    r"(?i:No such file or directory|Permission denied|Disk quota exceeded|No space left on device"
    r"|Stale file handle|Input/output error|transport endpoint shutdown|Cannot allocate memory|out of memory"
    r"|Network is unreachable|Connection timed out|Name or service not known)"
)
CRASH = r"(?:Segmentation fault|Bus error|Illegal instruction|Floating point exception)"
USAGE = Rule("", MINOR, r"(?i)^usage:\s", "bad_arguments")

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
    Rule("Slurm", ECHO, rf"^srun: error: .{{1,80}}: (?:{CRASH}|Aborted)", "crash"),
    Rule("Slurm", ECHO, r"^srun: error: .{1,80}: Killed", "out_of_memory"),
    Rule("Slurm", ECHO, r"^srun: error: .{1,80}: (?:Exited with exit code|Terminated)"),
    Rule("pyxis", FATAL, r"pyxis: .*(?:failed|couldn't)", "environment"),
    Rule("pip", MINOR, r"^WARNING: Retrying .*Failed to establish a new connection", "network"),
    Rule("Slurm", NOISE, r"^(?:srun|slurmstepd\S*): |STEPD TERMINATED"),
    # What only sounds like a failure.
    Rule(
        "",
        NOISE,
        r"(?i)^.{0,100}?\bwarn(?:ing)?s?\b(?<!\d warnings)(?: ?[:\]|-]| messages?:)|^\S+:\d+: \w*Warning: ",
    ),
    Rule(
        "",
        NOISE,
        r"^[IWE] \S+:\d+\] |^[IW]\d{4} \d\d:|^ERROR: (?:ld\.so|pip's dependency)| NCCL (?:INFO|WARN) ",
    ),
    Rule("", NOISE, r"^\++ |^wandb: |^│|^\[E::idx_find_and_load|^forrtl: error \((?:69|78)\)"),
    # The shell.
    Rule("shell", FATAL, _SHELL + r" *\d+ Killed\b|^Killed$", "out_of_memory"),
    Rule("shell", FATAL, rf"{_SHELL} *\d+ {CRASH}|^{CRASH}(?: \(core dumped\))?$", "crash"),
    Rule("shell", ECHO, _SHELL + r" *\d+ Abort|^Aborted(?: \(core dumped\))?$", "crash"),
    Rule(
        "shell",
        FATAL,
        _SHELL
        + r"(?:[Ss]yntax error|unexpected EOF|.{1,200}: (?:unbound variable|parameter (?:null or )?not set))",
        "script_error",
    ),
    Rule(
        "shell",
        ERROR,
        _SHELL + r"(?:--?\w\S*: command not found"
        r"|.{0,200}(?:[Bb]ad substitution|ambiguous redirect|\\r': |syntax error))",
        "script_error",
    ),
    Rule("shell", FATAL, r": bad interpreter: ", "script_error"),
    Rule("shell", TRIVIAL, r"rc: line \d+: |profile: line \d+: |: File exists$|^(?:rm|rmdir|ln|which): "),
    Rule(
        "shell",
        MINOR,
        _SHELL + r"(?:[Mm]odule|ml|conda|mamba|activate|source): (?:command )?not found",
        "environment",
    ),
    Rule("shell", MINOR, r"(?:^|: )\S*(?:activate|conda\.sh|bashrc|profile|lmod): No such f", "environment"),
    Rule("shell", TRIVIAL, _SHELL + r"(?:\[|export|ulimit|kill|nvidia-smi|#?SBATCH): "),
    Rule("shell", MINOR, _SHELL + r"(?:cd|\.): "),
    Rule(
        "shell",
        ERROR,
        r"(?:^(?:\S+: ){1,3}|: line \d+: )\S+: (?:[Cc]ommand not found|not found$)"
        r"|^\S+: [Cc]ommand not found",
    ),
    Rule("shell", ERROR, _SHELL + rf".{{1,300}}: (?:{_ERRNO}|Is a directory|cannot execute)"),
    Rule(
        "shell",
        MINOR,
        r"^(?:mkdir|ls|chmod|cp|mv|cat|tail|head|grep|touch): .*(?:No such file|denied|not permitted)",
    ),
    Rule("loader", FATAL, r"error while loading shared libraries|: symbol lookup error: "),
    Rule("loader", ERROR, r"^\S+: \S+: version `\S+' not found"),
    # Modules, conda and containers.
    Rule("Lmod", MINOR, r"^Lmod has detected the following error", "environment"),
    Rule(
        "modules",
        MINOR,
        r"ERROR:(?:\d+:)? (?:Unable to locate a modulefile|.*(?:cannot be loaded due to"
        r"|conflicts with the current))",
        "environment",
    ),
    Rule(
        "conda", MINOR, r"^(?:Environment(?:Name|Location)NotFound|Could not find conda env)", "environment"
    ),
    Rule("conda", MINOR, r"^(?:CondaError: Run 'conda init'|CommandNotFoundError: )", "environment"),
    Rule(
        "Apptainer",
        FATAL,
        r"^FATAL: {2,}(?!.*(?:executable file not found|quota exceeded|no space left))",
        "environment",
    ),
    Rule("Apptainer", FATAL, r"^FATAL: {2,}"),
    # Launchers and wrappers.
    Rule(
        "MPI",
        FATAL,
        r"noticed that process rank .{1,100} signal (?:4|7|8|11)\b|EXIT STRING: " + CRASH,
        "crash",
    ),
    Rule(
        "MPI",
        ERROR,
        r"noticed that process rank .{1,100} signal 9\b|KILLED BY SIGNAL: 9\b|EXIT STRING: Killed",
        "out_of_memory",
    ),
    Rule(
        "MPI",
        ECHO,
        r"noticed that process rank .{1,100} signal 6\b|KILLED BY SIGNAL: 6\b|\] Signal: Aborted",
        "crash",
    ),
    Rule(
        "MPI",
        FATAL,
        r"\] Signal: " + CRASH + r"|Caught signal (?:4|7|8|11) |KILLED BY SIGNAL: (?:4|7|8|11)\b",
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
        "MPI", ERROR, r"\bUCX +ERROR |^PMI2?_Init failed|mca_btl_\w+: \w+ (?:error|failed)", "communication"
    ),
    Rule(
        "MPI",
        FATAL,
        r"^(?:An )?[OP]RTE (?:has lost|was unable|daemon has unexp)|(?i:unable) to run bstrap_proxy"
        r"|Transport retry count exceeded|^It looks like \w+_(?:INIT|init) failed"
        r"|^(?:A process or daemon was|At least one pair of MPI processes are) unable",
        "communication",
    ),
    Rule(
        "MPI",
        FATAL,
        r"Fatal error in (?:P?MPI|internal)_|\*\*\* An error occurred in MPI_|OFI .{1,60} failed",
        "communication",
    ),
    Rule("MPI", ECHO, r"^MPI_ABORT was invoked|called MPI_Abort|^Primary job +terminated|BAD TERMINATION"),
    Rule("MPI", ECHO, r"^(?:mpirun|mpiexec|prterun) (?:detected that|has exited due|noticed that)"),
    Rule("MPI", ECHO, r"sent help message help-mpi-api\.txt / mpi-abort"),
    Rule("NCCL", FATAL, r"Watchdog caught collective operation timeout", "communication"),
    Rule("torchrun", ECHO, r"failed \(exitcode: -(?:4|6|7|8|11)\) local_rank", "crash"),
    Rule("torchrun", ECHO, r"failed \(exitcode: -9\) local_rank", "out_of_memory"),
    Rule("torchrun", ECHO, r"failed \(exitcode: -?\d+\) local_rank|^[\w.]*ChildFailedError"),
    Rule(
        "Python",
        ECHO,
        r"^[\w.]*(?:(?:CalledProcess|CellExecution)Error|Process(?:Exited|Raised)Exception|RemoteTraceback)",
    ),
    Rule(
        "Python",
        ECHO,
        r"^[\w.]+: Caught \w+ in (?:DataLoader worker|replica|pin memory)|^Error executing job with",
    ),
    Rule(
        "Snakemake", ECHO, r"^Error (?:in|executing) (?:rule|group) |^Exiting because a job execution failed"
    ),
    Rule("Snakemake", ECHO, r"^(?:RuleException|WorkflowError):$"),
    Rule(
        "Snakemake", FATAL, r"^\w+(?:Error|Exception) in (?:file .{1,400}, )?line \d+.*:$", reason_below=r"\S"
    ),
    Rule("Snakemake", FATAL, r"^Missing(?:Input|Output)Exception", "missing_file"),
    Rule("Nextflow", ECHO, r"Error executing process > |^Work dir:$"),
    Rule("Nextflow", FATAL, r" -- Check script '.* at line: \d"),
    Rule("Nextflow", FATAL, r"^Missing output file\(s\) ", "missing_file"),
    Rule("make", ECHO, r"^g?make(?:\[\d+\])?: \*\*\* .*Error \d|^collect2: error|^ninja: build stopped"),
    Rule("", ECHO, r"^Command exited with non-zero status|^State *: FAILED"),  # time, and seff in an epilogue
    Rule("R", ECHO, r"^Execution halted"),
    # Languages.
    Rule(
        "Python",
        FATAL,
        r"^(?:Syntax|Indentation|Tab)Error: |^\S*python[\d.]*: (?:can't open file|No module named)",
    ),
    Rule("Python", FATAL, r"^Fatal Python error: " + CRASH, "crash"),
    Rule("Python", ECHO, r"^Fatal Python error: Aborted", "crash"),
    Rule("Java", FATAL, r'^Exception in thread "main" \S+$', reason_below=r"^Caused by: "),
    Rule(
        "Java",
        FATAL,
        r'^Exception in thread "main" |^Error: (?:Could not find or load main|Unable to access jarfile)',
    ),
    Rule(
        "Java",
        FATAL,
        r"^# +(?:SIGSEGV|SIGBUS|SIGILL) \(|^# There is insufficient memory",
    ),
    Rule("Java", FATAL, r"^Error occurred during initialization", reason_below=_TEXT),
    Rule(
        "Java",
        ERROR,
        r'^Exception in thread "|^(?:Caused by: )?(?:java|javax|org|scala)\.[\w.$]+(?:Exception|Error)\b',
    ),
    Rule("Python", ERROR, r"^(?:\w+\.)*[A-Z_]\w*(?:Error|Exception)(?::|$)|^Exception: "),
    Rule(
        "Julia",
        FATAL,
        r"^ERROR: (?:LoadError: )*(?:On worker \d+:|TaskFailedException)$",
        reason_below=r"Error|error: ",
    ),
    Rule("Julia", FATAL, r"^ERROR: (?:LoadError|\w+Error|\w+Exception|On worker)"),
    Rule("Julia", FATAL, r"signal \(?(?:4|7|11)[ .\d()]*: " + CRASH, "crash"),
    Rule("R", ERROR, r"^Error(?: in `.*`)?:$", reason_below=r"^! "),
    Rule("R", ERROR, r"^Error in .* : cannot open the connection", reason_below=r"cannot open (?!the conn)"),
    Rule("R", ERROR, r"^Error in .* : *$", reason_below=_TEXT),
    Rule("R", ERROR, rf"^Error in {_NO_FIGURE}.* : "),
    Rule("R", FATAL, r"^\*\*\* caught (?:segfault|bus error|illegal)", "crash"),
    Rule("MATLAB", FATAL, r"^License checkout failed", "licence"),
    Rule("MATLAB", ERROR, r"^Error using \S+", reason_below=_TEXT),
    Rule(
        "MATLAB",
        ERROR,
        r"^(?:Un(?:defined|recognized) function|Index (?:exceeds|in position)|Out of memory\.)",
    ),
    Rule("MATLAB", ECHO, r"^Error in \S+ \(line \d+\)"),
    Rule(
        "Fortran",
        FATAL,
        r"^Fortran runtime error: |^forrtl: (?:severe|error) |^ERROR STOP|^Operating system error: ",
    ),
    Rule("Fortran", FATAL, r"^Program received signal SIG(?:SEGV|BUS|ILL|FPE)|^Error allocating \d+ bytes"),
    Rule("C++", FATAL, r"terminate called after throwing an instance of", reason_below=r"what\(\): "),
    Rule(
        "C",
        FATAL,
        r"Assertion [`'].{1,400}' failed|^terminate called without|^F[ \d].{0,200}\] Check failed",
        "crash",
    ),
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
    Rule("Rust", FATAL, r"^fatal runtime error: ", "crash"),
    Rule("Ruby", FATAL, r"^\S+\.rb:\d+:in .*Error\)$"),
    Rule("Go", FATAL, r"^panic: |^fatal error: "),
    Rule("Perl", FATAL, r"^Can't (?:locate \S+ in @INC|open perl script)|^Out of memory!"),
    Rule(
        "Perl",
        NOISE,
        r"(?:uninitialized|isn't numeric|deprecated|redefined|experimental|Wide character).* line \d+",
    ),
    Rule("Perl", ERROR, r"^(?i:Can't|Cannot|Could not|Couldn't|Died|Unable)\b.* at \S+ line \d+"),
    Rule("Perl", MINOR, r" at \S+ line \d+(?:, <\w*> line \d+)?\.$"),
    Rule("Stata", FATAL, r"^r\(\d+\);$"),
    Rule("Lua", FATAL, r"^\S*lua(?:jit)?[\d.]*: \S+:\d+: "),
    # Applications.
    Rule(
        "argparse",
        FATAL,
        r"^\S+(?: \w+)?: error: (?:unrecognized arg|argument |the following arg|ambiguous|one of the)"
        r"|^\S+\.py: error: ",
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
    Rule("Quantum ESPRESSO", FATAL, r"^Error in routine \S+ *\(", reason_below=_TEXT),
    Rule("VASP", FATAL, r"^\|? *(?:ZBRENT: fatal error|VERY BAD NEWS|Error EDDDAV)|I REFUSE TO CONTINUE"),
    Rule("Gaussian", FATAL, r"^Error termination (?:via|request)"),
    Rule("CP2K", FATAL, r"^\* \[ABORT\]", reason_below=_TEXT),
    Rule("ORCA", FATAL, r"^ORCA finished by error termination"),
    Rule("Amber", FATAL, r"^Unit +\d+ Error on OPEN|^STOP PMEMD Terminated Abnormally"),
    Rule("CHARMM", ERROR, r"^ABNORMAL TERMINATION$"),
    Rule("WRF", FATAL, r"^FATAL CALLED FROM FILE: ", reason_below=_TEXT),
    Rule("GATK", FATAL, r"^A USER ERROR has occurred: "),
    Rule("STAR", FATAL, r"EXITING because of .{0,30}(?i:error)"),
    Rule("SPAdes", FATAL, r"^== Error == "),
    Rule("BLAST", FATAL, r"^BLAST [\w/ ]{1,20} error: "),
    Rule("Bowtie", ECHO, r"^\(ERR\): \S+ (?:exited|died) with"),
    Rule("OpenMP", FATAL, r"^OMP: Error #\d+: |^libgomp: Thread creation failed"),
    Rule("ROOT", FATAL, r"\*\*\* Break \*\*\* (?:segmentation|bus error|illegal|floating)", "crash"),
    Rule("CCTools", FATAL, r"\w\[\d{1,9}\] ?fatal: "),  # it then ends itself with signal 9
    Rule("PETSc", FATAL, r"PETSC ERROR: (?!-)\S"),
    Rule("htslib", ERROR, r"^\[E::\w+\] |^samtools \w+: (?:fail|error|could not)"),
    Rule("CUDA", ERROR, r"(?i)^(?:\S+ )?(?:cuda (?:runtime )?(?:error|failure)|GPUassert)\b(?!: no error)"),
    Rule("CUDA", FATAL, r"Memory access fault by GPU|call to cu\w+ returned error"),
    Rule("CUDA", MINOR, r"^Unable to determine the device handle for GPU", "gpu_error"),
    Rule("CUDA", MINOR, r"^NVIDIA-SMI has failed", "gpu_unavailable"),
    Rule(
        "FlexNet",
        FATAL,
        r"^(?:FlexNet Licensing|FLEXlm) error|^Licensed number of users already reached",
        "licence",
    ),
    # Any other program's own words.
    Rule(
        "",
        ERROR,
        r"(?i)^.{0,60}\blicen[sc]e\b.{0,40}\b(?:error|fail|expired|ended|not available|denied)",
        "licence",
    ),
    Rule(
        "",
        ERROR,
        rf"{_LEAD}\[?(?:ERROR|FATAL|CRITICAL(?! [A-Z]{{4}}))\b{_NO_FIGURE}|^.{{0,40}} FATAL ERROR\b",
    ),
    Rule(
        "",
        ERROR,
        rf"(?i){_LEAD}(?:fatal(?: error)?|error){_NO_FIGURE}"
        rf"(?:[:!] *\S| (?:{_DOING}|while|during|at|on|occur\w+)\b)",
    ),
    Rule(
        "",
        ERROR,
        r"(?i)^(?:\S+: )?(?:cannot|can't|could not|couldn't|unable to|failed to) "
        r"(?:open|allocate|read|write|find)\b",
    ),
    Rule("", ERROR, r"(?i)^\[(?:error|fatal)\] *[a-z]|^abort(?:ed|ing)?[:!] *[a-z]"),
    Rule("", ERROR, r"Disk quota exceeded|No space left on device"),
    Rule("", MINOR, r"(?i)\b(?:file|directory|folder|path) .{0,200}does not exist[.!]?$"),
    Rule("", FATAL, r"^(?:\S+: ){1,2}(?:invalid|unrecognized|unknown|illegal) option", "bad_arguments"),
    Rule("", ERROR, rf"(?:: |failed ){_ERRNO}(?: \([\w ]+\)| at \S+ line \d+)?\.?$"),
    Rule(
        "", ERROR, r"\[Errno \d+\] |object has no attribute '|index out of range$|CUDA out of memory\. Tried"
    ),
    Rule("", ERROR, r"^(?:curl: \(\d+\) |wget: unable|ssh: (?:connect to|Could not))"),
    USAGE,
)
