"""The cost of a job: the same steps through the pipe, a plain SDK session and the host's loop."""

import asyncio
import re
import tempfile
from pathlib import Path

from copilot import CopilotClient, RuntimeConnection, Tool
from copilot.session import PermissionHandler
from copilot.tools import ToolResult

from bench.job_scripts import JOBS, PAGES
from bench.rig import NATIVE, PIPE
from bench.tables import row, table
from harness import install
from harness.wires import Reply

TASK = "Do the job."
CACHED_PRICE = 0.1
PAGE_TOOL = f"""
PAGES = {PAGES!r}

class Tools:
    def fetch_page(self, name: str) -> str:
        "Fetch a page of the documentation."
        return PAGES[name]
"""


def scripted_model(steps, folder=None):
    """It pays for a `recall` whenever a step needs a result that was cleared."""
    calls = []  # For each result, the place of its step, or None for a recall.

    def answer(seen):
        if (place := sum(step is not None for step in calls)) == len(steps):
            return "The job is done."
        name, arguments, needs = steps[place]
        results = [text for role, text in seen.chat if role == "tool"]
        stub = needs is not None and re.search(
            r"Cleared.*message (\d+)", results[calls.index(needs)]
        )
        if stub and calls[-1] is not None:
            calls.append(None)
            return Reply(calls=[("recall", {"message": int(stub[1])})])
        calls.append(place)
        if folder and "path" in arguments:
            arguments = arguments | {"path": str(folder / arguments["path"])}
        return Reply(calls=[(name, arguments)])

    return answer


async def plain_session(provider, steps, folder):
    """The SDK as its documentation shows it, with its own prompt, tools and compaction."""
    (work := folder / "work").mkdir()
    provider.answer, provider.is_strict = scripted_model(steps, work), False
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    fetch = Tool(
        "fetch_page", "Fetch a page.", lambda c: ToolResult(PAGES[c.arguments["name"]]), schema
    )
    async with CopilotClient(
        connection=RuntimeConnection.for_stdio(path=str(install.runtime())),
        base_directory=str(folder),
        working_directory=str(work),
        env={"HOME": str(folder), "PATH": "/usr/bin:/bin"},
        use_logged_in_user=False,
    ) as client:
        session = await client.create_session(
            model=NATIVE,
            provider={"type": "openai", "base_url": f"{provider.url}/v1", "api_key": "key"},
            streaming=True,
            tools=[fetch],
            on_permission_request=PermissionHandler.approve_all,
        )
        await session.send_and_wait(TASK, timeout=200)


def add_tool(rig, id, content):
    form = {"id": id, "name": id, "meta": {}, "content": content}
    rig.admin.post("/api/v1/tools/create", form)
    return id


def costs(rig, steps, through, *, has_cache=False):
    """The requests, the input tokens, and their price with a prefix cache."""
    provider = rig.provider
    provider.reset()
    rig.set_valves(INFINITE_SESSION_BYOK=through == "gate on")
    hits = []
    provider.cached = lambda seen: hits.append(provider.shared_prefix(seen)) or hits[-1] * has_cache
    provider.answer = scripted_model(steps)
    with tempfile.TemporaryDirectory() as folder:
        if through == "plain":
            asyncio.run(plain_session(provider, steps, Path(folder)))
        elif through == "host":
            source = (Path(__file__).parent / "job_tools.py").read_text()
            name = f"job_{Path(folder).name}"
            tool = add_tool(rig, name, source.replace("FOLDER_OF_THE_JOB", folder))
            rig.turn(rig.admin.chat(NATIVE), TASK, tool_ids=["pages", tool])
        else:
            rig.turn(rig.admin.chat(PIPE), TASK, tool_ids=["pages"])
    results = [text for role, text in provider.last.chat if role == "tool"]
    failures = [text for text in results if re.match(r'{"error|Error|Tool .* (failed|not)', text)]
    assert len(results) >= len(steps) and not failures, (through, len(results), failures[:1])
    tokens = sum(seen.tokens for seen in provider.requests)
    return len(provider.requests), tokens, tokens - (1 - CACHED_PRICE) * sum(hits)


def jobs(rig):
    add_tool(rig, "pages", PAGE_TOOL)
    heads = ("Pipe, gate on", "Pipe, gate off", "Plain SDK session", "The host's loop", "Target")
    table("Cost of a job", *heads)
    for name, script in JOBS.items():
        steps = script()
        runs = [costs(rig, steps, way) for way in ("gate on", "gate off", "plain", "host")]
        cached = [costs(rig, steps, "gate on", has_cache=True), *runs[1:]]
        cells = [
            f"{tokens:,} in {count} requests, {tokens / runs[2][1]:.2f}x"
            for count, tokens, _ in runs
        ]
        row(f"{name}: input tokens, no cache", *cells, "0.5x")
        cells = [f"{price:,.0f}, {price / cached[2][2]:.2f}x" for _, _, price in cached]
        row(f"{name}: their price with a cache", *cells, "Below 1x, and not above gate off")
    rig.provider.reset()
    rig.set_valves()
