"""Which class serves which kind of source."""

from jobtail.config import FileSettings, SlurmSettings, SourceSettings
from jobtail.pipeline.intake import Intake
from jobtail.sources.base import Source
from jobtail.sources.files import FileSource
from jobtail.sources.managers import ManagerSource
from jobtail.sources.slurm import SlurmSource
from jobtail.sources.watcher import Watcher


def build_source(settings: SourceSettings, intake: Intake, watcher: Watcher) -> Source:
    if isinstance(settings, FileSettings):
        return FileSource(settings, intake, watcher)
    if isinstance(settings, SlurmSettings):
        return SlurmSource(settings, intake)
    return ManagerSource(settings, intake)
