"""Whose settings a text points to. A reader who cannot change them is told who can."""

from __future__ import annotations

from copilot_pipe.core.languages.english import Phrase, Say

ADMINS_MATTERS = {
    *(Say.no_credentials, Say.no_endpoint, Say.old_host),
    *(Say.no_sdk, Say.wrong_sdk, Say.download_failed, Say.no_executable, Say.start_failed),
    *(Say.bad_endpoint_name, Say.bad_group_budget, Say.installs_are_off, Say.hosts_are_closed),
}
PAYERS_MATTERS = {
    *(Say.bad_token, Say.copilot_listing, Say.bad_listing, Say.azure_needs_models),
    *(Say.unreachable, Say.refused_key, Say.refused_quota, Say.refused_address),
    *(Say.ollama_window, Say.assumed_window, Say.compact_too_long, Say.bad_budget, Say.bad_prices),
    Say.nothing_left,
}


def beyond_reach(*, is_admin: bool, is_payer: bool) -> set[Phrase]:
    return set() if is_admin else {*ADMINS_MATTERS, *(() if is_payer else PAYERS_MATTERS)}
