"""Who can mend a refusal by GitHub. Only a 401 means that the token itself is no good."""

from __future__ import annotations

import re

from copilot_pipe.core.errors import PipeError, PolicyError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.providers.sources import CopilotAccount

OUTDATED_CLIENT = 466  # https://github.com/caozhiyuan/copilot-api/issues/92
# The first pattern that fits GitHub's words names the advice.
GITHUB_ADVICE = {
    r"\bSAML\b|\bSSO\b|single sign-on": Say.mend_sso,
    r"OAuth App access restrictions|by integration|not installed|IP allow list": Say.mend_app,
    r"\bscopes?\b|`workflows` permission|by personal access token": Say.mend_scope,
    r"GH007|private email": Say.mend_address,
    r"GH006|GH013|protected branch|rule violation": Say.mend_rule,
    r"client version|outdated client": Say.mend_client,
}


def github_advice(words: str) -> Text | None:
    found = (key for pattern, key in GITHUB_ADVICE.items() if re.search(pattern, words, re.I))
    return next(map(Text, found), None)


def copilot_refusal(status: int, words: str) -> PipeError:
    """https://github.com/github/copilot-cli/issues/4481"""
    advice = Text(Say.mend_client) if status == OUTDATED_CLIENT else github_advice(words)
    details = {"status": status, "words": words, "advice": advice or Text(Say.mend_policy)}
    return PolicyError(Say.github_refused, CopilotAccount.label, **details).with_status(403)
