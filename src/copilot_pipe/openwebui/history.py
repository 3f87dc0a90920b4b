"""Reading the visible chat from the host's request. Commands and their answers stay out of it."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from copilot_pipe.config.spelling import is_within_slips
from copilot_pipe.core.branch import Branch, UserTurn, stored_text
from copilot_pipe.core.chat_format import SYSTEM_ROLES, read_message
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.markup import ATTACHMENT_TAGS, split_blocks, without_blocks
from copilot_pipe.core.messages import PLAN_APPROVED, PLAN_TOOL, Message
from copilot_pipe.openwebui.request import ChatRequest

BLANK_REPLY = "\u200b"  # Stored chats can hold this as the text of a reply that was only an error.
# This invisible mark ends the answer of `/compact` if a question waits. Continue answers after it.
ANSWER_FOLLOWS = "\u2063"
LONGEST_COMMAND = 20_000
QUEUE_JOINT = "\n\n"  # The page joins queued messages with this separator.
# Open WebUI's page takes `/model` for itself now, but stored chats still hold it.
RENAMED_COMMANDS = {"model": "models"}
CommandSyntax = Mapping[str, str]  # Each command has a pattern for its argument.
MISTYPED = "?"  # The mark takes a command's place. Its argument is the command that was meant.
# Each is nearly a command that takes any text, but before several words it begins a sentence.
ORDINARY_WORDS = (
    *("file", "filed", "filer", "fills", "films", "fires", "fixes", "filters", "flies", "tiles"),
    *("miles", "compat", "compacted", "diffs", "modes", "modals", "plans", "plane", "planet"),
    "plant",
)


def match_command(text: str, syntax: CommandSyntax) -> tuple[str, str] | None:
    """Return a command's name and argument. Other text that starts with a slash is a message."""
    typed = without_blocks(text, *ATTACHMENT_TAGS).strip()
    if not typed.startswith(("/", "／")) or len(typed) > LONGEST_COMMAND:
        return None
    first, *others = typed.split(QUEUE_JOINT)
    if others and all(match_command(other, syntax) for other in others):
        return match_command(first, syntax)
    word, argument = [*typed[1:].split(maxsplit=1), "", ""][:2]
    name = word.lower().rstrip(".?!:。？！：")
    name = RENAMED_COMMANDS.get(name, name)
    if name not in syntax:
        meant = "" if others else command_meant(name, argument, syntax)
        return (MISTYPED, meant) if meant else None
    if re.fullmatch(syntax[name], argument, re.I | re.S):
        return name, argument
    words = re.findall("[a-z]{3,}", syntax[name])
    meant = next((one for one in words if is_within_slips(argument.lower(), one, 1)), "")
    return (MISTYPED, f"{name} {meant}") if meant and not others else None


def command_meant(word: str, argument: str, syntax: CommandSyntax) -> str:
    """Name the command that this nearly is, if the argument would suit it."""
    if not re.fullmatch("[a-z]{3,12}", word) or (word in ORDINARY_WORDS and " " in argument):
        return ""
    swapped = [n for n in syntax if sorted(n) == sorted(word) and is_within_slips(word, n, 1)]
    for name in swapped or difflib.get_close_matches(word, syntax, cutoff=0.8):
        takes_any = not argument or name == "plan"  # `/plan <task>` is not in the syntax.
        if takes_any or re.fullmatch(syntax[name], argument, re.I | re.S):
            return name
    return ""


def commands_not_run(text: str, syntax: CommandSyntax) -> list[str]:
    """The commands that stand in a message beside other text, or behind another command."""
    paragraphs = text.strip().split(QUEUE_JOINT)[bool(match_command(text, syntax)) :]
    matches = (match_command(paragraph, syntax) for paragraph in paragraphs)
    names = (match[0] for match in matches if match and match[0] != MISTYPED)
    return [f"/{name}" for name in dict.fromkeys(names)]


