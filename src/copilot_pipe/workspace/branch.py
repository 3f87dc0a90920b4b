"""A workspace as part of the branch: each message starts from the files as they stood there."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path

from copilot_pipe.core.branch import QUESTION_MARK, UNANSWERED_MARK, Branch, call_key
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.concurrency import Result, finish_despite_stop, in_thread
from copilot_pipe.core.disk import despite_full_disk, try_lock
from copilot_pipe.core.messages import Call, Message
from copilot_pipe.workspace.borrowed import Borrowed, Stamp, remove_borrowed
from copilot_pipe.workspace.changes import find_change
from copilot_pipe.workspace.checkouts import CheckedOut, Checkout, FolderStatus
from copilot_pipe.workspace.copies import INHERITED_MARK, has_inherited
from copilot_pipe.workspace.held_folder import HeldFolder, Holder, held_state
from copilot_pipe.workspace.jobs import SavedChats, run_job
from copilot_pipe.workspace.merging import ended_jobs, receive_jobs
from copilot_pipe.workspace.places import LEASE_FILE
from copilot_pipe.workspace.quota import NoSpaceError, StorageLimit, UserStorage
from copilot_pipe.workspace.repository import VersionRepository
from copilot_pipe.workspace.sweep import remove_deleted_chats
from copilot_pipe.workspace.trees import Tree
from copilot_pipe.workspace.versions import (
    ORIGIN,
    RECOVERED,
    Version,
    latest_version,
    own_keys,
    read_version,
    trees_of,
)

SAVE_AFTER_STOP_SECONDS = 1  # The next message finishes a save that takes longer.
SAVE_FOR_HOLDER_SECONDS = 5


class BranchWorkspace:
    """One reply's files. They are not touched until a tool needs them."""

    def __init__(
        self,
        store: ChatStore,
        storage: UserStorage,
        chats: SavedChats,
        branch: Branch,
        reply_id: str,
        language: str,
    ) -> None:
        self.store, self.storage, self._chats = store, storage, chats
        self._repository = partial(
            VersionRepository, store=store, language=language, reply_id=reply_id
        )
        # The reply adds only to `branch`.
        self.branch, self.asked = branch, branch.followed_by()
        self.attached: dict[str, str] | None = None  # The branch's attachments, if looked up.
        self._lock = asyncio.Lock()
        self._resources = contextlib.ExitStack()
        self._checkout: Checkout | None = None
        self._keys, self._saved, self._question_key = list[str](), set[str](), ""
        self.key, self.version = ORIGIN, Version()
        self.recovered: Version | None = None
        self.is_outdated = False  # The branch's latest version was removed, so it has an older one.
        self.limit_reached: StorageLimit | None = None
        # A sandbox that changes the files' owners collects here what its commands have touched.
        self.touched: set[str] | None = None
        self.holder: Holder | None = None  # It gets the folder when the reply ends.

    @property
    def is_checked_out(self) -> bool:
        return self._checkout is not None

    def has_version(self, call: Call) -> bool:
        return call_key(call) in self._saved

    async def open(self, attachments: Callable[[], Awaitable[dict[str, str] | None]]) -> None:
        store = self.store
        is_unsettled, is_first = await finish_despite_stop(in_thread(self._lease))
        with despite_full_disk():
            if is_unsettled:
                self.recovered = await self.run(VersionRepository.settle)
            if is_first:
                found = store.chat_id and await self._chats.originals(
                    self.storage.user, store.chat_id
                )
                if found or (store.is_new and len(self.asked.messages) > 1):
                    await self.run(
                        lambda repository: repository.inherit(found[store.chat_id] if found else "")
                    )
                await in_thread((store.folder / INHERITED_MARK).touch)
        await in_thread(self._find_version)
        if self.version.uploads and (attached := await attachments()) is not None:
            self.attached = attached
            self._keys = await in_thread(own_keys, store, self.asked, attached)
            await in_thread(self._find_version)
        await self.receive_jobs()
        await in_thread(self._note_recovery)

    async def receive_jobs(self) -> bool:
        """Add the files of jobs that have ended, and tell if any did. No command may be running."""
        if not self.version.awaits:
            return False

        def receive(repository: VersionRepository) -> None:
            if self._checkout:
                repository.add_to_folder(self._checkout, jobs)
                awaits = [job_id for job_id in self.version.awaits if job_id not in jobs]
                self.version = self.version.model_copy(update={"awaits": awaits})
                self._checkout.record(self._working_state())
            else:
                receive_jobs(repository.job, self.store, self.key)
                self.version = read_version(self.store, self.key) or self.version

        async with self._lock:
            if jobs := await in_thread(ended_jobs, self.store, self.version):
                with despite_full_disk():
                    await self.run(receive)
        return bool(jobs)

    async def run(self, work: Callable[[VersionRepository], Result]) -> Result:
        """Run blocking work as one of the user's file jobs. Stop ends it at its next `check`."""
        repository = partial(self._repository, branch=self._keys)
        try:
            return await run_job(self.storage, self._chats, lambda job: work(repository(job)))
        except NoSpaceError as error:
            self.limit_reached = error.limit
            raise

    @contextlib.asynccontextmanager
    async def exclusive(self) -> AsyncIterator[Path]:
        """Give the folder to one tool at a time, in the order of the calls."""
        async with self._lock:
            if not self._checkout:
                await self._reclaim(0)
            yield (self._checkout or await self.run(self._check_out)).path

    async def path(self) -> Path:
        if self._checkout:
            return self._checkout.path
        async with self.exclusive() as path:
            return path

    async def has_space(self, size: int) -> bool:
        """Tell whether the workspace may grow by this much. If not, the user will hear why."""
        path, storage = await self.path(), self.storage
        await self._reclaim(size)
        if size > (free := await in_thread(lambda: storage.space_in(storage.measure(path)))).size:
            self.limit_reached = free.limit
        return size <= free.size

    def tree(self) -> Tree:
        """Load the list of this version's files. It blocks."""
        return trees_of(self.store).load(self.version.tree)

    async def latest_change(self, wanted: str) -> Version:
        """Find the branch's latest change to the wanted path, or to any if that is blank."""
        return await self.run(lambda k: find_change(k.job, self.store, self._keys, wanted))

    async def keep_original(self, path: str) -> None:
        """Note a borrowed file as it is now, so that only later edits count as changes."""
        if checkout := self._checkout:
            with despite_full_disk():
                await self.run(
                    lambda repository: checkout.originals.keep_file(repository.job, path)
                )

    async def keep_clone(self, name: str) -> None:
        """Note a cloned folder as it is now, so that only later edits count as changes."""
        if checkout := self._checkout:
            with despite_full_disk():
                await self.run(
                    lambda repository: checkout.originals.keep_clone(repository.job, name)
                )

    def note_borrowed(self, stamps: dict[str, Stamp]) -> None:
        """Have these copies removed before the folder is saved or used again. It blocks."""
        if self._checkout and stamps:
            self._checkout.own.write("borrowed", Borrowed(stamps=stamps))

    def turn_to_recovered(self) -> bool:
        """Switch to the files of the latest interrupted reply, if there are any. It blocks."""
        if is_there := RECOVERED in self._saved:
            self.branch, self.asked, self._keys = Branch(), Branch(), []
            self.key, self.version, self.is_outdated = latest_version(self.store, [RECOVERED])
        return is_there

    async def save_uploads(self, uploads: dict[str, str]) -> None:
        self.version = self.version.model_copy(update={"uploads": uploads})

        def save(repository: VersionRepository) -> None:
            if self._checkout:
                state = self._state("saved", list(filter(None, [self._question_key])))
                self.version = repository.save(self._checkout, state, self.touched)
                self._checkout.record(self._working_state())

        await self.run(save)

    async def close(self, keys: list[str], *, is_stopped: bool) -> None:
        """Save the files as the version under the keys, and give up the lease."""
        with self._resources:
            if not (checkout := self._checkout):
                return
            state = self._state("unsaved" if keys else "saved", keys or [self.key])
            # A shutdown looks like Stop, but the host then keeps nothing of the reply.
            state.keys += [self._unanswered_key()] if keys and is_stopped else []

            job_ids = self.holder.job_ids if self.holder and keys else []
            state.awaits += job_ids

            def save(repository: VersionRepository) -> None:
                if keys:
                    self.version = repository.save(
                        checkout, state, self.touched, is_in_use=bool(job_ids)
                    )
                    self._forget_question()
                if job_ids:
                    checkout.originals.remove()
                    checkout.record(held_state(self.version.tree, job_ids))
                else:
                    repository.release(checkout, state, self.version)
                state.status = "saved"

            patience = SAVE_FOR_HOLDER_SECONDS if job_ids else SAVE_AFTER_STOP_SECONDS
            try:
                with contextlib.suppress(TimeoutError), despite_full_disk():
                    async with asyncio.timeout(patience if is_stopped else None):
                        await self.run(save)
            finally:
                await finish_despite_stop(self._let_go(checkout, state, is_held=bool(job_ids)))

    async def _let_go(self, checkout: Checkout, state: CheckedOut, *, is_held: bool) -> None:
        try:
            await in_thread(self._finish, checkout, state)
        finally:
            if self.holder and is_held and state.status == "saved":
                locks = self._resources.pop_all()
                await self.holder.take(HeldFolder(checkout, self.version.tree, self.touched, locks))
            elif self.holder:
                await self.holder.take(None)

    def _finish(self, checkout: Checkout, state: CheckedOut) -> None:
        if state.status != "saved":
            checkout.record(state)
        if (free := self.storage.space_in(self.storage.noted(checkout.path))).size <= 0:
            self.limit_reached = free.limit

    def _state(self, status: FolderStatus, keys: list[str]) -> CheckedOut:
        version = self.version
        return CheckedOut(
            tree=version.tree,
            status=status,
            keys=keys,
            uploads=version.uploads,
            awaits=version.awaits,
        )

    def _working_state(self) -> CheckedOut:
        """If the server dies, the host may keep this reply's calls, only its text, or nothing."""
        asked, called = self._keys[-1:], self.branch.version_keys()[-1:]
        return self._state("working", [*{*asked, *called, self._unanswered_key()}, RECOVERED])

    def _unanswered_key(self) -> str:
        return self.asked.followed_by(Message("assistant")).version_keys()[-1]

    def _lease(self) -> tuple[bool, bool]:
        """Hold off the sweep. Tell whether there are files to save, and whether to inherit."""
        try_lock(self._resources, self.store.folder / LEASE_FILE, fcntl.LOCK_SH)
        self._resources.callback(os.utime, self.store.folder)
        self._keys, is_unsettled = self.asked.version_keys(), False
        for checkout in Checkout.all_of(self.store):
            with contextlib.ExitStack() as resources:
                is_unsettled |= checkout.state().status != "saved" and checkout.lock(resources)
        return is_unsettled, not has_inherited(self.store)

    def _find_version(self) -> None:
        keys, self._saved = list(self._keys), self.store.names("version-")
        # A question that is asked again may have other attachments, so it starts before its own.
        if keys and keys[-1].startswith(QUESTION_MARK):
            self._question_key = keys.pop()
            self._forget_question()
        self.key, self.version, self.is_outdated = latest_version(self.store, keys)

    def _note_recovery(self) -> None:
        if self.key.startswith(UNANSWERED_MARK) and self.version.outline:
            self.recovered = self.recovered or self.version
            if read_version(self.store, RECOVERED) != self.recovered:  # A shutdown saved it.
                self._saved.add(RECOVERED)
                with despite_full_disk():
                    self.store.write(f"version-{RECOVERED}", self.recovered)

    def _forget_question(self) -> None:
        """Another branch can have the same question with other attachments."""
        (self.store.folder / f"version-{self._question_key}.json").unlink(missing_ok=True)

    async def _reclaim(self, size: int) -> None:
        """For a user who is nearly out of space, deleting a chat must help at once."""
        if (await in_thread(self.storage.free_space)).size < size + self.storage.margin:
            await remove_deleted_chats(self.storage, self._chats, grace=0)

    def _check_out(self, repository: VersionRepository) -> Checkout:
        with despite_full_disk():
            repository.settle()
        own, *others = Checkout.all_of(self.store)
        fresh = Checkout.beside(self.store, uuid.uuid4().hex)
        for checkout in (*(one for one in others if self.key in one.state().keys), own, fresh):
            checkout.path.mkdir(parents=True, exist_ok=True)
            with contextlib.ExitStack() as resources:
                if not checkout.lock(resources):
                    continue
                remove_borrowed(checkout)
                state = checkout.state()
                if state.status != "saved" and set(state.keys).isdisjoint(self._keys):
                    raise NoSpaceError(self.storage, "disk")  # Another branch's files are unsaved.
                is_ready = state.tree == self.version.tree
                if not (is_ready or repository.switch(checkout, self.version, self.touched)):
                    continue
                repository.move_from_jobs(checkout, self.version.unversioned)
                repository.bring_back(checkout.path, self.version)
                checkout.record(self._working_state())
                self._resources.enter_context(resources.pop_all())
                self._checkout = checkout
                break
        return checkout
