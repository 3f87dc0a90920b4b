"""The real `git http-backend` and GitHub's pull request API, for the scripted GitHub."""

import asyncio
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import BasicAuth, web

GIT_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    **{
        f"GIT_{who}_{what}": "octo" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    },
}


FIRST_PULL = 8
WORKFLOW_RULE = """#!/bin/sh
test -z "$(git log --format=%h "$3" --not --all -- .github/workflows)" && exit
case " $SCOPES " in *" workflow "*|"  ") exit 0;; esac
echo 'refusing to allow an OAuth App to create or update workflow without `workflow` scope'; exit 1
"""


def git(folder, *arguments):
    line = ["git", "-C", folder, *arguments]
    return subprocess.check_output(line, env=GIT_ENVIRONMENT, text=True).strip()


def refusal(status, message, **more):
    return web.json_response({"message": message, **more}, status=status)


@dataclass
class Repository:
    name: str
    folder: Path
    writers: tuple = ()
    is_private: bool = False
    pulls: list = field(default_factory=list)
    parent: str = ""  # It is a fork of this repository.
    refusal: str = ""  # GitHub answers 403 with these words, as for SSO.
    pull_refusal: str = ""  # It does so only for new pull requests, as without an installed app.

    def __post_init__(self):
        self.folder.mkdir(parents=True)
        git(self.folder, "init", "-q", "--initial-branch=trunk")
        git(self.folder, "config", "receive.denyCurrentBranch", "ignore")
        (hook := self.folder / ".git/hooks/update").parent.mkdir(exist_ok=True)
        hook.write_text(WORKFLOW_RULE)
        hook.chmod(0o755)

    def squash(self, pull):
        pull["sha"] = git(self.folder, "rev-parse", pull["head"].partition(":")[2])
        git(self.folder, "merge", "-q", "--squash", pull["sha"])
        self.commit({})
        pull |= {"state": "closed", "merged_at": "2030-01-01T00:00:00Z"}

    def commit(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        git(self.folder, "add", ".")
        git(self.folder, "commit", "-q", "--allow-empty", "-m", "Upstream")

    @property
    def branches(self):
        return git(self.folder, "branch", "--format=%(refname:short)").split()

    def is_visible_to(self, login):
        return not self.is_private or login in self.writers


async def serve_git(github, request):
    name, _, rest = request.path[1:].partition(".git/")
    sent = request.headers.get("Authorization")
    github.git_credentials.append(sent)
    login = sent and github.accounts.get(BasicAuth.decode(sent).password)
    if name in github.moved:
        raise web.HTTPMovedPermanently(f"{github.moved[name]}/{rest}?{request.query_string}")
    repository, is_push = github.repositories.get(name), "git-receive-pack" in request.path_qs
    is_visible = repository and repository.is_visible_to(login)
    if not login and (sent or is_push or not is_visible):
        return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="GitHub"'})
    if not is_visible:
        return web.Response(status=404, text="Repository not found.")
    if repository.refusal:
        return web.Response(status=403, text=repository.refusal)
    if is_push and login not in repository.writers:
        return web.Response(status=403, text=f"Permission to {name}.git denied to {login}.")
    await asyncio.sleep(github.git_pause)
    variables = {
        "GIT_PROJECT_ROOT": str(repository.folder),
        "GIT_HTTP_EXPORT_ALL": "1",
        "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        "PATH_INFO": f"/.git/{rest}",
        "QUERY_STRING": request.query_string,
        "REQUEST_METHOD": request.method,
        "CONTENT_TYPE": request.content_type,
        "REMOTE_USER": login or "",
        "SCOPES": github.scopes.get(sent and BasicAuth.decode(sent).password, ""),
    }
    options = {"input": await request.read(), "env": GIT_ENVIRONMENT | variables}
    output = await asyncio.to_thread(subprocess.check_output, ["git", "http-backend"], **options)
    head, _, body = output.partition(b"\r\n\r\n")
    headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
    return web.Response(status=int(headers.pop("Status", "200")[:3]), headers=headers, body=body)


async def serve_repository_api(github, request):
    owner, name, *rest = request.path.removeprefix("/api/v3/repos/").split("/")
    repository, login = github.repositories.get(f"{owner}/{name}"), github.login_of(request)
    if not (repository and repository.is_visible_to(login)):
        return refusal(404, "Not Found")
    if repository.refusal:
        return refusal(403, repository.refusal)
    if not rest:
        facts = {"full_name": repository.name, "owner": {"login": owner}, "default_branch": "trunk"}
        facts["permissions"] = {"push": login in repository.writers}
        return web.json_response(facts | {"parent": {"full_name": repository.parent}})
    if rest == ["forks"] and request.method == "POST":
        root = repository.folder.parents[2]
        fork = github.add_repository(
            f"{login}/{name}", root, writers=[login], parent=repository.name
        )
        asyncio.get_running_loop().call_later(
            0.5, git, fork.folder, "pull", "-q", repository.folder
        )
        return web.json_response({"full_name": fork.name}, status=202)
    if rest[:3] == ["git", "refs", "heads"] and request.method == "DELETE":
        git(repository.folder, "branch", "-D", "/".join(rest[3:]))
        return web.Response(status=204)
    if rest[0] != "pulls":
        return refusal(404, "Not Found")
    return await serve_pulls(github, request, repository, rest[1:])


def source_of(github, repository, head):
    owner, _, branch = head.rpartition(":")
    return github.repositories.get(f"{owner}/{repository.name.partition('/')[2]}"), branch


async def serve_pulls(github, request, repository, number):
    def shown(pull):
        source, branch = source_of(github, repository, pull["head"])
        if pull["state"] == "open" or "sha" not in pull:
            pull["sha"] = git(source.folder, "rev-parse", branch)
        return pull | {"head": {"sha": pull["sha"]}, "base": {"ref": pull["base"]}}

    if request.method == "GET":
        wanted = ({"state": "open"} | dict(request.query)).items()
        return web.json_response([shown(p) for p in repository.pulls if wanted <= p.items()])
    pull = await request.json()
    if number and request.method == "PATCH":
        (earlier := repository.pulls[int(number[0]) - FIRST_PULL]).update(pull)
        return web.json_response(shown(earlier))
    if repository.pull_refusal:
        return refusal(403, repository.pull_refusal)
    source, branch = source_of(github, repository, pull.get("head", ""))
    valid = {
        "title": pull.get("title"),
        "base": pull.get("base") in repository.branches,
        "head": source and branch in source.branches,
    }
    errors = [{"field": field, "code": "invalid"} for field in valid if not valid[field]]
    if any((one["head"], one["state"]) == (pull["head"], "open") for one in repository.pulls):
        errors.append({"code": "custom", "message": "A pull request already exists."})
    if errors:
        return refusal(422, "Validation Failed", errors=errors)
    pull |= {"number": len(repository.pulls) + FIRST_PULL, "state": "open"}
    pull["html_url"] = f"{github.url}/{repository.name}/pull/{pull['number']}"
    repository.pulls.append(pull)
    return web.json_response(shown(pull), status=201)