def asks_for_plan(message: Message) -> bool:
    """`/plan <task>` is a message like any other, which the agent answers in plan mode."""
    typed = without_blocks(stored_text(message), *ATTACHMENT_TAGS)
    # The command also counts where the page has queued it behind other text.
    return bool(re.search(r"(^|\n\n)[/／]plan(?!\s+off\W?(\n\n|$))(\s|$)", typed.lstrip(), re.I))


def typed_text(request: ChatRequest, text: str) -> str:
    """The last message without what the host put around it for this turn alone."""
    typed: object = request.typed
    if not typed and request.metadata.get("sources"):
        typed = request.metadata.get("base_user_prompt")
    return typed if isinstance(typed, str) and typed and typed in text else text


@dataclass(frozen=True)
class VisibleChat:
    history: Branch
    is_planning: bool  # Since the last `/plan <task>` there was no approval and no `/plan off`.
    commands_not_run: Sequence[str] = ()  # These commands are in the last message.
    resumes_question: bool = False  # Continue was pressed under an answer with `ANSWER_FOLLOWS`.

    @property
    def last_turn(self) -> UserTurn:
        turn = self.history.turns[-1] if self.history.turns else UserTurn("")
        return UserTurn(turn.digest) if self.resumes_question else turn

    def latest_argument(self, *commands: str) -> str:
        """Return the latest argument of these commands on this branch that was not refused."""
        counted = [turn for turn in self.history.turns if turn.is_answered]
        arguments = (turn.argument for turn in reversed(counted) if turn.command in commands)
        return next(filter(None, arguments), "")


def has_reply(entries: Sequence[Json], index: int) -> bool:
    following = entries[index + 1] if index + 1 < len(entries) else {}
    content = str(following.get("content") or "").strip(BLANK_REPLY)
    return following.get("role") == "assistant" and bool(content or following.get("tool_calls"))


def read_visible_chat(request: ChatRequest, syntax: CommandSyntax) -> VisibleChat:
    entries = [entry for entry in request.messages if entry["role"] not in SYSTEM_ROLES]
    last_user = max((n for n, entry in enumerate(entries) if entry["role"] == "user"), default=-1)
    history, command, argument = Branch(), "", ""
    is_planning, proposals, resumes = False, set[str](), False
    for index, message in enumerate(map(read_message, entries)):
        if command == "compact" and message.role == "assistant" and ANSWER_FOLLOWS in message.text:
            message = replace(message, text=message.text.partition(ANSWER_FOLLOWS)[2].lstrip())
            command, resumes = "", index > last_user
        if message.role == "user":
            typed = typed_text(request, message.text) if index == last_user else message.text
            command, argument = (not request.task and match_command(typed, syntax)) or ("", "")
            if command == MISTYPED and has_reply(entries, index):
                command, argument = "", ""  # A model has answered it, so it was a message.
            files = "".join(split_blocks(message.text, *ATTACHMENT_TAGS)[-2:-1])
            shown = files + without_blocks(typed, *ATTACHMENT_TAGS).strip()
            message = replace(message, shown_as=shown)
            is_planning = command != "plan" and (is_planning or asks_for_plan(message))
        elif message.call_id in proposals and PLAN_APPROVED in message.text and not message.failed:
            is_planning = False
        elif message.role == "assistant":
            proposals = {call.id for call in message.calls if call.name == PLAN_TOOL}
            message = replace(message, text=message.text.strip(BLANK_REPLY))
        has_content = message.text.strip() or message.images or message.calls
        if not command and (has_content or message.role == "tool"):
            history.extend([message])
        if message.role == "user":
            is_answered = bool(command) and index != last_user and has_reply(entries, index)
            history.turns.append(UserTurn(history.digests[-1], command, argument, is_answered))
    not_run = commands_not_run(request.typed, syntax)
    return VisibleChat(history, is_planning, not_run, resumes)


def read_entries(entries: Sequence[object], syntax: CommandSyntax) -> VisibleChat:
    """Read stored messages as a request that held them would be read."""
    return read_visible_chat(ChatRequest({"messages": entries}), syntax)
