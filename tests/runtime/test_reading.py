"""The file tools on files as people save them, with arguments as models send them."""

import re
import tomllib

import pytest

from copilot_pipe.features.files.text_files import GUESS_NOTE
from harness import documents, install
from harness.direct import DirectChat
from harness.provider import official_model
from harness.wires import Reply, call

GERMAN = "Stadt;Größe;Umsatz\r\nKöln;groß;1.200 €\r\nMünchen;größer;900 €\r\nLondn;groß;7 €\r\n"
CHINESE = (
    "城市,销量,备注\r\n北京,120,本月销量上升\r\n上海,150,需要继续观察\r\nLondn,90,没有变化\r\n"
)


def numbered(text):
    lines = text.removeprefix("\ufeff").splitlines()
    return "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, 1))


@pytest.fixture
def workspace(data):
    (folder := data / "copilot_workspace/ann/chat").mkdir(parents=True)
    return folder


@pytest.fixture
def run(make_pipe, provider, workspace):
    async def run(*calls, model="my-llama", tools=(), **valves):
        provider.official_models = [official_model("gpt-5.4", supported_endpoints=["/responses"])]
        pipe = make_pipe(official=model != "my-llama", **{"SHELL_ACCESS": "off"} | valves)
        provider.say(Reply(calls=[one.calls[0] for one in calls]), "done")
        chat = DirectChat(pipe, model, chat_id="chat")
        chat.tools = dict(tools)
        answer = await chat.say("hi")
        assert not answer.error
        return [text for role, text in provider.last.chat if role == "tool"]

    return run


@pytest.mark.parametrize(
    ("encoding", "text", "word"),
    [
        ("cp1252", GERMAN, "Köln"),
        ("gb18030", CHINESE, "上海"),
        ("utf-16-le", "\ufeff" + GERMAN, "Köln"),
        ("utf-16-be", "\ufeff" + CHINESE, "上海"),
    ],
    ids=["cp1252", "gbk", "utf-16-le", "utf-16-be"],
)
async def test_text_is_viewed_found_and_edited_in_its_encoding(
    run, workspace, encoding, text, word
):
    (file := workspace / "sales.csv").write_bytes(text.encode(encoding))
    (workspace / "notes").write_text(f"{word} again")
    viewed, found, ending, edited = await run(
        call("view", path=str(file)),
        call("grep", pattern=word, output_mode="content"),
        call("grep", pattern="[€化]$", paths="sales.csv", output_mode="count"),
        call("edit", path="sales.csv", old_str="Londn", new_str=f"London {word}"),
    )
    note = f"[sales.csv is in {encoding}.{'' if encoding.startswith('utf') else GUESS_NOTE}]\n"
    assert viewed == note + numbered(text) and edited.startswith(note)
    line = next(line for line in text.splitlines() if word in line)
    assert f"sales.csv:{line}" in found and f"notes:{word}" in found and "\ufffd" not in found
    assert len(re.findall(r"sales.csv:[13]", ending)) == 1
    assert file.read_bytes() == text.replace("Londn", f"London {word}").encode(encoding)


async def test_the_model_can_read_utf8_with_a_stray_byte_but_not_damage_it(run, workspace):
    content = "Всегда отвечай\nit".encode() + b"\x92s so\n"
    (workspace / "log").write_bytes(content)
    guessed, viewed, found, edited = await run(
        *[call("view", path="log", encoding="utf-8")] * 2,
        call("grep", pattern="Всегда", output_mode="content"),
        call("edit", path="log", old_str="so", new_str="not"),
    )
    assert GUESS_NOTE in guessed
    assert "Всегда отвечай" in viewed and found.count("Всегда отвечай") == 1
    assert "could damage" in edited and (workspace / "log").read_bytes() == content


