"""A reply's folder that its jobs keep after the reply. Later replies work in another beside it."""

from __future__ import annotations

import contextlib
from collections.abc import Container
from dataclasses import dataclass
from typing import Protocol

from copilot_pipe.workspace.checkouts import CheckedOut, Checkout
from copilot_pipe.workspace.merging import deliver_job
from copilot_pipe.workspace.repository import VersionRepository


class Holder(Protocol):
    @property
    def job_ids(self) -> list[str]: ...

    async def take(self, folder: HeldFolder | None) -> None:
        """Without a folder, the reply's files were not saved, and the jobs must end at once."""


def held_state(tree: str, job_ids: list[str]) -> CheckedOut:
    """If the server dies, what the jobs have changed is saved under their ids."""
    return CheckedOut(tree=tree, status="unsaved", keys=job_ids)


@dataclass(repr=False)
class HeldFolder:
    checkout: Checkout
    tree: str  # The jobs' changes are counted from here.
    touched: Container[str] | None
    resources: contextlib.ExitStack  # These hold the folder's lock and the chat's lease.

    def hand_in(self, repository: VersionRepository, ended: list[str], running: list[str]) -> None:
        """Save what has changed as the work of the ended jobs. It blocks."""
        checkout, state = self.checkout, held_state(self.tree, ended)
        version = repository.save(checkout, state, self.touched, is_in_use=bool(running))
        self.tree = version.tree
        if running:
            checkout.record(held_state(self.tree, running))
        else:
            repository.release(checkout, state, version)
        for job_id in ended:
            deliver_job(repository.job, repository.store, job_id)
