"""What the agent saves, as a user of real Open WebUI sees it."""

import json

from harness.wires import Reply, call


def test_rarely_needed_tools_are_defined_on_demand(ann, open_tab, provider):
    note = json.dumps({"title": "Shopping", "content": "Milk"})
    provider.say(
        call("call_other_tool", tool="write_note"),
        call("call_other_tool", tool="write_note", arguments=note),
        "It is noted.",
    )
    open_tab(ann, settings={"memory": False}).say("Note that I need milk.", "It is noted.")
    first, defined, _ = provider.requests
    assert first.tokens <= 4_000 and "write_note" not in first.tools
    assert "search_knowledge_files" in first.tools and '"title"' in defined.chat[-1][1]
    assert "Shopping" in [note["title"] for note in ann.get("/api/v1/notes/")]


def test_old_results_are_cleared_and_a_loop_is_paused(admin, ann, open_tab, provider, valves):
    admin.set_valves(**valves, INFINITE_SESSION_BYOK=True, BYOK_CONTEXT_WINDOW="32k")
    reads = (Reply(calls=[("bash", {"command": f"seq {n}000 {n}999"})]) for n in range(1, 26))
    provider.say(*reads, "All are read.")
    tab = open_tab(ann)
    tab.say("Read them.", "cleared at no cost")
    tab.say("/context", "old tool results")
    assert not provider.summaries and "[Cleared." in provider.last.chat[2][1]
    provider.reset()
    provider.answer = lambda seen: call("edit", path="missing", old_str="a", new_str="b")
    tab.say("Mend it.", "The agent was paused")
    assert len(provider.requests) <= 10
