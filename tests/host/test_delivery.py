"""A workbook has its values however it reaches the user."""

import io
import re
import shutil
import subprocess
import zipfile

import openpyxl
import pytest

from harness import documents, install
from harness.wires import call

MAKE = """mkdir out; python -c 'import openpyxl
book = openpyxl.Workbook(); book.active.append([1, 2, "=A1+B1", "=A1/0"])
book.save("out/a.xlsx")'"""


@pytest.fixture(scope="module", autouse=True)
def libraries(host):
    """The host is offline, so they are put where it would have fetched them."""
    tag = subprocess.check_output(
        [host.python, "-c", "import sysconfig; print(sysconfig.get_config_var('SOABI'), end='')"]
    )
    folder = host.data / ".copilot/pipe/v1/document-libraries" / tag.decode()
    wheel = next(install.document_wheels().glob("formualizer*"))
    shutil.unpack_archive(wheel, folder / f"formualizer=={wheel.name.split('-')[1]}", "zip")


def total(content):
    return openpyxl.load_workbook(io.BytesIO(content), data_only=True).active["C1"].value


def download(user, text):
    return user.http.get(re.search(r"/api/v1/files/[\w-]+/content", text)[0]).content


def test_published_linked_and_zipped_workbooks_have_values(ann, provider):
    publishing = (call("publish_file_from_workspace", filename=n) for n in ("out/a.xlsx", "out"))
    provider.say(call("bash", command=MAKE), *publishing, "Done", "See [it](out/a.xlsx).")
    _, file, folder = (chat := ann.chat()).say("Make it").results
    assert total(download(ann, file)) == 3 and "#DIV/0!" in file and "a.xlsx: Cells" in folder
    assert total(zipfile.ZipFile(io.BytesIO(download(ann, folder))).read("a.xlsx")) == 3
    assert total(download(ann, chat.say("Link it").text)) == 3


def test_an_attachment_that_has_values_goes_back_as_it_came(ann, provider):
    content = documents.with_stored_value("=A1+B1", 7)
    provider.say(call("publish_file_from_workspace", filename="a.xlsx"), "Done")
    reply = ann.chat().say("Give it back", [ann.upload("a.xlsx", content)])
    assert download(ann, reply.results[0]) == content


def test_the_shipped_skills_load_and_can_be_turned_off(admin, ann, provider, valves):
    admin.set_valves(**valves, DISABLED_SKILLS="pages")
    provider.say(call("skill", skill="Decks"), call("skill", skill="pages"), "Done")
    decks, pages = ann.chat().say("Make slides").results
    assert "python-pptx" in decks and "no skill named" in pages
    assert "workbooks: " in str(provider.last.body["tools"])
