"""Upstream's later features: a team of named sub-agents, and valves in Chinese."""

from harness.openwebui import FUNCTION_ID
from harness.wires import call


def test_a_team_works_on_the_chats_model_and_shows_its_cost(admin, ann, provider, valves, open_tab):
    everyone = [{"principal_type": "user", "principal_id": "*", "permission": "read"}]
    for name, tag in (("editor", "Newsroom"), ("checker", "Newsroom"), ("cook", "Kitchen")):
        form = {"id": name, "name": name.title(), "base_model_id": f"{FUNCTION_ID}.gpt-4.1"}
        form |= {"meta": {"tags": [{"name": tag}]}, "params": {"system": f"You are the {name}."}}
        form["params"]["system"] += " Serve {{USER_NAME}}."
        admin.post("/api/v1/models/create", {**form, "access_grants": everyone})
    team = {"AGENT_TEAM_TAG": " newsroom", "AGENT_TEAM_LEADER": "Editor"}
    admin.set_valves(**valves, **team, BYOK_PRICES="my-llama=10/10/10")
    provider.say(call("task", agent_type="checker", prompt="Check it"), "It holds.", "Checked.")
    tab = open_tab(ann)
    tab.say("Is it true?", "Checked.")
    tab.sees("Checker: $0.0")
    leader, member, _ = provider.requests
    assert "You are the editor." in leader.system and "cook" not in str(leader.body)
    assert member.model == "my-llama" and member.system.endswith("You are the checker. Serve ann.")

    ann.set_user_valves(AGENT_TEAM_MODEL_IDS="cook; missing")
    reply = ann.chat().say("hi")
    assert "You are the cook." in provider.last.system and "1 can be used" in reply.statuses[-1]
    ann.set_user_valves(AGENT_TEAM_LEADER="Edtior")
    assert "so Checker leads" in ann.chat().say("hi").statuses[-1]
    for name in ("editor", "checker", "cook"):
        admin.post("/api/v1/models/model/delete", {"id": name})


def test_the_valves_are_grouped_and_speak_chinese(admin, open_tab):
    tab = open_tab(admin, "/admin/functions", locale="zh-CN")
    tab.page.locator("button[aria-label=配置项], button:has(path[d^='M9.594'])").first.click()
    tab.sees("从这里开始 · GH_TOKEN")
