"""Whatever the valves hold, the key that is sent, the payer and the gate's decision agree."""

import random
from pathlib import Path

import pytest

from copilot_pipe.compaction.gate import decide_compaction
from copilot_pipe.config.settings import Settings
from copilot_pipe.config.valves import AdminValves, PersonalValves
from copilot_pipe.core.errors import PipeError
from copilot_pipe.providers.credentials import copilot_account, main_endpoint
from copilot_pipe.providers.routes import Model, Route
from copilot_pipe.providers.sources import Endpoint, Payer

BLANKS = ("", "", " ", '""', "''", '" "', "\u200b", "\n", "＂＂")
SHARED = "https://shared.example/v1"


def random_valves(chance, owner, addresses):
    """Each secret holds its owner's name and "-secret"."""

    def secret():
        forms = ("{}", " {} ", '"{}"', "Bearer {}")
        return chance.choice(chance.choice([BLANKS, forms])).format(f"{owner}-secret")

    return {
        "GH_TOKEN": secret(),
        "BYOK_API_KEY": secret(),
        "BYOK_BEARER_TOKEN": chance.choice(["", secret()]),
        "BYOK_BASE_URL": chance.choice(addresses),
        "BYOK_TYPE": chance.choice(["", "openai", "anthropic"]),
        "BYOK_WIRE_API": chance.choice(["", "completions", "responses"]),
        "BYOK_MODELS": chance.choice(["", "both", f"both, {owner}-model", f"{owner}-model"]),
        "BYOK_CONTEXT_WINDOW": chance.choice(["", "8k", "1m"]),
        "BYOK_HEADERS": chance.choice(["", "", f'{{"Authorization": "{owner}-secret"}}']),
    }


def random_settings(chance):
    admin = random_valves(chance, "admin", ["", SHARED, SHARED, f"{SHARED}?key=admin-secret"])
    same = (SHARED, "https://SHARED.example:443/", f"{SHARED}/chat/completions")
    user = random_valves(chance, "user", [*BLANKS, *same, *["https://own.example/v1"] * 3])
    for name in ("INFINITE_SESSION", "INFINITE_SESSION_BYOK"):
        admin[name], user[name] = chance.random() < 0.5, chance.choice(["inherit", "on", "off"])
    admin["ALLOW_USER_ENDPOINTS"] = chance.random() < 0.8
    return Settings(AdminValves(**admin), Path("data"), PersonalValves(**user))


def cases(find_source):
    chance = random.Random(1)
    for _ in range(1_000):
        settings = random_settings(chance)
        try:
            if source := find_source(settings):
                yield settings, source
        except PipeError as failure:
            assert "ALLOW_USER_ENDPOINTS" in str(failure)
            assert not settings.admin.ALLOW_USER_ENDPOINTS


@pytest.mark.parametrize("find_source", [copilot_account, main_endpoint])
def test_the_key_the_payer_and_the_gate_agree(find_source):
    outcomes = set()
    for settings, source in cases(find_source):
        is_endpoint = isinstance(source, Endpoint)
        sent = f"{source.root} {source.headers}" if is_endpoint else source.token
        valve = "INFINITE_SESSION_BYOK" if is_endpoint else "INFINITE_SESSION"
        policy = decide_compaction(settings, Route.to(Model(id="both"), source), valve)
        allowed, wish = getattr(settings.admin, policy.valve), getattr(settings.user, policy.valve)
        if source.payer is Payer.ADMIN:
            assert source == find_source(settings.shared) and "user-secret" not in sent
            assert policy.enabled == (allowed and wish != "off")
        else:
            is_elsewhere = is_endpoint and ("own." in sent or not settings.admin.BYOK_BASE_URL)
            assert "admin-secret" not in sent and ("user-secret" in sent or is_elsewhere)
            assert policy.enabled == (allowed if wish == "inherit" else wish == "on")
        outcomes.add((source.payer, policy.enabled))
    assert len(outcomes) == 4


def test_the_admins_list_holds_where_any_key_would_do():
    checked = 0
    for settings, endpoint in cases(main_endpoint):
        admins = main_endpoint(settings.shared)
        if admins and admins.models and not admins.secrets and "own" not in endpoint.root.host:
            assert endpoint.models and set(endpoint.models) <= set(admins.models)
            checked += endpoint.payer is Payer.USER
    assert checked
