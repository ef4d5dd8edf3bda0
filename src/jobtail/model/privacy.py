"""Who may see what: the `[access]` settings, and Slurm's own rules."""

from collections.abc import Collection
from typing import Final, Literal

from msgspec import Struct

from jobtail.model.policy import Scope
from jobtail.model.viewer import Viewer

PRIVACY_SPACE: Final = "privacy"  # by source
_HIDES_JOBS = frozenset(("jobs", "usage", "accounts", "users"))


class AccessSettings(Struct, frozen=True):
    visible: Literal["auto", "all", "own"] = "auto"
    operators: frozenset[str] = frozenset()
    operator_groups: frozenset[str] = frozenset()
    scrapers: frozenset[str] = frozenset(("prometheus",))
    proxy_users: frozenset[str] = frozenset()
    proxy_header: str | None = None

    def __post_init__(self) -> None:
        if bool(self.proxy_users) != bool(self.proxy_header):
            raise ValueError("proxy_header: it and proxy_users go together; set both or neither")


class SlurmPrivacy(Struct, frozen=True):
    """What one cluster hides, and from whom it hides nothing."""

    private: frozenset[str]  # the words of PrivateData, in slurm.conf and in slurmdbd.conf
    operators: frozenset[str] = frozenset()
    coordinators: dict[str, tuple[str, ...]] = {}  # each one's accounts
    munge_socket: str | None = None
    asked_as: str | None = None  # the user that Slurm takes the daemon for
    slurm_user: str | None = None

    def why_blind(self, user: str | None, scope: Scope) -> str | None:
        """Why Slurm hides jobs of this scope from the user, if it does. It leaves them out with no error."""
        if "jobs" not in self.private or user is None or user in self.operators or scope.users == {user}:
            return None
        if scope.accounts and scope.accounts.issubset(self.coordinators.get(user, ())):
            return None
        return (
            f"Slurm's PrivateData hides other users' jobs from {user}. Make {user} an operator, with "
            f"`sacctmgr add user {user} account=root adminlevel=Operator` or, if accounting has that user, "
            f'`sacctmgr modify user {user} set adminlevel=Operator`. Or else set users = ["{user}"]'
        )


class Visibility:
    """`clusters` has an item for each Slurm source, which is None until that Slurm has answered.

    Where clusters differ, the stricter rule holds. `reads_own_data` says that the daemon looks like one
    person's, and reads files or managers that others may not be able to.
    """

    def __init__(
        self, settings: AccessSettings, clusters: Collection[SlurmPrivacy | None], reads_own_data: bool
    ) -> None:
        self.settings = settings
        self._clusters = [one or SlurmPrivacy(frozenset(("nodes", "reservations"))) for one in clusters]
        private = frozenset[str]().union(*(one.private for one in self._clusters))
        self.private = frozenset() if settings.visible == "all" else private
        self.munge_socket = next((one.munge_socket for one in self._clusters if one.munge_socket), None)
        self.why_own: str | None = None  # None if everyone sees every job
        if settings.visible != "auto":
            self.why_own = 'visible is "own"' if settings.visible == "own" else None
        elif hidden := private & _HIDES_JOBS:
            self.why_own = f"Slurm's PrivateData hides {', '.join(sorted(hidden))}"
        elif reads_own_data:
            self.why_own = "a source reads files or polls a manager"
        elif None in clusters:
            self.why_own = "Slurm has not yet said what its PrivateData hides"

    def viewer(self, user: str | None, groups: Collection[str] = ()) -> Viewer:
        """For a user other than root and the daemon's own, who are always operators."""
        clusters = self._clusters
        if (
            user in self.settings.operators
            or not self.settings.operator_groups.isdisjoint(groups)
            or (clusters and all(user in one.operators for one in clusters))
        ):
            return Viewer.operator(user)
        accounts = [set(one.coordinators.get(user or "", ())) for one in clusters]
        may_ask_slurm = bool(user) or not self.why_own
        return Viewer(
            user,
            sees_all_jobs=not self.why_own,
            accounts=tuple(sorted(set.intersection(*accounts))) if accounts and self.why_own else (),
            sees_nodes=may_ask_slurm and "nodes" not in self.private,
            sees_reservations=may_ask_slurm and "reservations" not in self.private,
        )
