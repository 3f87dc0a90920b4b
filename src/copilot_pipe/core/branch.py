"""The identity of messages: what the host keeps of one, and every key that is derived from that.

Stored records are named by these keys, so a change to any of them needs a migration.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from copilot_pipe.core.json_values import digest_of
from copilot_pipe.core.markup import ATTACHMENT_TAGS, without_blocks
from copilot_pipe.core.messages import Call, Message

QUESTION_MARK = "q"  # This prefix marks the version key of a user's message.
UNANSWERED_MARK = "u"  # This prefix marks that of a reply of which the host has kept nothing.


def as_stored(message: Message) -> Message:
    """The message as the host will hand it back with the chat's next message."""
    text = message.text if message.shown_as is None else message.shown_as
    text = text.replace("\0", "")  # The host's database takes no null character.
    if message.role == "assistant":
        text = text.strip()
    elif message.text.strip() == text:
        text = message.text
    images = () if message.role == "tool" else message.images
    return Message(message.role, text, images, message.calls, message.call_id)


def stored_text(message: Message) -> str:
    return as_stored(message).text.strip()


def call_key(call: Call) -> str:
    return digest_of(call.id, call.name, call.arguments)


def summary_action(argument: str) -> tuple[str, str]:
    """What `/summary` is asked to do, and the note that it is to add."""
    word = next((word for word in ("add", "drop") if argument.lower().startswith(word)), "show")
    return word, argument[len(word) :].lstrip(":：").strip() if word == "add" else ""


@dataclass(frozen=True)
class UserTurn:
    """One message that the user sent on this branch, commands included."""

    digest: str  # The digest covers the branch up to and including this message.
    command: str = ""
    argument: str = ""
    is_answered: bool = False  # A command that was refused has no reply, and does not count.


@dataclass(frozen=True)
class SummaryMarks:
    """What a branch shows since its last `/summary drop`."""

    notes: tuple[str, ...]
    # A marker identifies the branch up to one user's message. The blank one is the chat's start.
    markers: Sequence[str]


@dataclass
class Branch:
    """The chat on screen. Commands are among its turns, but not among its messages."""

    messages: list[Message] = field(default_factory=list)
    turns: list[UserTurn] = field(default_factory=list)
    # Digest n covers the first n messages, and is the key of their summary.
    digests: list[str] = field(default_factory=lambda: [""])

    def extend(self, messages: Iterable[Message]) -> None:
        for message in messages:
            stored = as_stored(message)
            calls = [(call.name, call.arguments) for call in stored.calls]
            facts = (stored.role, stored.text.strip(), stored.images, calls)
            self.messages.append(message)
            self.digests.append(digest_of(self.digests[-1], *facts))

    def followed_by(self, *added: Message) -> Branch:
        """A copy of the branch, with these messages at its end."""
        other = Branch(list(self.messages), list(self.turns), list(self.digests))
        other.extend(added)
        return other

    def summary_marks(self) -> SummaryMarks:
        notes: tuple[str, ...] = ()
        markers, commands = [""], ""  # `commands` is a digest of those that changed the summary.
        for turn in self.turns:
            if turn.command == "compact":
                commands = digest_of(commands, turn.argument)
            elif turn.command == "summary" and turn.is_answered:
                action, note = summary_action(turn.argument)
                if action == "drop":
                    notes, markers, commands = (), [], digest_of(commands)
                elif note and note not in notes:
                    notes += (note,)
            markers.append(turn.digest + commands)
        return SummaryMarks(notes, markers)

    def hidden_part_keys(self) -> list[str]:
        """One key for each message, which changes when it or an earlier question is edited."""
        keys, questions = [], ""
        for message in self.messages:
            if message.role == "user":
                questions = digest_of(questions, stored_text(message))
            calls = [call.id for call in message.calls] or message.call_id
            keys.append(digest_of(questions, message.role, calls or stored_text(message)))
        return keys

    def version_keys(self) -> list[str]:
        """The keys under which the versions of this branch's files may be stored, oldest first.

        The host does not always say which message a file was attached to. So only the key of a call
        is sure to be this branch's alone, and `own_keys` checks the others.
        """
        keys, chain = list[str](), ""
        for message in self.messages:
            if message.role == "user":
                if keys and keys[-1].startswith(QUESTION_MARK):
                    keys.append(UNANSWERED_MARK + chain)
                chain = digest_of(chain, without_blocks(stored_text(message), *ATTACHMENT_TAGS))
                keys.append(QUESTION_MARK + chain)
            elif message.calls:
                keys += map(call_key, message.calls)
                chain = keys[-1]
            elif message.role == "assistant":
                text = stored_text(message)
                keys.append(digest_of(chain, text) if text else UNANSWERED_MARK + chain)
        return keys

    def call_keys(self) -> set[str]:
        return {call_key(call) for message in self.messages for call in message.calls}

    def turns_key(self, end: int | None = None) -> str:
        """The key of an API caller's turn, whose messages have no ids."""
        return digest_of([(turn.digest, turn.command, turn.argument) for turn in self.turns[:end]])
