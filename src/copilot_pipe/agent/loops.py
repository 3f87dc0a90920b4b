"""The brake on a model that repeats itself."""

import json
import re
from dataclasses import dataclass, field, replace

from copilot_pipe.core.errors import LoopError
from copilot_pipe.core.json_values import digest_of
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import CUT_OFF, Call, ToolOutput

MOST_IDLE_STEPS = 6  # A cycle of up to four steps is thus paused by the tenth request.
REPEAT_NOTE = (
    "\n[You have made this very call before, with the same result. Do something else, or tell the "
    "user what is in the way.]"
)
# Results differ in these even when nothing has happened.
INCIDENTAL = re.compile(r"<shellId: \d+|tool-output-\w+|\b\d{1,9}\.\d{1,9} ?m?s\b| at 0x\w+>")


@dataclass(repr=False)
class LoopBrake:
    """One agent's, for one reply. A step is idle if it brings no call with a new result."""

    # Each digest of a call and its result maps to `_news` as it was when that last occurred.
    _seen: dict[str, int] = field(default_factory=dict)
    _news: int = 0  # It counts the different results.
    _news_before_step: int = 0
    _is_waiting: bool = False
    _idle_steps: int = 0

    def checked(self, call: Call, output: ToolOutput) -> ToolOutput:
        """Tell the model if it repeats itself. A check that passes after each change is no loop."""
        if output.is_waiting:
            self._is_waiting = True
            return output
        arguments = "" if CUT_OFF in call.arguments else json.dumps(call.arguments, sort_keys=True)
        key = digest_of(call.name, arguments, INCIDENTAL.sub("", output.text), output.images)
        before = self._seen.get(key)
        self._news += before is None
        self._seen[key] = self._news
        is_in_vain = before is not None and (output.failed or before == self._news)
        return replace(output, text=output.text + REPEAT_NOTE) if is_in_vain else output

    def end_step(self) -> None:
        if self._news > self._news_before_step:
            self._idle_steps = 0
        elif not self._is_waiting:
            self._idle_steps += 1
        self._news_before_step, self._is_waiting = self._news, False

    def require_progress(self) -> None:
        if self._idle_steps >= MOST_IDLE_STEPS:
            raise LoopError(Say.repeats_itself, count=self._idle_steps)
