"""The free first stage of compaction: old tool results give way to stubs, which `recall` undoes."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel

from copilot_pipe.compaction.gate import InfiniteSessionConfig
from copilot_pipe.compaction.plan import ContextBudget, Occasion, latest_calls
from copilot_pipe.compaction.search import RECALL
from copilot_pipe.core.branch import Branch, stored_text
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.disk import read_record
from copilot_pipe.core.messages import PLAN_TOOL, Message
from copilot_pipe.core.tokens import message_tokens, text_tokens

RECENT_RESULTS = 5
SMALLEST_CLEARED = 100  # The unit is tokens. A stub has about 35.
STUB_CHARACTERS = 60
INSTRUCTIONS_FOLLOW = " has these instructions for work in that repository:\n"
# These results hold instructions, a person's words or an agent's answer.
KEPT_RESULTS = ("skill", "view_skill", "ask_user", PLAN_TOOL, "task")
LEAST_EARLY_TOKENS = 3_000
LEAST_EARLY_SHARE = 0.3
# Reading a cached token costs a tenth, and writing one up to a quarter more than the full price.
REWRITE_PER_CACHED_READ = (1.25 - 0.1) / 0.1
# A clearing that leaves less room would soon be followed by another.
ROOMY_SHARE_OF_THRESHOLD = 0.8


class ClearingRecord(BaseModel):
    end: int  # The results among this many first messages are cleared.
    marker: str  # See `SummaryMarks.markers`.
    is_asked: bool = False


def with_stubs(messages: Sequence[Message], end: int) -> list[Message]:
    """The messages as the model reads them. Each keeps its place."""
    shown, kept = list(messages), set[str]()
    for place, message in enumerate(messages[:end]):
        if message.role != "tool":
            kept = {call.id for call in message.calls if call.name in KEPT_RESULTS}
        elif message.call_id not in kept:
            shown[place] = stub_of(message, place + 1)
    return shown


def stub_of(result: Message, number: int) -> Message:
    # A repository's instructions follow a result, from the line that names their file.
    text, found = stored_text(result), result.text.find(INSTRUCTIONS_FOLLOW)
    instructions = result.text[max(result.text.rfind("\n\n", 0, found), 0) :] if found >= 0 else ""
    if text_tokens(text) - text_tokens(instructions) < SMALLEST_CLEARED and not result.images:
        return result
    stub = f"{text[:STUB_CHARACTERS]}… [Cleared. {RECALL} with message {number} gives all of it.]"
    return replace(result, text=stub + instructions, images=())


def clearing_ends(messages: Sequence[Message]) -> tuple[int, int]:
    """Where clearing could end: before the recent results, or at most before the unread ones."""
    unread = latest_calls(messages) if messages[-1].role == "tool" else len(messages)
    results = [place for place, message in enumerate(messages) if message.role == "tool"]
    return min([*results[-RECENT_RESULTS:], unread]), unread


def plan_clearing(
    budget: ContextBudget, gate: InfiniteSessionConfig, occasion: Occasion
) -> int | None:
    """Count the first messages whose clearing makes the due summary needless. None if none do."""
    for end in clearing_ends(budget.messages):
        after = replace(budget, messages=with_stubs(budget.messages, end))
        freed = budget.size - after.size
        if occasion is Occasion.TOO_MANY_IMAGES:
            is_enough = any(
                m.images for m in budget.messages[budget.start : end] if m.role == "tool"
            )
        elif occasion is Occasion.ASKED:
            is_most = 2 * freed >= budget.size - budget.size_of(())
            is_enough = is_most and after.size <= budget.limit // 2
        else:
            threshold = budget.limit * gate["background_compaction_threshold"]
            is_enough = after.size <= threshold * ROOMY_SHARE_OF_THRESHOLD
            # After a refusal the estimate is in doubt, so only a large step counts.
            is_enough &= occasion is not Occasion.OVERFLOW or 4 * freed >= budget.size
        if is_enough and freed > 0:
            return end
    return None


def plan_early_clearing(budget: ContextBudget, *, has_cache: bool) -> int | None:
    """Give the end of a clearing that lowers the bill, even if the next request is the last.

    A cache is lost from the first changed message on, and all that follows is paid for anew.
    """
    messages, (end, _) = budget.messages, clearing_ends(budget.messages)
    shown = with_stubs(messages, end)
    changed = [place for place in range(budget.start, end) if shown[place] is not messages[place]]
    freed = sum(message_tokens(messages[place]) - message_tokens(shown[place]) for place in changed)
    if freed < LEAST_EARLY_TOKENS or freed * budget.scale.rate < LEAST_EARLY_SHARE * budget.size:
        return None
    rewritten = sum(map(message_tokens, shown[changed[0] :]))
    return end if not has_cache or freed >= REWRITE_PER_CACHED_READ * rewritten else None


def stored_clearing(store: ChatStore, history: Branch, *, is_gate_open: bool) -> int:
    """Give the end of this branch's clearing. With the gate closed, only an asked one holds."""
    names = {f"cleared-{digest}.json" for digest in history.digests}
    is_fork = store.is_new and len(history.messages) > 1
    paths = store.siblings("cleared-") if is_fork else store.folder.glob("cleared-*.json")
    markers, end = history.summary_marks().markers, 0
    for path in [path for path in paths if path.name in names]:
        if not (record := read_record(path, ClearingRecord)):
            continue
        is_on_screen = record.marker in markers or ("" in markers and not record.is_asked)
        if is_on_screen and path.parent != store.folder:
            store.write(path.stem, record)
        end = max(end, record.end) if is_on_screen and (is_gate_open or record.is_asked) else end
    return end
