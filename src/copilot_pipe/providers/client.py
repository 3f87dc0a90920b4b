"""The model client, which is the only way to a model. It corrects and retries a request.

Whether a request may be repeated is decided here, from what that request itself has shown.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

import aiohttp

from copilot_pipe.core.concurrency import in_thread, in_thread_if_large
from copilot_pipe.core.errors import BrokenStreamError, StaleReasoningError, TooLongError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Answer, Prompt
from copilot_pipe.core.text import Text
from copilot_pipe.core.tokens import IMAGE_TOKENS, TokenScale, prompt_tokens
from copilot_pipe.providers.attempt import Attempt, Destination, ModelRequest, RequestMeter
from copilot_pipe.providers.corrections import (
    STALE_TRACE,
    corrections,
    prompt_correction,
    says,
    tool_correction,
)
from copilot_pipe.providers.dialects.table import dialect_of, preflight_of
from copilot_pipe.providers.http import network_error
from copilot_pipe.providers.overrides import OverrideStore
from copilot_pipe.providers.profiles import ProfileChanges
from copilot_pipe.providers.refusals import Refusal
from copilot_pipe.providers.routes import Route

RETRIES = 2
MAX_CORRECTIONS = 8
LONGEST_RETRY_WAIT = 30
BYTES_PER_MESSAGE = 100  # A rough cost of counting only decides on a thread.


@dataclass(frozen=True, repr=False)
class Completion:
    """A model's answer, and what its request showed."""

    answer: Answer
    scale: TokenScale | None  # None means that the provider did not report the prompt's size.
    was_cached: bool  # The provider has read some of the prompt from its cache.
    left_out: Sequence[str]  # The model does not take these parameters.
    dropped_reasoning: bool  # The provider answered only without the earlier reasoning.
    response: bytes  # Copilot's answer to a prepared request, as it came.


