"""Rules that hold for every input."""

import io
import itertools
import json
import random
import sys
import tarfile
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from copilot_pipe.chat.chat_state import read_chat_usage, user_storage
from copilot_pipe.compaction.gate import decide_compaction
from copilot_pipe.compaction.store import summary_in_use
from copilot_pipe.config.overrides import ParameterLayer
from copilot_pipe.config.settings import Settings
from copilot_pipe.config.valves import AdminValves, PersonalValves
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.disk import path_name
from copilot_pipe.core.errors import ToolError
from copilot_pipe.features.attachments import uploads
from copilot_pipe.features.join import COMMAND_SYNTAX
from copilot_pipe.features.skills import archive as skill_archive
from copilot_pipe.openwebui.history import read_visible_chat
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.pipe import Pipe
from copilot_pipe.providers.credentials import main_endpoint
from copilot_pipe.providers.model_ids import byok_id, is_byok_id, split_byok_id
from copilot_pipe.providers.routes import Model, Route
from copilot_pipe.workspace.paths import write_inside
from copilot_pipe.workspace.places import open_saved_store


def test_only_the_payers_side_opens_the_gate():
    yes_no, choice = (False, True), (None, False, True)
    for valve, parameter, by_admin, user, own_key in itertools.product(
        yes_no, choice, yes_no, ("inherit", "off", "on"), yes_no
    ):
        settings = Settings(
            AdminValves(BYOK_BASE_URL="http://h", INFINITE_SESSION_BYOK=valve),
            Path(),
            PersonalValves(INFINITE_SESSION_BYOK=user, BYOK_API_KEY="own" if own_key else ""),
        ).under(ParameterLayer({" Infinite-Session-BYOK": parameter}, "Helper", by_admin))
        route = Route.to(Model(id="m"), main_endpoint(settings))
        policy = decide_compaction(settings, route, "INFINITE_SESSION_BYOK")
        if user == "off" or (user == "on" and own_key):
            assert policy.enabled == (user == "on")
        elif parameter is False or (parameter and by_admin):
            assert policy.enabled == parameter
        else:
            assert policy.enabled == valve


def test_every_byok_id_leads_back_to_its_endpoint_and_model():
    chooser = random.Random(2)
    parts = ["copilot-", "github_copilot_sdk-", "byok:", "/", ".", "none", "gpt-4.1", ":"]
    for _ in range(2_000):
        endpoint, model = (
            chooser.choice(["", "lab"]),
            "".join(chooser.choices(parts, k=chooser.randint(1, 4))),
        )
        model_id = byok_id(endpoint, model)
        assert is_byok_id(model_id) and split_byok_id(model_id) == (endpoint, model)


def test_ids_and_file_names_stay_in_their_folder(tmp_path):
    chooser = random.Random(3)
    parts = ["..", "/", "\\", "\0", "a", "_", " ", "文" * 90, ".txt", ":", "\n"]
    texts = {"".join(chooser.choices(parts, k=chooser.randrange(6))) for _ in range(500)}
    assert len({path_name(text) for text in texts}) == len(texts)
    (tmp_path / "workspace").mkdir()
    for text in texts:
        assert (tmp_path / path_name(text)).resolve().parent == tmp_path
        uploads.copy_upload(tmp_path / "workspace", text, [b"x"])
    assert len(list((tmp_path / "workspace").iterdir())) == len(texts)


def test_writing_follows_no_link(tmp_path):
    (tmp_path / "workspace").mkdir()
    (tmp_path / "workspace/.skills").symlink_to(tmp_path)
    with pytest.raises(NotADirectoryError):
        write_inside(tmp_path / "workspace", ".skills/planted", replace=True)


def tar(*entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in entries:
            member = tarfile.TarInfo(name)
            member.size = len(content or b"")
            member.type = tarfile.SYMTYPE if content is None else tarfile.REGTYPE
            archive.addfile(member, io.BytesIO(content or b""))
    return packed.getvalue()


def test_skill_archives(monkeypatch):
    source = skill_archive.archive_source("https://github.com/o/r/tree/main/skills/a/")
    assert source == ("https://codeload.github.com/o/r/tar.gz/main", "skills/a")
    main = ("r/skills/a/SKILL.md", b"\xef\xbb\xbf---\r\nname: first\r\n---\r\nText")
    data = tar(
        main, ("r/skills/a/x.bin", b"\xff"), ("r/skills/a/link", None), ("r/b/SKILL.md", b"b")
    )
    (skill,) = skill_archive.read_archive(data, source[1])
    assert (skill.name, skill.files) == (
        "first",
        [{"path": "x.bin", "content": "/w==", "encoding": "base64"}],
    )
    for name in ("../x", "/x", "a\\..\\..\\x"):
        with pytest.raises(ToolError, match="leaves it"):
            skill_archive.read_archive(tar(main, (name, b"x")))
    monkeypatch.setattr(skill_archive, "MAX_ARCHIVE_BYTES", 1_000)
    with pytest.raises(ToolError, match="limit"):
        skill_archive.read_archive(tar(main, ("r/zeros", bytes(2_000))))


def test_state_of_format_1_still_opens(tmp_path, monkeypatch):
    """The file names below are released: a change to the digest needs a migration."""
    monkeypatch.setenv("DATA_DIR", str(tmp_path))
    saved = json.loads((Path(__file__).parent / "state_v1.json").read_text())
    for name, text in saved["files"].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    request = ChatRequest({"messages": saved["messages"]}, {"id": "ann"}, {"chat_id": "chat"})
    chat = read_visible_chat(request, COMMAND_SYNTAX)
    store = open_saved_store(user_storage(Settings(AdminValves(), tmp_path), "ann"), "chat")
    summary = summary_in_use(store, chat.history, chat.history.summary_marks().markers)
    assert (summary.covers, summary.text) == (4, "The summary.")
    assert read_chat_usage(store).parts["agent"].input_tokens == 100


async def test_an_older_host_gets_a_clear_message(monkeypatch):
    monkeypatch.setitem(sys.modules, "open_webui.env", types.SimpleNamespace(VERSION="0.8.12"))
    pipe = Pipe()
    assert "needs Open WebUI 0.12 or newer; this is 0.8.12" in (await pipe.pipes())[0]["name"]
    assert "0.12" in (await pipe.pipe({"model": "f.m"}))["error"]["detail"]


def test_other_chats_are_searched_while_some_are_swept(tmp_path):
    user = tmp_path / "chats/ann"
    (user / "kept").mkdir(parents=True)
    (user / "kept/summary-1.json").touch()
    store = ChatStore(user / "new", tmp_path)

    def come_and_go():
        for folder in [user / str(number) for number in range(20)] * 40:
            folder.rmdir() if folder.exists() else folder.mkdir()

    with ThreadPoolExecutor() as pool:
        sweeping = pool.submit(come_and_go)
        while not sweeping.done():
            assert list(store.siblings("summary-")) == [user / "kept/summary-1.json"]
        sweeping.result()
