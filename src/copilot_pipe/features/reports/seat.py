"""What is left of a user's own Copilot seat."""

from __future__ import annotations

import re

from yarl import URL

from copilot_pipe.config.environment import agent_environment
from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.json_values import as_count, as_object, as_text
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.core.text import Text, sentences
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.providers.credentials import own_account
from copilot_pipe.signin.api import GitHubClient


async def seat_line(context: RequestContext) -> Text | None:
    """The SDK's `account.getQuota` repeats its first answer, so GitHub is asked as it asks."""
    settings = context.settings
    try:
        if not (account := own_account(settings)):
            return None
        github = GitHubClient(settings.github_url, context.http, account.token)
        api = URL(agent_environment(settings).get("COPILOT_DEBUG_GITHUB_API_URL") or github.api)
        user = as_object(await github.request(api / "copilot_internal/user"))
    except PipeError as failure:
        return Text(Say.seat_unknown, detail=failure.text)
    if not (quotas := as_object(user.get("quota_snapshots"))):
        return Text(Say.seat_unknown, detail=code_span(user.get("message") or "?"))
    premium = Say.unit_credits if user.get("token_based_billing") else Say.unit_premium
    for name, unit in (("premium_interactions", premium), ("chat", Say.unit_chat)):
        quota = as_object(quotas.get(name))
        if (whole := as_count(quota.get("entitlement"))) and not quota.get("unlimited"):
            left = Text(
                Say.seat_left, left=as_count(quota.get("remaining")), whole=whole, unit=Text(unit)
            )
            days = re.findall(r"^[\d-]{10}", as_text(user.get("quota_reset_date")))
            more = [Text(Say.seat_overage)] * bool(quota.get("overage_permitted"))
            return sentences(left, *(Text(Say.seat_resets, day=day) for day in days), *more)
    return Text(Say.seat_unlimited)