@dataclass(repr=False)
class ModelClient:
    """One route's, for one reply. Several agents can ask through it at once."""

    http: aiohttp.ClientSession
    route: Route  # The route includes what has been learned of the model.
    locate: Callable[[Attempt], Awaitable[Destination]]
    # The callback applies an API caller's parameters and the admin's filters.
    finalise: Callable[[ModelRequest], Awaitable[ModelRequest]]
    overrides: OverrideStore
    meter: RequestMeter
    show_progress: Callable[[Text], None]
    timeout: int | None

    def __post_init__(self) -> None:
        self._preflight = preflight_of(self)

    async def ask(self, request: ModelRequest) -> Completion:
        request = await self.finalise(request)
        prompt = request.prompt
        estimate = await in_thread_if_large(
            BYTES_PER_MESSAGE * len(prompt.messages), lambda: prompt_tokens(prompt)
        )
        expected = request.scale.count(estimate)
        images = sum(len(message.images) for message in prompt.messages)
        # An image can take far fewer tokens than we count, so only the text is sure to be there.
        least = request.scale.count(estimate - IMAGE_TOKENS * images)
        if 0 < (most := self.route.profile.max_images or 0) < images:
            raise TooLongError(Text(Say.over_image_limit, limit=most), measure="images")
        await self._preflight.before(prompt, least if self.route.is_byok_model else expected)
        began = route = self.route
        is_held = self._preflight.holds_answer(expected)
        if request.prepared:  # Of the routes that a model has, the runtime has chosen one.
            route = route.changed(ProfileChanges(wire=request.prepared.wire))
        try:
            attempt = await self._until_answered(Attempt(route, request, expected, is_held))
        except TooLongError as error:
            raise await self._preflight.refused(prompt, error) from None
        answer, read = await attempt.answer(), attempt.reader.tokens.input
        await self._learn_from(attempt, began)
        await self._preflight.after(prompt, least, read if is_held else 0)
        attempt.release()
        return Completion(
            answer=answer,
            scale=TokenScale(estimate, read) if read else None,
            was_cached=attempt.reader.tokens.cached > 0,
            left_out=attempt.wire.left_out,
            dropped_reasoning=has_traces(prompt) and not has_traces(attempt.request.prompt),
            response=bytes(attempt.response),
        )

    async def _until_answered(self, attempt: Attempt) -> Attempt:
        source, retried, corrected = self.route.source.label, 0, 0
        retries = RETRIES if attempt.request.kind in ("agent", "subagents") else 0
        # GitHub sometimes refuses a good token once, so its own client tries again.
        may_repeat_401 = not self.route.is_byok_model
        await attempt.build()
        while True:
            destination = attempt.request.prepared or await self.locate(attempt)
            wait: float | None = None
            try:
                await attempt.send(self.http, destination, self.meter, self.timeout)
                return attempt
            except Refusal as refusal:
                if refusal.status == 401 and may_repeat_401 and not attempt.has_output:
                    attempt, may_repeat_401 = await replace(attempt).build(), False
                    continue
                may_correct = corrected < MAX_CORRECTIONS and not attempt.has_output
                if may_correct and (mended := await corrected_attempt(attempt, refusal)):
                    attempt, corrected = mended, corrected + 1
                    continue
                failure = refusal.error(source, destination.secrets(self.route))
                is_retryable, wait = refusal.is_retryable, refusal.retry_after
            except BrokenStreamError as broken:
                failure, is_retryable, wait = broken, True, 0
            except aiohttp.ClientError as error:
                failure = network_error(source, error)
                is_retryable = not isinstance(error, aiohttp.ClientSSLError)
            wait = 2**retried if wait is None else wait
            may_retry = retried < retries and wait <= LONGEST_RETRY_WAIT and not attempt.has_output
            if not (is_retryable and may_retry):
                raise failure
            retried += 1
            self.show_progress(Text(Say.retrying, source=source, n=retried, of=retries))
            await asyncio.sleep(wait)
            attempt = await replace(attempt).build()

    async def _learn_from(self, answered: Attempt, began: Route) -> None:
        """Only a correction that has led to an answer is believed."""
        # Compared with the client's route, this would undo what other agents have learned since.
        known = began.profile.changed(ProfileChanges(wire=began.wire))
        route, reader = answered.route, answered.reader
        shown = route.profile.changed(
            ProfileChanges(wire=route.wire, opens_in_thought=reader.opens_in_thought)
        )
        is_outgrown = known.window and reader.tokens.input > known.window
        if is_outgrown and (await in_thread(self.overrides.read)).window:
            shown = shown.changed(ProfileChanges(window=None))
        if dialect_of(route).names_true_model:
            shown = shown.changed(ProfileChanges(served_as=reader.served_as))
        if changes := {name: value for name, value in shown if value != getattr(known, name)}:
            await self.learn(ProfileChanges.model_validate(changes))

    async def learn(self, changes: ProfileChanges, *, is_lasting: bool = True) -> None:
        """Change what is known of the model. Nothing else changes the client's route."""
        self.route = self.route.changed(changes)
        if is_lasting:
            await in_thread(self.overrides.add, changes)


def has_traces(prompt: Prompt) -> bool:
    return any(message.trace for message in prompt.messages)


async def corrected_attempt(refused: Attempt, refusal: Refusal) -> Attempt | None:
    """The first correction that makes another request than the refused one."""
    route, request = refused.route, refused.request
    if request.prepared:  # Only the runtime can make that request again.
        if says(refusal, STALE_TRACE) and has_traces(request.prompt):
            raise StaleReasoningError(
                Say.refused_request, route.source.label, status=refusal.status, words=refusal.words
            )
        if not (change := tool_correction(refusal, route.profile, request.prompt)):
            return None
        rebuilt = request.rebuilt(request.prompt)
        return await replace(refused, route=route.changed(change), request=rebuilt).build()
    changes = corrections(refusal, route, request.prompt)
    options = [replace(refused, route=route.changed(change)) for change in changes]
    if mended := prompt_correction(refusal, request.prompt):
        options.insert(0, replace(refused, request=replace(request, prompt=mended)))
    for option in options:
        if (await option.build()).body != refused.body:
            return option
    return None