async def test_a_move_that_cannot_work_says_why_and_changes_nothing(run, workspace):
    (workspace / "b").mkdir()
    (workspace / "a.txt").touch()
    missing, nested, _ = await run(
        call("move", source="ghost", destination="new/ghost"),
        call("move", source="b", destination="b/c/d"),
        call("move", source="a.txt", destination="c/"),
    )
    assert "ghost does not exist" in missing and "into itself" in nested
    left = {str(path.relative_to(workspace)) for path in workspace.rglob("*")}
    assert left == {"b", "c", "c/a.txt"}


async def test_a_few_letters_beyond_ascii_are_enough(run, workspace):
    texts = ["Köln\nLondn\n", "item,price\nTea,£3\n", "1,hello\n" * 40_000 + "2,Müller\n"]
    for number, text in enumerate(texts):
        (workspace / str(number)).write_bytes(text.encode("cp1252"))
    (found,) = await run(call("grep", pattern="Köln|£3|Müller", output_mode="content"))
    assert {"./0:Köln", "./1:Tea,£3", "./2:2,Müller"} <= set(found.splitlines())


@pytest.mark.parametrize(
    ("language", "encoding", "text"),
    [
        ("pl-PL", "cp1250", "Produkt;Klient\r\nKrzesło;Łódź\r\n"),
        ("lt", "cp1257", "Prekė;Miestas\r\nKėdė;Šiauliai\r\nSąsiuvinis;Panevėžys\r\n"),
        ("es-ES", "cp1252", "name,age\r\nMuñoz,3\r\n"),
    ],
    ids=["Polish", "Lithuanian", "Spanish"],
)
async def test_the_users_language_brings_its_encoding(
    pipe, provider, workspace, language, encoding, text
):
    (workspace / "a.csv").write_bytes(text.encode(encoding))
    chat = DirectChat(pipe, chat_id="chat")
    chat.metadata["variables"] = {"{{USER_LANGUAGE}}": language}
    provider.say(
        call("view", path="a.csv"), call("edit", path="a.csv", old_str=text[:4], new_str="X")
    )
    assert (await chat.say("hi")).results[0].endswith(numbered(text))
    assert text.splitlines()[1] in (await chat.say("/diff")).text
    (workspace / "shop").mkdir()
    (workspace / "shop/AGENTS.md").write_bytes(text.encode(encoding))
    provider.say(call("glob", pattern="*"))
    assert text.splitlines()[1] in (await chat.say("go on")).results[0]
    (workspace / "shop/AGENTS.md").rename(workspace / "AGENTS.md")
    provider.say(call("glob", pattern="*"))
    await chat.say("look again")
    await chat.say("thanks")
    assert text.splitlines()[1] in provider.last.system


async def test_turkish_and_thai_are_found_and_the_model_can_correct_a_guess(run, workspace):
    texts = {
        "cp1254": "Ürün;Müşteri\r\nKağıt;Yılmaz\r\nÇay;Eskişehir\r\nYoğurt;Şahin\r\n",
        "cp874": "สินค้า,ลูกค้า\r\nกาแฟ,เชียงใหม่\r\n",
        "cp1252": "name,age\r\nMuñoz,3\r\n",
        "cp1250": "Produkt;Klient\r\nKrzesło;Łódź\r\n",
    }
    for encoding, text in texts.items():
        (workspace / encoding).write_bytes(text.encode(encoding))
    *guessed, _, unknown, chosen, found, _ = await run(
        *(call("view", path=name, encoding="UTF-8") for name in texts),
        call("view", path="cp1250", encoding="polish"),
        call("view", path="cp1250", encoding="Windows-1250"),
        call("grep", pattern="Łódź", output_mode="content"),
        call("edit", path="cp1250", old_str="Łódź", new_str="Gdańsk"),
    )
    assert guessed == [
        f"[{e} is in {e}.{GUESS_NOTE}]\n{numbered(texts[e])}" for e in list(texts)[:3]
    ]
    assert "not a known encoding" in unknown
    assert chosen.endswith(f"cp1250.]\n{numbered(texts['cp1250'])}") and "Krzesło;Łódź" in found
    assert (workspace / "cp1250").read_text("cp1250").endswith("Krzesło;Gdańsk\n")


