"""The settings. Each field is a key of the configuration file, and docs/configuration.md describes it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from msgspec import Struct, field

from jobtail.config import readers, types
from jobtail.config.headers import Headers
from jobtail.config.notify_rule import NotifyRule
from jobtail.config.types import NOT_A_KEY, Duration, DurationOrZero, Example, FilePath, FromFolder, Size
from jobtail.host.locations import SITE_SOCKET, default_state_dir
from jobtail.model.limits import MIB
from jobtail.model.policy import MetricSettings, Origin, StallLimits
from jobtail.model.privacy import AccessSettings, SlurmPrivacy, Visibility
from jobtail.model.times import DAY


def _path_or_glob(value: object, folder: Path) -> str:
    return str(types.path(value, folder))


Zone: TypeAlias = Annotated[str, readers.parse_zone]
CommandPrefix: TypeAlias = Annotated[tuple[str, ...], readers.command_words]
Environment: TypeAlias = Annotated[tuple[tuple[str, str], ...], readers.environment]
NamesCluster: TypeAlias = Annotated[bool, NOT_A_KEY]  # False if the source leaves out `cluster`


class FileSettings(Struct, frozen=True):
    origin: Annotated[Origin, NOT_A_KEY]
    path: Annotated[str, FromFolder(_path_or_glob), Example('"/data/captures/*.txt"')]
    timezone: Zone | None = None
    interval: Duration = 0.8
    timeout: Duration = 30
    names_cluster: NamesCluster = True


class SlurmSettings(Struct, frozen=True):
    origin: Annotated[Origin, NOT_A_KEY]
    kind: str
    interval: Duration = 30
    timeout: Duration = 60
    command_prefix: CommandPrefix = ()
    environment: Environment = ()
    nodes: bool = True
    accounting: bool = True
    node_interval: Duration | None = None
    accounting_interval: Duration | None = None
    progress_interval: Duration | None = None
    progress_jobs: int = 200
    history: DurationOrZero = 0
    licenses: bool = True
    licenses_interval: Duration | None = None
    priorities: bool = True
    priorities_interval: Duration | None = None
    reservations: bool = True
    reservations_interval: Duration | None = None
    scheduler: bool = True
    scheduler_interval: Duration | None = None
    shares: bool = True
    shares_interval: Duration | None = None
    usage: Annotated[str, readers.web_address] | None = None
    usage_interval: Duration | None = None
    usage_headers: Headers = ()
    usage_labels: Annotated[tuple[tuple[str, str], ...], readers.labels] = ()
    usage_queries: Annotated[tuple[tuple[str, str], ...], readers.usage_queries] = ()
    names_cluster: NamesCluster = True

    def __post_init__(self) -> None:
        if not self.usage and (self.usage_headers or self.usage_labels or self.usage_queries):
            raise ValueError('usage: missing; add usage = "http://prometheus:9090"')


class ManagerSettings(Struct, frozen=True):
    origin: Annotated[Origin, NOT_A_KEY]
    kind: str
    catalog: Annotated[str, readers.catalog] | None = None
    manager: Annotated[tuple[str, int], readers.host_and_port] | None = None
    version: Annotated[str, readers.cctools_version] | None = None
    ssl: bool = False
    interval: Duration = 30
    timeout: Duration = 20
    command_prefix: CommandPrefix = ()
    environment: Environment = ()
    names_cluster: NamesCluster = True


SourceSettings: TypeAlias = FileSettings | SlurmSettings | ManagerSettings


class TlsSettings(Struct, frozen=True):
    cert_file: Annotated[FilePath, Example('"server.crt"')]
    key_file: Annotated[FilePath, Example('"server.key"')]
    client_ca_file: FilePath | None = None
    client_auth_type: Literal["NoClientCert", "VerifyClientCertIfGiven", "RequireAndVerifyClientCert"] = (
        "NoClientCert"
    )
    min_version: Literal["TLS12", "TLS13"] = "TLS12"


class WebSettings(Struct, frozen=True):
    tls: TlsSettings | None = None
    users: tuple[tuple[str, str], ...] = ()  # names and bcrypt hashes


class Config(Struct, frozen=True):
    listen: Annotated[tuple[str, int], readers.parse_listen] | None = ("127.0.0.1", 19341)
    state_dir: FilePath = field(default_factory=default_state_dir)
    sources: tuple[SourceSettings, ...] = ()
    stall: StallLimits = StallLimits()
    metrics: MetricSettings = MetricSettings()
    web: WebSettings = WebSettings()
    notify: tuple[NotifyRule, ...] = ()
    access: AccessSettings = AccessSettings()
    url: Annotated[str, readers.pages_address] | None = None
    socket: FilePath | None = SITE_SOCKET
    max_age: Duration = 90 * DAY
    max_size: Size = 1024 * MIB

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach the daemon."""
        return not self.listen or self.listen[0] in ("localhost", "::1") or self.listen[0].startswith("127.")

    def visibility(self, privacy: Mapping[str, SlurmPrivacy]) -> Visibility:
        """`privacy` has the rules that each Slurm source has reported so far, by the source's name."""
        slurm = [privacy.get(one.origin.name) for one in self.sources if isinstance(one, SlurmSettings)]
        reads_own_data = any(
            isinstance(one, FileSettings) or (isinstance(one, ManagerSettings) and one.manager)
            for one in self.sources
        )
        return Visibility(self.access, slurm, self.is_local and reads_own_data)
