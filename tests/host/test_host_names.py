"""What the pipe uses of Open WebUI's code is in one table, and a missing name is told early."""

import re

import pytest

from copilot_pipe.openwebui.names import HOST_NAMES
from harness import install
from harness.openwebui import FUNCTION_ID


@pytest.fixture
def as_if_renamed(admin):
    def rename(name):
        admin.save_function(content=install.PIPE_FILE.read_text().replace(name, f"{name}_gone"))
        return admin.models()

    yield rename
    admin.save_function()
    admin.models()


def test_the_table_has_every_name_that_is_used_and_the_host_has_them_all(admin):
    listed = {
        f"{path.rpartition('.')[2]}{member}"
        for names in HOST_NAMES.values()
        for path, members in names.items()
        for member in ("", *(f".{member}" for member in members.split()))
    }
    source = install.PIPE_FILE.read_text()
    assert set(re.findall(r"(?<!')\bwebui\.(\w+(?:\.\w+)?)", source)) <= listed
    assert not re.search(r"(from|import) open_webui", source)
    report = admin.chat().say("/doctor").text
    assert "✅" in report and "lacks open_webui" not in report


def test_a_missing_name_turns_off_only_its_part(admin, as_if_renamed):
    as_if_renamed("create_new_skill")
    chat = admin.chat()
    first, second = chat.say("hi"), chat.say("hi")
    said = "lacks open_webui.routers.skills.create_new_skill_gone, so the agent's skills are off"
    assert first.text and said in first.statuses[-1] and said not in str(second.statuses)
    assert re.search("❌.*create_new_skill_gone", chat.say("/doctor").text)


def test_without_a_name_of_the_core_nothing_is_spent(admin, provider, as_if_renamed):
    models = as_if_renamed("is_chat_owner")
    assert "Chats.is_chat_owner_gone" in models[f"{FUNCTION_ID}.none"]
    assert "is_chat_owner_gone" in admin.chat(f"{FUNCTION_ID}.none").say("hi").error
    assert not provider.requests
