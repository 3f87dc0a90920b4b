"""Stop must not harm what the host shares with other users."""

import pytest

from harness.openwebui import QueryWatch, wait_until
from harness.wires import Reply, call


@pytest.fixture
def watch(admin):
    watch = QueryWatch(admin)
    yield watch
    watch.remove()


def test_stop_cuts_off_no_query_of_the_pipe(ann, provider, watch):
    """In 0.12.4 on SQLite that leaves a pooled connection that reads old data and cannot write."""
    steps = [
        call("update_todos", todos=[{"title": "Write", "status": "in_progress"}]),
        call("create", path="note.txt", file_text="hello"),
        call("publish_file_from_workspace", filename="note.txt"),
        Reply("Done.", end="length"),  # its notice is an event that the host stores
    ]
    provider.answer = lambda seen: steps[sum(role == "tool" for role, _ in seen.chat)]
    was_stopped = True
    while was_stopped:
        chat = ann.chat()
        disturbed = watch.report(stop_in=chat.id)["disturbed"]
        chat.start("Write a note")
        wait_until(lambda chat=chat: not chat.is_running)
        was_stopped = watch.report()["disturbed"] != disturbed
    assert watch.report()["cut"] == []
    assert {"host_switched_off", "host_save_tasks", "host_store_file", "_emit"} <= set(disturbed)
    assert chat.finished_reply().text == "Done."
