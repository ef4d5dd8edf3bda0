"""Who asks a question, and what they may see. api/view.py enforces it."""

from typing import Self

from msgspec import Struct


class Viewer(Struct, frozen=True):
    """By default a viewer sees only their own jobs and managers, and an anonymous one sees none."""

    user: str | None = None
    sees_all_jobs: bool = False  # with everyone's managers, shares and profiles
    accounts: tuple[str, ...] = ()  # those that they coordinate, whose jobs they see
    sees_nodes: bool = False
    sees_reservations: bool = False
    is_operator: bool = False

    @classmethod
    def operator(cls, user: str | None = None) -> Self:
        return cls(user, sees_all_jobs=True, sees_nodes=True, sees_reservations=True, is_operator=True)

    @property
    def sees_everything(self) -> bool:
        return self.sees_all_jobs and self.sees_nodes and self.sees_reservations

    def sees(self, owner: str | None, account: str | None = None) -> bool:
        """Whether they see a job, a manager or a share that has this owner and account."""
        return self.sees_all_jobs or (bool(owner) and owner == self.user) or account in self.accounts
