"""Slurm's tree of accounts, as far as the viewer may know it."""

from collections.abc import Mapping

from jobtail.api.view import View


def account_parents(view: View, cluster: str | None) -> dict[str, str]:
    """An account just below the root has no parent here. Where clusters disagree, the last one wins."""
    parents: dict[str, str] = {}
    for name in view.clusters(cluster):
        for reading in view.space(f"accounts/{name}", dict[str, str]).values():
            parents |= reading
    return parents


def ancestors(account: str | None, parents: Mapping[str, str]) -> list[str | None]:
    """The account itself, and then each one above it."""
    line = [account]
    while (parent := parents.get(line[-1] or "")) and parent not in line:
        line.append(parent)
    return line


def with_subaccounts(accounts: tuple[str, ...], parents: Mapping[str, str]) -> tuple[str, ...]:
    named = set(accounts)
    return tuple(sorted(named | {name for name in parents if named.intersection(ancestors(name, parents))}))
