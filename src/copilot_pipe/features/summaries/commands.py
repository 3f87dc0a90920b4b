"""`/compact` and `/summary`."""

from __future__ import annotations

import re
from dataclasses import replace

from copilot_pipe.chat.command import Command, Invocation
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.compaction.plan import SUMMARY_HEADING, Occasion, open_questions
from copilot_pipe.compaction.prompt import transcript_entry
from copilot_pipe.core.branch import summary_action
from copilot_pipe.core.errors import (
    BrokenStreamError,
    BudgetError,
    RequestError,
    RequestLimitError,
    SummaryError,
)
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import ATTACHMENT_TAGS, as_markdown, code_span, without_blocks
from copilot_pipe.core.messages import Message
from copilot_pipe.core.plain_text import plain_text
from copilot_pipe.core.text import Text, sentences
from copilot_pipe.openwebui.history import ANSWER_FOLLOWS
from copilot_pipe.openwebui.reply import Reply

QUOTED_CHARACTERS = 60
LONGEST_NOTES = 4_000
SECTION_TITLES = {
    "overview": Say.summary_overview,
    "facts": Say.summary_facts,
    "next_steps": Say.summary_next_steps,
}
SECTION_TAG = re.compile(f"<(/?(?:{'|'.join(SECTION_TITLES)}))>")


async def compact_command(invocation: Invocation) -> None:
    """The user asked for this summary, so the gate does not apply."""
    # The page keeps a bare "/compact" for the host's own feature, so we tell people to add a word.
    is_bare = invocation.argument.lower().rstrip(".!。") == "now"
    focus, reply = "" if is_bare else invocation.argument, invocation.context.reply
    async with invocation.open_chat() as chat:
        # The usual advice of these three, to send "continue", would not work here.
        try:
            shrinkage = await chat.compactor.compact(chat.conversation, Occasion.ASKED, focus)
        except BrokenStreamError as failure:
            raise SummaryError(Say.no_summary) from failure
        except RequestLimitError as failure:
            raise SummaryError(Say.compact_paused, limit=failure.limit) from failure
        except BudgetError as failure:
            raise BudgetError(failure.cause, Text(Say.compact_command)) from failure
        if shrinkage:
            await chat.warn_of_budget()
            kept = 0 if shrinkage.is_free else len(chat.messages) - chat.budget.start
            told = [chat.compaction_notice(shrinkage)]
            told += [Text(Say.kept_messages, count=kept)] if kept else []
        else:
            has_other_focus = focus and chat.conversation.summary
            told = [Text(Say.nothing_to_refocus if has_other_focus else Say.nothing_to_compact)]
        waiting = waiting_question(chat)
        reply.say(sentences(*told, *waiting))
        if waiting and reply.request.is_displayed:
            reply.text(ANSWER_FOLLOWS)


def waiting_question(chat: OpenChat) -> list[Text]:
    """How to get the answer that the chat's last message still lacks, if it would fit now."""
    budget = chat.budget
    if not (places := open_questions(chat.messages)) or budget.size > budget.window:
        return []
    read = budget.read_by_model(budget.summary)
    is_whole = any(message.text == chat.messages[places[0]].text for message in read)
    return [Text(Say.question_waits), *([] if is_whole else [Text(Say.question_shortened)])]


async def summary_command(invocation: Invocation) -> None:
    async with invocation.open_chat() as chat:
        chat.context.reply.say(summary_answer(chat, *summary_action(invocation.argument)))


def summary_answer(chat: OpenChat, action: str, note: str) -> Text:
    conversation = chat.conversation
    if action == "drop" and (conversation.summary or conversation.cleared):
        # Later messages read this from the chat, so other branches keep theirs.
        conversation.summary, conversation.cleared = None, 0
        dropped = Text(Say.summary_dropped, size=chat.budget.size, window=chat.route.window)
        is_on = chat.compactor.gate["enabled"]
        return sentences(dropped, Text(Say.compacted_again)) if is_on else dropped
    if not (summary := conversation.summary):
        if action == "add":  # Refusing keeps a later summary from taking up the note.
            raise RequestError(Say.note_needs_summary)
        return Text(Say.only_cleared if conversation.cleared else Say.no_summary_in_use)
    if action == "add":  # Later messages read the note from the chat, so it follows branches.
        summary = replace(summary, notes=tuple(dict.fromkeys([*summary.notes, note])))
        if not note or len("".join(summary.notes)) > LONGEST_NOTES:
            raise RequestError(Say.bad_note, limit=LONGEST_NOTES)
    first, last = (opening_words(chat.messages[place]) for place in (0, summary.covers - 1))
    text = quoted_summary(chat.context.reply, summary.message.text.removeprefix(SUMMARY_HEADING))
    return Text(Say.summary_shown, count=summary.covers, first=first, last=last, text=text)


def quoted_summary(reply: Reply, summary: str) -> str:
    """A quote wraps on a phone, which a code block does not. The model's words stay text."""
    paragraphs = []
    for number, piece in enumerate(SECTION_TAG.split(summary)):
        if number % 2 == 0:
            paragraphs.append("\n".join(map(as_markdown, plain_text(piece).splitlines())).strip())
        elif title := SECTION_TITLES.get(piece):
            paragraphs.append(f"**{reply.render(Text(title))}**")
    return "> " + "\n\n".join(filter(None, paragraphs)).replace("\n", "\n> ")


def opening_words(message: Message) -> str:
    text = without_blocks(transcript_entry(message), *ATTACHMENT_TAGS)
    return code_span(text[:QUOTED_CHARACTERS] + ("…" if len(text) > QUOTED_CHARACTERS else ""))


SUMMARY_COMMANDS = {
    "compact": Command(r"(?!now\s*\n\n).*", compact_command),
    "summary": Command(r"((drop|show)[.!。！]?|add([\s:：].*)?)?", summary_command),
}
