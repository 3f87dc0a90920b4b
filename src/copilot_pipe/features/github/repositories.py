"""Repositories, forks and pull requests in GitHub's API."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from yarl import URL

from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json, as_object, as_objects
from copilot_pipe.features.github.account import GitHubContext, users_github, with_advice
from copilot_pipe.features.github.git import Git, repository_url
from copilot_pipe.signin.api import GitHubClient

FORK_SECONDS, LONGEST_LINKED_TEXT = 60, 1_500


def refusal_words(answer: object) -> str:
    found = as_object(answer)
    details = (
        one.get("message") or f"{one.get('field')} is {one.get('code')}"
        for one in as_objects(found.get("errors"))
    )
    return with_advice(": ".join([str(found.get("message")), *details]))


@dataclass(frozen=True, repr=False)
class GitHubRepository:
    github: GitHubClient
    facts: Json

    @classmethod
    async def named(cls, github: GitHubClient, name: str) -> GitHubRepository:
        if "full_name" not in (
            found := as_object(await github.request(github.api / "repos" / name))
        ):
            raise ToolError(f"GitHub says of {name}: {refusal_words(found)}")
        return cls(github, found)

    @property
    def name(self) -> str:
        return str(self.facts["full_name"])

    @property
    def owner(self) -> str:
        return self.name.partition("/")[0]

    @property
    def url(self) -> URL:
        return self.github.web / f"{self.name}.git"

    @property
    def pulls(self) -> URL:
        return self.github.api / "repos" / self.name / "pulls"

    async def pulls_from(self, owner: str, branch: str, state: str) -> list[Json]:
        asked = self.pulls.with_query(head=f"{owner}:{branch}", state=state)
        return as_objects(await self.github.request(asked))

    async def users_fork(self) -> tuple[GitHubRepository, bool]:
        """Give the fork that the user has or would get, and whether it exists."""
        login = as_object(await self.github.request(self.github.api / "user"))["login"]
        name = f"{login}/{self.name.partition('/')[2]}"
        found = as_object(await self.github.request(self.github.api / "repos" / name))
        if "full_name" not in found:
            if self.facts.get("allow_forking") is False:
                raise ToolError(f"The user cannot push to {self.name}, and it allows no forks.")
            return GitHubRepository(self.github, {"full_name": name}), False
        if as_object(found.get("parent")).get("full_name") != self.name:
            raise ToolError(
                f"The user cannot push to {self.name}, and {name} is no fork of it. Name a fork."
            )
        return GitHubRepository(self.github, found), True

    async def make_fork(self, git: Git, expected: GitHubRepository) -> None:
        """GitHub answers at once, and fills the fork afterwards."""
        made = as_object(
            await self.github.request(
                self.pulls.parent / "forks", json={"name": expected.name.partition("/")[2]}
            )
        )
        if "full_name" not in made:
            raise ToolError(f"GitHub made no fork: {refusal_words(made)}")
        if made["full_name"] != expected.name:  # The user has approved another name.
            raise ToolError(f"The user's fork is {made['full_name']}. Give that as fork.")
        for _ in range(FORK_SECONDS):
            if await git.ask("ls-remote", "--heads", expected.url):
                return
            await asyncio.sleep(1)
        raise ToolError(f"GitHub is still making {expected.name}. Try again in a few minutes.")

    def page_that_opens(self, wanted: Json) -> URL:
        texts = {key: str(wanted[key])[:LONGEST_LINKED_TEXT] for key in ("title", "body")}
        page = self.github.web / self.name / "compare" / f"{wanted['base']}...{wanted['head']}"
        return page.with_query(quick_pull=1, **texts)


async def find_repository(context: GitHubContext, given: str) -> GitHubRepository:
    url, github = repository_url(context.settings, given), users_github(context)
    if url.origin() != github.web:
        raise ToolError(f"Pull requests can be opened only at {github.web}.")
    return await GitHubRepository.named(github, url.path.strip("/").removesuffix(".git"))
