"""The `cluster` label of a source whose settings give none.

Slurm is asked for its ClusterName once, before its first poll, and the answer is stored. Two sources of
one Slurm cluster then share a label, and two clusters never do. An installation that already uses the
label "default" keeps it, for the cluster of the source that had it. Captures and managers join the one Slurm
cluster if there is just one, so that a job that is seen in two ways gets each event once.
"""

import re
from collections.abc import Sequence

from msgspec import Struct, structs

from jobtail.config import SlurmSettings, SourceSettings
from jobtail.intake.base import SLURM_KINDS, Collector, CollectorResult
from jobtail.intake.commands import CommandTimeoutError
from jobtail.intake.pipeline import Pipeline
from jobtail.model.errors import SourceError
from jobtail.model.policy import Origin
from jobtail.tracking.tables import Table

DEFAULT = "default"
_IN_USE = ""  # in place of a ClusterName, this key records that DEFAULT is in use
_CLUSTER_NAME = re.compile(rb"(?m)^ClusterName +=  ?([\w.@+-]{1,64})\s*$")
_NO_CONTACT = re.compile(r"Unable to contact|timed out|exited 255")  # 255 is ssh's own failure


class _NameReply(Struct, array_like=True):
    cluster_name: str  # empty if this site's scontrol cannot tell
    route: str  # the settings that decide which Slurm answers


def _route(settings: SlurmSettings) -> str:
    return repr((settings.command_prefix, settings.environment))


def _replies(pipeline: Pipeline) -> Table[_NameReply]:
    return pipeline.tracker.work.table("source-cluster-name", _NameReply)


def slurm_name(pipeline: Pipeline, origin: Origin) -> str:
    """Slurm's own name for a source's cluster, which can differ from its label."""
    answer = _replies(pipeline).live.get(origin.name)
    return answer.cluster_name if answer and origin.cluster == DEFAULT else origin.cluster


class ClusterNameCollector(Collector[SlurmSettings]):
    """Stands in for all of a source's collectors until Slurm has answered."""

    name = "cluster_name"
    kinds = SLURM_KINDS
    is_main = True
    has_answer = False

    async def collect(self) -> CollectorResult:
        try:
            found = _CLUSTER_NAME.search(await self.tools.commands.output(["scontrol", "show", "config"], {}))
        except SourceError as error:
            if isinstance(error, CommandTimeoutError) or _NO_CONTACT.search(str(error)):
                raise
            found = None
        answer = _NameReply(found[1].decode() if found else "", _route(self.settings))
        await self.tools.gate.call(lambda pipeline: _replies(pipeline).put(self.origin.name, answer))
        self.has_answer = True
        return CollectorResult(asked=False)  # the source is up once its queue has answered


def label_sources(
    pipeline: Pipeline, sources: Sequence[SourceSettings], may_wait: bool
) -> tuple[list[SourceSettings], list[SourceSettings]]:
    """The sources that can run, with their labels, and the Slurm sources that must first be asked.

    With `may_wait`, new captures and managers are left out of both while a name is awaited.
    """
    labels = pipeline.tracker.work.table("cluster-label", str)  # by ClusterName
    stored_labels = {
        name: health.cluster
        for name, health in pipeline.tracker.health.table.live.items()
        # accounted_until is set as soon as a first poll begins.
        if health.last_data or health.files or health.accounted_until
    }
    if DEFAULT in stored_labels.values() and _IN_USE not in labels.live:
        labels.put(_IN_USE, DEFAULT)
    labelled = [settings for settings in sources if settings.names_cluster]
    unnamed: list[SourceSettings] = []
    slurm_labels = {settings.origin.cluster for settings in labelled if isinstance(settings, SlurmSettings)}
    slurm = [settings.origin.name for settings in sources if isinstance(settings, SlurmSettings)]
    may_keep_default = [name for name in slurm if stored_labels.get(name) == DEFAULT] or slurm
    for settings in sources:
        if isinstance(settings, SlurmSettings) and not settings.names_cluster:
            answer = _replies(pipeline).live.get(settings.origin.name)
            if answer and answer.route == _route(settings):
                label = _label_for(answer.cluster_name, labels, settings.origin.name in may_keep_default)
                slurm_labels.add(label)
                labelled.append(_with_label(settings, label))
            else:
                unnamed.append(_with_label(settings, stored_labels.get(settings.origin.name, DEFAULT)))
    shared = next(iter(slurm_labels)) if len(slurm_labels) == 1 else DEFAULT
    for settings in sources:
        is_other = not (isinstance(settings, SlurmSettings) or settings.names_cluster)
        if is_other and (settings.origin.name in stored_labels or not (unnamed and may_wait)):
            labelled.append(_with_label(settings, stored_labels.get(settings.origin.name, shared)))
    return labelled, unnamed


def _label_for(cluster_name: str, labels: Table[str], may_be_default: bool) -> str:
    if not cluster_name:
        return DEFAULT
    if cluster_name not in labels.live:
        holders = [name for name, label in labels.live.items() if label == DEFAULT]
        labels.put(cluster_name, DEFAULT if may_be_default and holders == [_IN_USE] else cluster_name)
    return labels.live[cluster_name]


def _with_label(settings: SourceSettings, label: str) -> SourceSettings:
    return structs.replace(settings, origin=structs.replace(settings.origin, cluster=label))