async def test_a_refused_edit_changes_nothing(run, workspace):
    (workspace / "a.csv").write_bytes(GERMAN.encode("cp1252"))
    (workspace / "program").write_bytes(bytes(range(256)) * 9)
    foreign, absent, binary = await run(
        call("edit", path="a.csv", old_str="Londn", new_str="北京"),
        call("edit", path="a.csv", old_str="Paris", new_str="Rome"),
        call("view", path="program"),
    )
    assert "cp1252, which has no 北" in foreign and "No match" in absent and "not text" in binary
    assert (workspace / "a.csv").read_bytes() == GERMAN.encode("cp1252")


async def test_a_long_file_is_read_to_its_end_by_following_the_advice(run, workspace):
    text = "".join(f"line {number} of a long file\r\n" for number in range(2_000))
    (workspace / "long").write_text(text)
    read, wanted = [], [1, -1]
    while wanted:
        (result,) = await run(call("view", path="long", view_range=wanted))
        shown, *advice = re.split(
            r"\n\[long has 2000 lines. Go on with view_range (.*)\.\]", result
        )
        read.append(shown)
        wanted = advice and advice[0]
    assert len(read) == 3 and "\n".join(read) == numbered(text)


async def test_an_edit_replaces_one_or_all_and_keeps_line_endings_and_mode(run, workspace):
    (file := workspace / "a.sh").write_bytes(b"x=1\r\ny=x\r\nz\r\n")
    file.chmod(0o755)
    twice, everywhere, _ = await run(
        call("edit", path="a.sh", old_str="x", new_str="w"),
        call("edit", path="a.sh", old_str="x", new_str=r"\1", replace_all=True),
        call("edit", path="a.sh", old_str="1\nz", new_str="1\nmore\nz"),
    )
    assert "occurs 2 times" in twice and "replace_all" in twice and "Replaced 2" in everywhere
    assert file.read_bytes() == b"\\1=1\r\ny=\\1\r\nmore\r\nz\r\n" and file.stat().st_mode & 0o100


async def test_a_patch_changes_only_the_lines_that_it_names(run, workspace):
    texts = {
        "cell.csv": ('a,"one\ntwo"\r\nLondn,1\r\nb,2\r\n\r\n', "utf-8"),
        "mark.csv": ("\ufeffa,0\r\nLondn,1\r\nb,2", "utf-8"),
        "plain.txt": ("a\nLondn,1\n\n\n", "utf-8"),
        "moved.csv": (GERMAN + "Londn,1\r\n", "cp1252"),
    }
    patch = ["*** Begin Patch"]
    for name, (text, encoding) in texts.items():
        (workspace / name).write_bytes(text.encode(encoding))
        patch += [f"*** Update File: {name}", f"*** Move to: new/{name}"][: 1 + ("moved" in name)]
        patch += ["@@", "-Londn,1", "+London,1"]
    (result,) = await run(
        call("apply_patch", input="\n".join([*patch, "*** End Patch"])), model="copilot-gpt-5.4"
    )
    for name, (text, encoding) in texts.items():
        content = next(workspace.rglob(name)).read_bytes()
        assert content == text.replace("Londn,1", "London,1").encode(encoding), result


