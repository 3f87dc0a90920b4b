"""What a trivial command costs in each kind of sandbox. It takes root."""

import contextlib
import itertools
import statistics
import time

from bench.tables import row, table
from harness.contained import ContainedPipe
from harness.wires import call

KINDS = {
    "bubblewrap": "Bubblewrap, as root",
    "non-root bubblewrap": "Bubblewrap, not as root",
    "stock": "Landlock with a user id of its own",
    "non-root": "Landlock under the server's user id",
}
REPLIES, COMMANDS_PER_REPLY = 7, 6


def command_times(server, access):
    """For each command of one reply, milliseconds from the model's call to its next request."""
    moments = []

    def answer(seen):
        moments.append(time.perf_counter())
        return call("bash", command="true") if len(moments) <= COMMANDS_PER_REPLY else "done"

    server.provider.say(*[answer] * (COMMANDS_PER_REPLY + 1))
    results = server.say(SHELL_ACCESS=access).results
    assert ["exit code 0" in result for result in results] == [True] * COMMANDS_PER_REPLY
    return [1000 * (later - earlier) for earlier, later in itertools.pairwise(moments)]


def commands(rig):
    table("`true`, sandboxed / unconfined", "First of a reply", "Later ones", "Target")
    for kind, name in KINDS.items():
        replies = {"auto": [], "unconfined_everyone": []}
        with contextlib.closing(ContainedPipe(kind, rig.provider)) as server:
            for _, access in itertools.product(range(REPLIES), replies):
                replies[access].append(command_times(server, access))
        cells = []
        for part in (slice(1), slice(1, None)):
            sandboxed, unconfined = (
                statistics.median(ms for reply in times for ms in reply[part])
                for times in replies.values()
            )
            cells.append(f"{sandboxed:.0f} / {unconfined:.0f} ms, {sandboxed - unconfined:+.0f}")
        row(name, *cells, "+25")
    rig.provider.reset()
