"""Long chats with generated facts in them, and a question for each that lacks its answer."""

import json
import random
from dataclasses import dataclass

from copilot_pipe.core.tokens import text_tokens

SUBJECTS_PER_CHAT = 4
KINDS = ("name", "number", "path", "decision")


@dataclass(frozen=True)
class Language:
    subjects: list[str]
    people: list[str]
    statements: dict[str, str]
    change: str
    questions: dict[str, str]  # in other words than the statements, apart from the subject
    chatter: list[str]  # about the same subjects and in the questions' words, to mislead a search


LANGUAGES = {
    "English": Language(
        ["billing", "search", "login", "export", "calendar", "payroll", "inventory", "shipping"],
        ["Okonkwo", "Lindqvist", "Marchetti", "Takahashi", "Delacroix", "Novak", "Haddad"],
        {
            "name": "From now on {answer} leads the work on {subject}.",
            "number": "We have a budget of {answer} euros for {subject}.",
            "path": "The {subject} settings are stored in {answer} on the server.",
            "decision": "We decided to host {subject} in {answer}.",
        },
        "Change of plan: {subject} will be hosted in {answer} instead.",
        {
            "name": "Who is the lead of the {subject} project?",
            "number": "How large is the {subject} budget?",
            "path": "Which file holds the settings for {subject}?",
            "decision": "Where are we hosting {subject} in the end?",
        },
        [
            "The {subject} project came up again at the weekly meeting.",
            "Someone asked whether {subject} depends on {other}, and nobody was sure.",
            "I read through the notes on {subject}, and they need tidying.",
            "The tests for {subject} are slower than those for {other}.",
            "We should not let the budget talks hold up the release.",
            "A large file of old tickets about {subject} is still unsorted.",
            "It would help to write down how {subject} behaves under load.",
            "The default settings are seldom what people want in the end.",
            "Customers who use {subject} often ask about {other} too.",
        ],
    ),
    "Chinese": Language(
        ["计费", "搜索", "登录", "导出", "日历", "薪资", "库存", "物流"],
        ["欧阳澜", "司徒瑾", "诸葛岚", "上官霖", "慕容曦", "皇甫骁", "令狐璟"],
        {
            "name": "从今天起，{subject}的工作由{answer}负责。",
            "number": "我们给{subject}留了{answer}元的预算。",
            "path": "{subject}的配置保存在服务器的 {answer} 里。",
            "decision": "我们决定把{subject}部署在{answer}。",
        },
        "计划有变：{subject}改为部署到{answer}。",
        {
            "name": "{subject}项目的负责人是谁？",
            "number": "{subject}的预算有多少？",
            "path": "哪个文件存放{subject}的配置？",
            "decision": "{subject}最后部署在哪里？",
        },
        [
            "周会上又提到了{subject}项目。",
            "有人问{subject}是否依赖{other}，大家都不确定。",
            "我看了{subject}的笔记，还需要整理。",
            "{subject}的测试比{other}的慢。",
            "不要让预算的讨论拖延发布。",
            "关于{subject}的旧工单文件还没有分类。",
            "最好写下{subject}在高负载下的表现。",
            "默认配置最后往往不是大家想要的。",
            "使用{subject}的客户也常问起{other}。",
        ],
    ),
}
CITIES = {
    "English": ["Lisbon", "Tallinn", "Osaka", "Denver", "Nairobi", "Perth", "Quito", "Zurich"],
    "Chinese": ["杭州", "成都", "青岛", "厦门", "兰州", "昆明", "沈阳", "贵阳"],
}


@dataclass(frozen=True)
class Fact:
    kind: str
    question: str
    answer: str  # it occurs once in the chat
    statements: tuple[str, ...]  # a decision has two, of which the later holds


def make_facts(language, dice):
    words, cities = LANGUAGES[language], dice.sample(CITIES[language], 2 * SUBJECTS_PER_CHAT)
    people = dice.sample(words.people, SUBJECTS_PER_CHAT)
    numbers = dice.sample(range(100, 1_000), SUBJECTS_PER_CHAT)  # no model regroups three digits
    for subject in dice.sample(words.subjects, SUBJECTS_PER_CHAT):
        path = (
            f"/srv/{dice.randbytes(3).hex().translate(str.maketrans('0123456789', 'ghjkmnpqrs'))}"
        )
        answers = (people.pop(), str(numbers.pop()), f"{path}/app.toml", cities.pop())
        for kind, answer in zip(KINDS, answers, strict=True):
            said = [words.statements[kind].format(subject=subject, answer=answer)]
            if kind == "decision":
                answer = cities.pop()
                said.append(words.change.format(subject=subject, answer=answer))
            yield Fact(kind, words.questions[kind].format(subject=subject), answer, tuple(said))


def planted_chat(language, seed, tokens):
    """Messages of about that many tokens, as the host sends them, and the facts in them."""
    dice, words = random.Random(f"{language} {seed}"), LANGUAGES[language]

    def chatter():
        subject, other = dice.sample(words.subjects, 2)
        return dice.choice(words.chatter).format(subject=subject, other=other)

    facts, texts = list(make_facts(language, dice)), []
    while tokens > 0 or len(texts) % 3:
        texts.append([chatter() for _ in range(dice.randint(4, 14))])
        tokens -= text_tokens(" ".join(texts[-1]))
    for fact in facts:
        places = sorted(dice.sample(range(len(texts)), len(fact.statements)))
        for place, statement in zip(places, fact.statements, strict=True):
            texts[place].insert(dice.randint(0, len(texts[place])), statement)

    messages = []
    for number in range(0, len(texts), 3):
        asked, found, answered = (" ".join(text) for text in texts[number : number + 3])
        function = {"name": "read_notes", "arguments": json.dumps({})}
        call = {"id": f"notes_{number}", "type": "function", "function": function}
        messages += [
            {"role": "user", "content": asked},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": found},
            {"role": "assistant", "content": answered},
        ]
    return messages, facts
