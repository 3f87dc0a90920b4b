"""A folder of Open WebUI, made and read through its API."""

import copy
import uuid


class Folder:
    def __init__(self, owner, files=(), entries=()):
        uploads = [owner.upload(name, content) for name, content in dict(files).items()]
        form = {"name": f"Sales {uuid.uuid4().hex[:8]}", "data": {"files": [*uploads, *entries]}}
        self.owner, self.id = owner, owner.post("/api/v1/folders/", form)["id"]

    def chat(self, user=None):
        chat = (user or self.owner).chat()
        chat.user.post(f"/api/v1/chats/{chat.id}/folder", {"folder_id": self.id})
        return chat

    def share(self, admin, user, *permissions):
        grant = {"principal_type": "user", "principal_id": user.id}
        grants = [grant | {"permission": permission} for permission in permissions]
        admin.post(f"/api/v1/folders/{self.id}/access/update", {"access_grants": grants})

    @property
    def files(self):
        entries = self.owner.get(f"/api/v1/folders/{self.id}")["data"]["files"]
        assert len({entry["name"] for entry in entries}) == len(entries)
        read = self.owner.http.get
        return {e["name"]: read(f"/api/v1/files/{e['id']}/content").text for e in entries}

    def replace_by_hand(self, name, content):
        entries = self.owner.get(f"/api/v1/folders/{self.id}")["data"]["files"]
        entries = [*(e for e in entries if e["name"] != name), self.owner.upload(name, content)]
        self.owner.post(f"/api/v1/folders/{self.id}/update", {"data": {"files": entries}})


def clone_of(chat):
    clone = copy.copy(chat)
    clone.id = chat.user.post(f"/api/v1/chats/{chat.id}/clone", {})["id"]
    return clone
