"""Copilot's `auto`: GitHub chooses a model, and issues a token that goes with requests to it."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import replace

from copilot_pipe.core.branch import stored_text
from copilot_pipe.core.errors import NoModelError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Message
from copilot_pipe.providers.attempt import AUTO_TOKEN_HEADER
from copilot_pipe.providers.copilot_models import AUTO_MODEL, SELECTABLE, official_model
from copilot_pipe.providers.routes import AutoGrant, Route
from copilot_pipe.providers.sources import CopilotAccount
from copilot_pipe.sdk.agent_session import bare_session
from copilot_pipe.sdk.events import MAIN_AGENT, ModelCall
from copilot_pipe.sdk.process import Runtime
from copilot_pipe.sdk.session_config import MODEL_ALIAS

OLD_LIST_SECONDS = 300
# The token lasts about an hour: https://github.com/github/copilot-cli/issues/2818
AUTO_RENEWAL_SECONDS = 2_400


async def auto_route(
    runtime: Runtime, account: CopilotAccount, messages: Sequence[Message]
) -> Route:
    """The runtime negotiates the choice, in a session whose request to the model is never sent.

    The reply then runs as on any other model, with its window, price and ceilings known. The
    runtime keeps a session on the choice for its first message, so a chat's first is given too.
    """
    first = next((stored_text(m) for m in messages if m.role == "user"), "")
    images = tuple(image for message in messages for image in message.images)[-1:]
    with bare_session(runtime, AUTO_MODEL.id, account.token) as session:
        await session.send(Message("user", first or "Hello", images))
        pending = await session.receive(MAIN_AGENT)
    assert isinstance(pending, ModelCall)  # The session has no tools.
    name = json.loads(pending.request.body)["model"].removeprefix(MODEL_ALIAS)
    token = pending.request.headers.get(AUTO_TOKEN_HEADER, "")
    listing = await runtime.copilot_listing(account.token)
    listed = (official_model(e | SELECTABLE) for e in listing.entries if e.get("id") == name)
    # Without a token, the runtime has fallen back on a model that nobody chose.
    if not (token and (model := next(listed, None))):
        # The model may be newer than the list, which only a new runtime fetches again.
        runtime.is_stale |= bool(token) and time.monotonic() - listing.fetched_at > OLD_LIST_SECONDS
        raise NoModelError(Say.auto_failed).with_status(502)
    discount = runtime.gateway.auto_discounts.get(account.token, {}).get(name)
    if discount and model.multiplier:
        multiplier = round(model.multiplier * (1 - discount), 4)
        model = model.model_copy(update={"multiplier": multiplier})
    return replace(Route.to(model, account), auto=AutoGrant(token))
