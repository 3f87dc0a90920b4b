"""`/files`: what this branch's workspace holds, and downloads of it. It asks no model."""

from __future__ import annotations

import json
import posixpath
from collections import Counter
from collections.abc import Collection, Iterable

from copilot_pipe.agent.context import ToolContext, tool_context
from copilot_pipe.chat.branch_files import unversioned_warning
from copilot_pipe.chat.command import Invocation
from copilot_pipe.config.parsing import unquoted
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.errors import RequestError, ToolError
from copilot_pipe.core.json_values import well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.core.text import Text
from copilot_pipe.features.attachments.uploads import import_uploads
from copilot_pipe.features.projects.borrowing import BorrowedFiles, project_context
from copilot_pipe.features.projects.offers import offer_files
from copilot_pipe.features.publishing.inspection import DeliveryContext
from copilot_pipe.features.publishing.publish import Publish, publish
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.workspace.versions import RECOVERED, own_files_first

MOST_LISTED_FILES = 100
MOST_FILES_OF_A_FOLDER = 20
CHANGE_WORDS = {
    "added": Say.file_added,
    "changed": Say.file_changed,
    "deleted": Say.file_deleted,
    "cloned": Say.folder_cloned,
}


async def files_command(invocation: Invocation) -> None:
    reply, path = invocation.context.reply, unquoted(invocation.argument)
    async with invocation.open_workspace() as workspace:
        word, _, rest = path.partition(" ")
        is_recovered = word.lower() == RECOVERED and await in_thread(workspace.turn_to_recovered)
        if is_recovered:
            path = unquoted(rest)
        context = project_context(tool_context(invocation.context, workspace), invocation.worker)
        borrowed = BorrowedFiles(context)
        project = await context.projects.find(context.request)
        if not is_recovered:
            await import_uploads(context)
            await offer_files(borrowed, project, invocation.worker.chats)
        tree = await in_thread(workspace.tree)
        if path:
            # A listed name means that file, even if it is "all" or begins with "~".
            path = f"./{path}" if path in tree else "." if path.lower() == "all" else path
            try:
                return await download_with_borrowed(borrowed, path)
            finally:
                await finish_despite_stop(borrowed.give_back())
    if context.is_on_terminal:
        return await list_terminal(context)
    files = {well_formed(name) for name, entry in tree.items() if entry != "folder"}
    if files := files | {*workspace.version.unversioned}:
        reply.say(Text(Say.files_listed, count=len(files), names=file_list(reply, files)))
    elif not borrowed.offers:
        return reply.say(Text(Say.no_files))
    if offers := borrowed.offers.keys():
        reply.say(Text(Say.files_borrowed, count=len(offers), names=file_list(reply, offers)))
    if warning := unversioned_warning(workspace.version):
        reply.notice(warning)
    if outline := (version := workspace.version).outline:
        listed = list(outline.items())[:MOST_FILES_OF_A_FOLDER]
        lines = [change_line(reply, name, change) for name, change in listed]
        more = max(version.changed + len(version.cloned), len(outline)) - len(lines)
        lines += [reply.render(Text(Say.more_files, count=more))] if more else []
        reply.say(Text(Say.files_changed, names=bullets(lines)))
    reply.say(Text(Say.recovered_advice if is_recovered else Say.files_advice))


def change_line(reply: Reply, path: str, change: str) -> str:
    return f"{code_span(path)}: {reply.render(Text(CHANGE_WORDS[change]))}"


def file_list(reply: Reply, paths: Collection[str]) -> str:
    """A folder with many files is one line, with their number."""
    counts = Counter(path.rpartition("/")[0] for path in paths)
    crowded = {folder for folder, count in counts.items() if count > MOST_FILES_OF_A_FOLDER}
    lines = Counter[str]()
    for path in sorted(paths, key=own_files_first):
        parts = path.split("/")
        folders = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        folded = (f"{one}/" for one in folders if one in crowded or own_files_first(one)[0])
        lines[next(folded, path)] += 1
    names = [code_span(name) + f" ({count:,})" * (count > 1) for name, count in lines.items()]
    if (more := sum(list(lines.values())[MOST_LISTED_FILES:])) > 0:
        names[MOST_LISTED_FILES:] = [reply.render(Text(Say.more_files, count=more))]
    return bullets(names)


async def list_terminal(context: ToolContext) -> None:
    try:
        if not context.terminal:
            return context.reply.say(Text(Say.files_in_browser))
        entries = await context.terminal.entries(folder := await context.terminal.folder())
    except ToolError as error:
        raise RequestError(Say.terminal_unlisted, detail=error) from None
    paths = [name + "/" * (one["type"] == "directory") for name, one in entries.items()]
    names = file_list(context.reply, paths)
    context.reply.say(
        Text(Say.files_on_terminal, folder=code_span(folder), count=len(paths), names=names)
    )


def bullets(lines: Iterable[str]) -> str:
    return "".join(f"\n- {line}" for line in lines)


async def download_with_borrowed(borrowed: BorrowedFiles, path: str) -> None:
    """Include the borrowed files at or under the path, and name those that did not arrive."""
    reply, start = borrowed.context.reply, f"{posixpath.normpath(path)}/".removeprefix("./")
    wanted = [one for one in borrowed.offers if f"{one}/".casefold().startswith(start.casefold())]
    if wanted:
        await borrowed.fetch(path)
    missing = [one for one in wanted if not await borrowed.stamp(one)]
    try:
        await offer_download(borrowed.context, path)
    finally:
        if missing and missing != [start.rstrip("/")]:
            reply.say(
                Text(Say.files_not_zipped, count=len(missing), names=file_list(reply, missing))
            )


async def offer_download(context: DeliveryContext, path: str) -> None:
    try:
        result = json.loads((await publish(context, Publish(filename=path))).text)
    except (ToolError, OSError) as error:
        detail = error.strerror if isinstance(error, OSError) else error
        raise RequestError(Say.no_download, name=path, detail=detail) from None
    url, name = f"{result['download_url']}?attachment=true", code_span(result["filename"])
    context.reply.text(context.reply.render(Text(Say.download_link, url=url, name=name)))
