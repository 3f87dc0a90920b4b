"""Projects on a server that keeps its files in S3, and is killed."""

import hashlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.bucket import Bucket
from harness.openwebui import Host, free_port, wait_until
from harness.projects import Folder, clone_of
from harness.wires import Reply, call

SAVE = call("save_to_project", path="project/t.csv")


def bash(command):
    return call("bash", command=command)


def events(count):
    return [threading.Event() for _ in range(count)]


def branch_of(chat):
    messages, ids = chat.stored()["chat"]["history"]["messages"], [chat.leaf]
    while parent := messages[ids[-1]].get("parentId"):
        ids.append(parent)
    return ids


class Site:
    def __init__(self, folder):
        self.folder, self.port, self.bucket = folder, free_port(), Bucket()
        self.start()
        self.admin = self.host.sign_up()
        self.admin.save_function()
        self.ann, self.bob = self.admin.add_user("ann"), self.admin.add_user("bob")

    def start(self):
        settings = self.bucket.settings | {"BYPASS_MODEL_ACCESS_CONTROL": "true"}
        self.host = Host(self.folder, self.port, **settings)

    def kill_and_start(self):
        self.host.process.kill()
        self.host.process.wait()
        self.start()
        self.admin.models()

    def shared_folder(self, files):
        folder = Folder(self.ann, files)
        folder.share(self.admin, self.bob, "read", "write")
        return folder


@pytest.fixture(scope="module")
def started_site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("s3-host"))
    yield site
    site.host.stop()
    site.bucket.shutdown()
    site.bucket.server_close()


@pytest.fixture
def site(started_site, valves):
    started_site.admin.set_valves(**valves)
    started_site.bucket.opened = started_site.bucket.halfway = lambda key: None
    return started_site


def test_a_copy_is_whole_while_another_download_rewrites_the_hosts_file(site, provider):
    content = random.Random(1).randbytes(4 << 20)
    folder, second_began, is_read = site.shared_folder({"big": content}), *events(2)
    downloads = []

    def halfway(key):
        downloads.append(key)
        if len(downloads) == 1:
            wait_until(lambda: (site.host.data / "uploads" / key).stat().st_size > 1 << 20)
            pool.submit(site.ann.http.get, f"/api/v1/files/{key.partition('_')[0]}/content")
            second_began.wait(60)

    def opened(key):
        if len(downloads) == 1 and not second_began.is_set():
            second_began.set()
            is_read.wait(120)

    site.bucket.halfway, site.bucket.opened = halfway, opened
    provider.answer = lambda seen: (
        bash("md5sum project/big") if seen.chat[-1][0] == "user" else "ok"
    )
    with ThreadPoolExecutor() as pool:
        try:
            replies = [folder.chat().say("Check it")]
        finally:
            is_read.set()
        replies += pool.map(
            lambda chat: chat.say("Check it"), [folder.chat(), folder.chat(site.bob)]
        )
    assert {reply.results[0][:32] for reply in replies} == {hashlib.md5(content).hexdigest()}


def test_copies_that_a_crash_leaves_end_with_the_share(site, provider):
    folder = site.shared_folder({"a.txt": b"shared-canary", "b.txt": b"shared-canary"})
    chat, is_copying, is_killed = folder.chat(site.bob), *events(2)
    site.bucket.halfway = lambda key: key.endswith("b.txt") and (is_copying.set(), is_killed.wait())
    provider.say(bash("ls project"))
    chat.start("Look")
    assert is_copying.wait(120) and list(
        site.host.data.glob(f"copilot_workspace/**/{chat.id}/*/a.txt")
    )
    site.kill_and_start()
    is_killed.set()
    folder.share(site.admin, site.bob)
    provider.say(bash("grep -r canary . ; ls"), "done")
    reply = chat.say("And now?")
    assert "canary" not in reply.results[0] and "project" not in reply.results[0]
    assert not any("a.txt" in status for status in reply.statuses)


def test_no_saved_row_is_lost_whatever_two_users_do(site, provider):
    """An interrupted reply is stopped, except once, because a restart takes long."""
    chooser, folder = random.Random(7), site.shared_folder({"t.csv": b"row0\n"})
    chats, saved, outcomes = [folder.chat(site.ann), folder.chat(site.bob)], {"row0"}, []
    ends = ["finish"] * 22 + ["regenerate"] * 8 + ["stop"] * 3 + ["kill"]
    chooser.shuffle(ends)
    saved_by = {}  # A branch may take back the rows that its own replies have saved.
    for number, end in enumerate(ends, 1):
        chat, append = chooser.choice(chats), f"echo row{number} >> project/t.csv"
        if chat.question and chooser.random() < 0.2:
            chats.append(chat := clone_of(chat))
        merge = "sort -u project/t*.csv > merged; rm project/t*.csv; mv merged project/t.csv"
        steps = chooser.choice(
            [
                [bash(f"cp project/t.csv old.csv; {append}")],
                [bash(append), SAVE],
                [bash(f"{merge}; {append}"), SAVE],
                [bash("cat project/*"), SAVE, SAVE],
                [bash(f"cat project/*; cp old.csv project/t.csv; {append}"), SAVE],
            ]
        )
        if end in ("stop", "kill"):
            steps = [bash(f"{merge}; {append}"), SAVE][: chooser.choice([1, 2])]
            provider.say(*steps, Reply("wait", end="stall"))
            chat.start(f"Step {number}")
            wait_until(lambda: not provider.script, 120)
            chat.stop() if end == "stop" else site.kill_and_start()
            wait_until(lambda chat=chat: not chat.is_running, 60)
        else:
            provider.say(*steps, "done")
            reply = chat.say(None if end == "regenerate" and chat.question else f"Step {number}")
            outcomes += reply.results[1:]
        now = set(folder.files["t.csv"].split())
        removable = {row for row in saved if saved_by.get(row) in branch_of(chat)}
        removable |= {"row0"} if chat.user is site.ann else set()  # She uploaded it, and reads it.
        assert saved - now <= removable, f"step {number} lost rows"
        saved_by |= dict.fromkeys(now - saved, chat.leaf)
        saved = now
    assert sum("Nothing was saved" in one for one in outcomes) > 3 and len(saved) > 5
