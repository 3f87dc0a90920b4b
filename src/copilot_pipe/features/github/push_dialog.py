"""What the user reads before they approve a push."""

from __future__ import annotations

import html

from copilot_pipe.agent.questions import change_question
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.features.github.proposal import Proposal
from copilot_pipe.openwebui.reply import Reply

LONGEST_SHOWN_DIFF = 200_000
LONGEST_COMMIT_LIST = 200_000


async def shown_patch(reply: Reply, proposal: Proposal, heading: Say, *command: str) -> list[str]:
    patch = await proposal.run(
        *command, "--patch", "--stat=60,40", most_bytes=LONGEST_SHOWN_DIFF + 9
    )
    is_cut = len(patch.encode()) > LONGEST_SHOWN_DIFF
    texts = [Text(heading), *[Text(Say.diff_cut, length=LONGEST_SHOWN_DIFF)] * is_cut]
    return [*map(reply.render, texts), (await in_thread(change_question, {"patch": patch}))[1]]


async def listed(proposal: Proposal, form: str, *span: str) -> str:
    text = await proposal.run("log", f"--format={form}", *span, most_bytes=LONGEST_COMMIT_LIST + 9)
    if len(text.encode()) > LONGEST_COMMIT_LIST:
        raise ToolError("The list of commits is too long to show. Squash them first.")
    return text


async def push_question(reply: Reply, proposal: Proposal) -> tuple[Text, str]:
    head = f"{proposal.source.name}:{proposal.branch}"
    wanted = proposal.wanted
    span = proposal.not_in_base
    parts = [reply.render(Text(Say.will_fork))] * (not proposal.source_exists)
    if proposal.is_rewrite:
        replaced = await listed(proposal, "%h %s", proposal.tip, f"^{proposal.commit}")
        parts += [reply.render(Text(Say.will_rewrite)), f"<pre>{html.escape(replaced)}</pre>"]
    people = (await listed(proposal, "%an <%ae>%n%cn <%ce>", *span)).split("\n")
    facts = f"author: {', '.join(dict.fromkeys(people))}\ncommits:\n"
    facts += await listed(proposal, "%h %s%w(0,2,2)%+b", *span)
    title = Text(Say.confirm_first_push, head=head)
    if proposal.base:
        title = Text(
            Say.confirm_pull_request, head=head, base=f"{proposal.target.name}:{proposal.base}"
        )
        opening = Say.will_open_draft if proposal.given.draft else Say.will_open
        number = proposal.earlier.get("number")
        parts.append(reply.render(Text(Say.will_update if number else opening, number=number)))
        facts = f"title: {wanted['title']}\nbody:\n{wanted['body']}\n\n{facts}"
    parts.append(f"<pre>{html.escape(facts)}</pre>")
    if proposal.base:  # A merge can undo the base's work with no patch of its own.
        whole = "diff", f"refs/heads/base...{proposal.commit}"
        parts += await shown_patch(reply, proposal, Say.whole_change, *whole)
    # A secret that a later commit removes would be pushed all the same.
    is_single = proposal.base and await proposal.run("rev-list", "--count", *span) == "1"
    if proposal.commit != proposal.tip and not is_single:
        each = "log", "--reverse", "--cc", "--format=%n%h %s", *proposal.unpublished
        parts += await shown_patch(reply, proposal, Say.each_commit, *each)
    return title, "\n\n".join(parts)