async def test_arguments_as_models_send_them(run, workspace):
    (workspace / "a").write_text("one\ntwo\nthree\nfour")
    ranges = (["2", "3"], "[2, 3]", "2-3", "2, 3", [2.0, 3.0])
    kinds = {"count": "integer", "on": "boolean", "code": "string", "tags": "array", "x": "number"}
    spec = {"parameters": {"properties": {name: {"type": kind} for name, kind in kinds.items()}}}

    async def echo(count, on, code, tags, x="default"):
        return repr((count, on, code, tags, x))

    *parts, whole, found, echoed, _, _, _ = await run(
        *(call("view", path="a", view_range=given) for given in ranges),
        call("view", path="a", view_range=None, page=None),
        call("grep", pattern="TWO", paths='["a"]', glob=None, head_limit="5", **{"-i": "True"}),
        call("echo", count="3", on="false", code=7, tags='["a"]', x=None),
        call("create", path="b.json", file_text={"city": "Köln"}),
        call("create", file_path="c", content="one"),
        call("edit", path="c", old_string="one", new_string="two"),
        tools={"echo": {"spec": spec, "callable": echo}},
    )
    assert parts == ["2\ttwo\n3\tthree"] * len(ranges) and whole.endswith("four") and found == "a"
    assert echoed == "(3, False, '7', ['a'], 'default')"
    assert (workspace / "b.json").read_text() == '{"city": "Köln"}'
    assert (workspace / "c").read_text() == "two"


async def test_a_name_that_only_looks_the_same_finds_one_file(run, workspace):
    for name in ("Ann’s/Shot 9.41\u202fAM.txt", "a\u00a0b", "a\u202fb", ".home/cache"):
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text("found")
    one, two, listing, _ = await run(
        call("view", path="Ann's/Shot 9.41 AM.txt"),
        call("view", path="a b"),
        call("glob", pattern="*"),
        call("move", source="Ann's/Shot 9.41 AM.txt", destination="shot.txt"),
    )
    assert one == "1\tfound" and "does not exist" in two and (workspace / "shot.txt").exists()
    assert len(listing.splitlines()) == 3 and ".home" not in listing


async def test_documents_reach_the_model(run, workspace, provider):
    files = {"a.DOCX": documents.contract(), "scan.pdf": documents.picture("PDF")}
    files |= {"locked.pdf": documents.pdf_table("secret"), "export.xls": b"<table>1</table>"}
    for name, content in files.items():
        (workspace / name).write_bytes(content)
    (workspace / "b.xlsx").write_bytes(documents.workbook())
    word, scan, locked, export, *sheets = await run(
        *(call("view", path=name, page="") for name in files),
        *(call("view", path="b.xlsx", page=page) for page in (2, "Old")),
    )
    assert sheets[0] == sheets[1] and "## Sheet Old (hidden)\n[It is given as an" in sheets[0]
    assert "The supplier is not liable" in word and export == "1\t<table>1</table>"
    assert "given as an image" in scan and len(provider.last.images) == 3
    assert "locked.pdf cannot be read: it is locked with a password" in locked


async def test_the_shell_is_described_truly_and_reports_no_false_limit(run, provider):
    words = "test_MemoryError\nMemoryError\nFile too large"
    (result,) = await run(
        call("bash", command=f"echo '{words}'; exit 3", description="no longer asked for"),
        SHELL_ACCESS="auto",
    )
    assert result.endswith("completed with exit code 3>")
    named = re.search(r"Python with (.*)\.", provider.last.system)[1].split(", ")
    assert "openpyxl" in named and "sklearn" not in named
    (bash,) = (
        t["function"] for t in provider.last.body["tools"] if t["function"]["name"] == "bash"
    )
    assert "description" not in bash["parameters"]["properties"]


async def test_the_doctor_says_how_to_add_a_missing_library(make_pipe, module, monkeypatch):
    monkeypatch.setattr(module, "REQUIREMENTS", [*module.REQUIREMENTS, "absent"])
    report = await DirectChat(make_pipe(SHELL_ACCESS="off"), role="admin").say("/doctor")
    assert re.search(r"❌ \*\*Documents and charts.*pip install .*absent`.*Dockerfile", report.text)
    extra = tomllib.loads((install.ROOT / "pyproject.toml").read_text())["project"]
    extra = extra["optional-dependencies"]["documents"]
    assert ", ".join(extra) in module.__doc__
