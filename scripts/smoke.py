"""Try the built file against real GitHub, with the token in GH_TOKEN. It sends three messages.

GH_HOST, GH_CLIENT_ID and CUSTOM_ENV_VARS, if they are set, become the valves of those names.
"""

import argparse
import asyncio
import os
import re
import sys
import tempfile
import uuid

import aiohttp

from harness import install
from harness.direct import DirectChat, eventually, load_pipe_module
from harness.provider import Provider
from harness.wires import call

GREETING = "Reply with the one word: ready"
TOOL_REQUEST = (
    "Make these two tool calls at once: `create` a file smoke.txt with the text ready, and "
    "`github` with no arguments. Then reply with the one word: done"
)


def report(step, has_passed, detail):
    print(f"{'ok    ' if has_passed else 'FAILED'} {step}: {' '.join(detail.split())[:300]}")
    return bool(has_passed)


def cheapest(listing):
    priced = re.findall(r"`([^`]+)` \(([\d.]+)", listing)
    return min(priced, key=lambda model: float(model[1]), default=["auto"])[0]


def result_of(answer, tool):
    calls = (call for message in answer.messages for call in message.get("tool_calls", ()))
    ids = [call["id"] for call in calls if call["function"]["name"] == tool]
    results = (m["content"] for m in answer.messages if m.get("tool_call_id") in ids)
    return next(results, answer.error or f"The model did not call {tool}.")


async def smoke(pipe, token, model):
    async def ask(model, message):
        chat = DirectChat(pipe, "own_copilot", GH_TOKEN=token)
        choice = await chat.say(f"/models {model}")
        return choice if choice.error or not message else await chat.say(message)

    listing = await ask("", "")
    if not report("model list", not listing.error, listing.error or listing.text):
        return False
    model = model or cheapest(listing.text)
    answer = await ask(model, GREETING)
    passed = [
        report(f"chat on {model}", answer.text and not answer.error, answer.error or answer.text)
    ]

    answer = await ask(model, TOOL_REQUEST)
    created, listed = result_of(answer, "create"), result_of(answer, "github")
    has_worked = "smoke.txt" in created and '"error"' not in created and not answer.error
    passed.append(report("tool call", has_worked, answer.error or created))
    passed.append(report("MCP server", "issue_read(" in listed, listed))

    answer = await ask("auto", GREETING)
    detail = answer.error or f"{answer.text} {answer.notices}"
    return report("auto", answer.text and not answer.error, detail) and all(passed)


async def sign_in(pipe):
    chat = DirectChat(pipe, "own_copilot")
    asking = asyncio.create_task(chat.say("/login"))
    await eventually(lambda: chat.answer.asides or asking.done(), 60)
    print(chat.answer.asides, flush=True)
    answer = await asking
    return report("sign-in", not answer.error, answer.error or answer.asides.splitlines()[-1])


async def clean_up(module, pipe, token, repository, branch):
    settings = module.shared_settings(pipe.valves, module.HostServer())
    async with aiohttp.ClientSession() as http:
        stored = await module.SignIns(
            settings, "ann", os.environ["WEBUI_SECRET_KEY"], http
        ).stored()
        github = module.GitHubClient(
            settings.github_url, http, stored.access_token if stored else token
        )
        found = await module.GitHubRepository.named(github, repository)
        for pull in await found.pulls_from(found.owner, branch, "open"):
            await github.request(
                found.pulls / str(pull["number"]), "PATCH", json={"state": "closed"}
            )
        ref = found.pulls.parent / "git/refs/heads" / branch
        async with http.delete(ref, headers={"Authorization": f"Bearer {github.token}"}) as answer:
            return report("clean-up", answer.status == 204, f"{branch}: HTTP {answer.status}")


async def propose(module, pipe, token, repository):
    """A script makes the calls, so no model decides what is written or run."""

    async def approve(_):
        return True

    provider, branch = Provider(), f"smoke-{uuid.uuid4().hex[:8]}"
    changes = {"BYOK_BASE_URL": f"{provider.url}/v1", "SHELL_ACCESS": "unconfined_everyone"}
    pipe.valves = pipe.valves.model_copy(update=changes | {"MAX_REQUESTS_PER_TURN": 5})
    provider.say(
        call("clone_repository", repository=repository, folder="r"),
        call("bash", command=f"cd r && date > {branch} && git add . && git commit -qm Smoke"),
        call(
            "open_pull_request", path="r", repository=repository, branch=branch, title="Smoke test"
        ),
        "done",
    )
    chat = DirectChat(pipe, GH_TOKEN=token)
    chat.browser = approve
    try:
        answer = await chat.say("Go")
        cloned, opened = (
            result_of(answer, tool) for tool in ("clone_repository", "open_pull_request")
        )
        passed = [report("clone", cloned.startswith("Cloned"), cloned)]
        passed.append(report("push and pull request", opened.startswith("Opened"), opened))
    finally:
        provider.close()
        is_clean = await clean_up(module, pipe, token, repository, branch)
    return is_clean and all(passed)


async def run(token, model, repository):
    pipe = (module := load_pipe_module()).Pipe()
    given = {
        name: os.environ.get(name, "") for name in ("GH_HOST", "GH_CLIENT_ID", "CUSTOM_ENV_VARS")
    }
    pipe.valves = pipe.Valves(SHELL_ACCESS="off", MAX_REQUESTS_PER_TURN=3, TIMEOUT=60, **given)
    try:
        passed = [await sign_in(pipe)] if repository and given["GH_CLIENT_ID"] else []
        passed.append(await smoke(pipe, token, model))
        return all([*passed, not repository or await propose(module, pipe, token, repository)])
    finally:
        await pipe.aclose()


def main():
    parser = argparse.ArgumentParser("scripts/run smoke", description=__doc__)
    parser.add_argument("--model", help="the model to chat with; by default the cheapest")
    parser.add_argument("--repository", help="owner/name of a scratch repository to push to")
    options = parser.parse_args()
    if not (token := os.environ.get("GH_TOKEN")):
        parser.error("set GH_TOKEN to a token of an account that has Copilot")
    with tempfile.TemporaryDirectory() as data:
        os.environ.update(DATA_DIR=data, WEBUI_SECRET_KEY=uuid.uuid4().hex)
        os.environ["COPILOT_CLI_PATH"] = os.environ.get("COPILOT_CLI_PATH") or str(
            install.runtime()
        )
        sys.exit(not asyncio.run(run(token, options.model, options.repository)))


if __name__ == "__main__":
    main()
