"""Bringing what earlier releases stored to today's form. No other module knows the older forms.

A user's files are migrated before their first use, and a record holds the number of the last
migration. A migration may run again after a crash. Add new ones at the end of
`MIGRATIONS`, and describe the format in docs/formats.md.
"""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import short_digest, write_cache, write_durably
from copilot_pipe.core.json_values import Json, as_object, dump_json, parse_json
from copilot_pipe.spend.ledger_tables import LedgerTables
from copilot_pipe.workspace.checkouts import Checkout
from copilot_pipe.workspace.jobs import FileJob, SavedChats, run_job
from copilot_pipe.workspace.places import own_mark
from copilot_pipe.workspace.quota import UserStorage
from copilot_pipe.workspace.sweep import stores_of
from copilot_pipe.workspace.versions import ORIGIN, read_version, trees_of


def raw_record(path: Path) -> Json:
    return as_object(parse_json(path.read_bytes())) if path.is_file() else {}


def mark_own_workspace(job: FileJob, store: ChatStore) -> None:
    """1: Up to release 1.1, the chat's record said that the pipe had made the workspace."""
    if raw_record(store.folder / "chat.json").get("our_workspace"):
        write_durably(own_mark(job.storage, store), store.chat_id.encode(errors="replace"))


def complete_versions(job: FileJob, store: ChatStore) -> None:
    """2: A version of release 1.1 lacks its date, its count of changes and its previous tree."""
    records = {key: store.folder / f"version-{key}.json" for key in store.names("version-")}
    undated = {
        key: record
        for key, path in records.items()
        if "tree" in (record := raw_record(path)) and not record.get("changed")
        if record.get("changes") or not (record.get("saved_at") or record.get("is_removed"))
    }
    before = {}
    for branch in job.ask(job.chats.branches(store.chat_id)).values() if undated else ():
        earlier = latest = ""
        for key in (ORIGIN, *branch.version_keys()):
            if key in records and (version := read_version(store, key)):
                earlier, latest = (earlier if version.tree == latest else latest), version.tree
                before[key] = earlier
    saved_at = {record["tree"]: records[key].stat().st_mtime for key, record in undated.items()}
    for key, record in undated.items():
        record.setdefault("unversioned", record.pop("beyond", []))
        record["saved_at"] = record.get("saved_at") or saved_at[record["tree"]]
        record |= {"before": before.get(key, ""), "changed": len(record.get("changes", ()))}
        write_durably(records[key], dump_json(record))


def list_copied_uploads(job: FileJob, store: ChatStore) -> None:
    """3: Release 1.0 had no versions, and kept a record for each attachment that it had copied."""
    if not (noted := store.names("upload-")):
        return
    uploads = {
        file_id: name
        for file_id in job.ask(job.chats.attachments(store.chat_id)) or ()
        if (digest := short_digest(file_id)) in noted
        and (name := raw_record(store.folder / f"upload-{digest}.json").get("name"))
    }
    checkout = Checkout(store, store)
    if uploads and ORIGIN in (state := checkout.state()).keys and state.status != "saved":
        store.write("checked-out", state.model_copy(update={"uploads": uploads}))
    for key in store.names("version-") if uploads else ():
        if version := read_version(store, key):
            version.uploads = uploads | version.uploads
            store.write(f"version-{key}", version)


def note_sizes(job: FileJob, store: ChatStore) -> None:
    """4: Up to release 1.1, no sizes were noted."""
    if (objects := trees_of(store).objects).exists():
        for folder in (objects, store.workspace):
            job.storage.noted(folder)


MIGRATIONS = (
    mark_own_workspace,
    complete_versions,
    list_copied_uploads,
    note_sizes,
)


async def migrate(storage: UserStorage, chats: SavedChats) -> None:
    path = storage.state_dir / "migrated" / storage.user / "migrated.json"

    def pending() -> Sequence[Callable[[FileJob, ChatStore], None]]:
        return MIGRATIONS[raw_record(path).get("last", 0) :]

    def run(job: FileJob) -> None:
        stores = [store for store in stores_of(storage) if store.folder.is_dir()]
        for migration, store in itertools.product(pending(), stores):
            job.check()
            migration(job, store)
        storage.noted(storage.state_dir / "packages" / storage.user)
        write_cache(path, json.dumps({"last": len(MIGRATIONS)}))

    if await in_thread(pending):
        await run_job(storage, chats, run)


def name_ledger_users(tables: LedgerTables, names: Mapping[str, str]) -> None:
    """Ledger 1: Release 1.1 stored no names. They are added while the host still knows them."""
    for user_id in tables.unnamed_users() & names.keys():
        tables.name_user(user_id, names[user_id])
