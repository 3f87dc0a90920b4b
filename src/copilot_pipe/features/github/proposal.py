"""What a push would do, worked out and checked before the user is asked.

The clone's copy is fetched into a new repository, which checks each object against its name.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, Field

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json, as_object, as_text
from copilot_pipe.features.github.account import GitHubContext
from copilot_pipe.features.github.author import addresses_to_replace, noreply_address
from copilot_pipe.features.github.clone import BRANCH_NAME
from copilot_pipe.features.github.git import Git
from copilot_pipe.features.github.git_data import cloned_from
from copilot_pipe.features.github.pushes import PushRecord
from copilot_pipe.features.github.repositories import GitHubRepository, find_repository
from copilot_pipe.signin.api import github_folder

ADDRESS_REPLACER = (Path(__file__).parents[2] / "programs/replace_addresses.py").read_text()
BRANCH_TAKEN = "{} exists on GitHub, and is not a branch that you pushed. Choose a new branch."
BRANCH_SHARED = (
    "Someone else has pushed to {}, so it cannot be rewritten. Fetch it with clone_repository, "
    "and put your commits on top of it. Merge the base instead of rebasing."
)
ALREADY_MERGED = (
    "Pull request {number} is merged, and HEAD still holds its commits. Fetch {base} with "
    "clone_repository, run `git rebase --onto origin/{base} HEAD~{newer}`, and call this again."
)


class PullRequest(BaseModel, str_strip_whitespace=True):
    path: str = Field(description="The clone's folder")
    repository: str = Field(description="owner/name")
    branch: str = Field(pattern=r"^\w[^\s:*]*$", description="A new one, or one that you pushed")
    title: str = Field("", max_length=256)
    body: str = Field("", max_length=65_536)
    base: str = Field("", pattern=BRANCH_NAME)
    draft: bool = False
    fork: str = Field("", description="Only if it is not the user's usual fork")


@dataclass(repr=False)
class Proposal:
    git: Git
    given: PullRequest
    target: GitHubRepository
    source: GitHubRepository  # The branch goes here.
    pushes: PushRecord
    source_exists: bool
    earlier: Json = field(default_factory=dict)  # The branch's open pull request.
    base: str = ""  # It stays blank for an empty repository.
    branch: str = ""
    tip: str = ""  # The branch is at this commit on GitHub.
    commit: str = ""
    is_rewrite: bool = False
    is_shared: bool = False

    async def run(self, *arguments: object, most_bytes: int = 0) -> str:
        return await self.git.run("-C", "checked", *arguments, most_bytes=most_bytes)

    @property
    def not_in_base(self) -> list[str]:
        return [self.commit, *["^refs/heads/base"] * bool(self.base)]

    @property
    def unpublished(self) -> list[str]:
        return [*self.not_in_base, *[f"^{self.tip}"] * bool(self.tip)]

    @property
    def wanted(self) -> Json:
        """The pull request as it will be. What the model left out stays as it is."""
        texts = {"title": self.given.title, "body": self.given.body}
        texts = {key: text or as_text(self.earlier.get(key)) for key, text in texts.items()}
        return texts | {"base": self.base, "head": f"{self.source.owner}:{self.branch}"}

    @property
    def edits(self) -> Json:
        now = self.earlier | {"base": as_object(self.earlier.get("base")).get("ref")}
        keys = (
            key for key in ("title", "body", "base") if self.wanted[key] != (now.get(key) or "")
        )
        return {key: self.wanted[key] for key in keys}

    @property
    def push(self) -> list[object]:
        # The lease makes GitHub refuse the push if anyone has made or moved the branch meanwhile.
        lease = f"--force-with-lease=refs/heads/{self.branch}:{self.tip}"
        return ["push", "-q", lease, self.source.url, f"{self.commit}:refs/heads/{self.branch}"]

    async def work_out(self, context: GitHubContext) -> None:
        await self.git.run("init", "-q", "--bare", "--template=", "checked")
        if not await self.git.ask("--git-dir", "copy", "rev-parse", "-q", "--verify", "HEAD"):
            raise ToolError("The clone has no commit. Commit your changes first.")
        await self._fetch("--update-shallow", self.git.folder / "copy", "HEAD:refs/heads/proposed")
        targets = await self._heads(self.target)
        sources = await self._heads(self.source) if self.source_exists else targets
        await self._choose_ends(targets)
        self.tip = sources.get(self.branch, "")
        if self.tip:
            await self._fetch(self.source.url, f"refs/heads/{self.branch}:refs/heads/pushed")
        if self.base:
            await self._fetch_base(sources)
        await self._replace_addresses(context)
        if not (commits := (await self.run("rev-list", *self.not_in_base)).split()):
            raise ToolError("HEAD has no commit that the base lacks. Commit your changes first.")
        await self._refuse_merged(commits)
        await self._judge_branch()

    async def _fetch(self, *arguments: object) -> None:
        await self.run("fetch", "-q", "--no-tags", *arguments)

    async def _heads(self, repository: GitHubRepository) -> dict[str, str]:
        listed = (await self.git.run("ls-remote", "--heads", repository.url)).splitlines()
        return {line.partition("\trefs/heads/")[2]: line.partition("\t")[0] for line in listed}

    async def _choose_ends(self, heads: Collection[str]) -> None:
        given, default = self.given, str(self.target.facts["default_branch"])
        if not heads and self.source is self.target:
            self.branch = default
            return
        self.branch, (_, cloned) = given.branch, await cloned_from(self.git)
        self.earlier = next(
            iter(await self.target.pulls_from(self.source.owner, given.branch, "open")), {}
        )
        earlier_base = as_text(as_object(self.earlier.get("base")).get("ref"))
        cloned = cloned if cloned in heads and cloned != given.branch else ""
        self.base = given.base or earlier_base or cloned or default
        if self.base not in heads:
            raise ToolError(f"{self.target.name} has no branch {self.base}. Give another base.")
        if self.branch in (self.base, default):
            raise ToolError(BRANCH_TAKEN.format(self.branch))
        if not self.wanted["title"]:
            raise ToolError("A new pull request needs a title.")

    async def _fetch_base(self, sources: Mapping[str, str]) -> None:
        """A fork that lacks the base refuses a shallow history, so it gets all of it."""
        ends = self.target.url, f"refs/heads/{self.base}:refs/heads/base"
        await self._fetch(*ends)
        common = ("-C", "checked", "merge-base", "refs/heads/base")
        is_known = not {*sources.values()}.isdisjoint(
            (await self.run("rev-list", "refs/heads/base")).split()
        )
        is_enough = is_known and await self.git.ask(*common, "refs/heads/proposed")
        if not is_enough and await in_thread((self.git.folder / "checked/shallow").exists):
            await self._fetch("--unshallow", *ends)
        if not (is_enough or await self.git.ask(*common, "refs/heads/proposed")):
            raise ToolError(
                f"HEAD has no commit in common with {self.base}. Redo it in a clone of that."
            )

    async def _replace_addresses(self, context: GitHubContext) -> None:
        """The user's noreply address goes into each commit that GitHub does not have yet."""
        public, private = await noreply_address(context), " ".join(addresses_to_replace(context))
        head = await self.run("rev-parse", "refs/heads/proposed")
        published = filter(None, [self.base and "refs/heads/base", self.tip])
        self.commit = await self.git.run_program(
            ADDRESS_REPLACER, "checked", public, private, head, *published
        )

    async def _refuse_merged(self, commits: list[str]) -> None:
        """After a squash or a rebase, the base has the change under other commits."""
        branches = {self.branch, *await in_thread(self.pushes.branches_of, commits)}
        pulls = [
            p
            for b in branches
            for p in await self.target.pulls_from(self.source.owner, b, "closed")
        ]
        merged = {p["head"]["sha"]: p["number"] for p in pulls if p.get("merged_at")}
        if last := next((commit for commit in commits if commit in merged), ""):
            newer = await self.run("rev-list", "--count", "--first-parent", self.commit, f"^{last}")
            raise ToolError(ALREADY_MERGED.format(number=merged[last], base=self.base, newer=newer))

    async def _judge_branch(self) -> None:
        if not self.tip:
            return
        history = (await self.run("rev-list", "--max-count=1000", self.tip)).split()
        if not await in_thread(self.pushes.has, self.branch, *history):
            raise ToolError(BRANCH_TAKEN.format(self.branch))
        is_as_left = await in_thread(self.pushes.has, self.branch, self.tip)
        self.is_shared = not is_as_left or await in_thread(self.pushes.is_shared, self.branch)
        self.is_rewrite = bool(await self.run("rev-list", "-1", self.tip, f"^{self.commit}"))
        if self.is_rewrite and self.is_shared:
            raise ToolError(BRANCH_SHARED.format(self.branch))


async def new_proposal(context: GitHubContext, git: Git, given: PullRequest) -> Proposal:
    source = target = await find_repository(context, given.repository)
    exists = True
    if target.facts.get("archived"):
        raise ToolError(f"{target.name} is archived, and takes no changes.")
    if given.fork:
        source = await find_repository(context, given.fork)
        # Any other repository would get the whole history, which the dialog does not show.
        parents = (
            as_object(source.facts.get(key)).get("full_name") for key in ("parent", "source")
        )
        if target.name not in (source.name, *parents):
            raise ToolError(f"{source.name} is no fork of {target.name}.")
    elif as_object(target.facts.get("permissions")).get("push") is False:
        source, exists = await target.users_fork()
    pushes = PushRecord(github_folder(context.settings, context.request.user_id), str(source.url))
    await (proposal := Proposal(git, given, target, source, pushes, exists)).work_out(context)
    return proposal
