"""
title: GitHub Copilot SDK Pipe
description: The GitHub Copilot agent for every user, on Copilot models or your own key.
version: 1.0.0
license: MIT
required_open_webui_version: 0.10.2
requirements: github-copilot-sdk==1.0.25
"""

# Built from src/copilot_pipe by scripts/build.py; edit it there. Each section is one module and
# uses only those above it, so `Pipe` comes last. It keeps the interface of the Copilot SDK pipe in
# Fu-Jie/openwebui-extensions.

from __future__ import annotations

import asyncio
import base64
import contextlib
import fcntl
import hashlib
import importlib
import io
import itertools
import json
import logging
import mimetypes
import os
import re
import shlex
import shutil
import signal
import site
import ssl
import stat
import sys
import sysconfig
import tarfile
import tempfile
import time
import unicodedata
import urllib.request
import uuid
import zipfile
from collections import Counter, defaultdict, deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
)
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any, BinaryIO, Literal, Protocol, TypedDict
from urllib.parse import quote

import aiohttp
from pydantic import BaseModel, Field, ValidationInfo, field_validator
from yarl import URL

if TYPE_CHECKING:
    import httpx
    from copilot import CopilotClient, CopilotSession
    from copilot.copilot_request_handler import CopilotRequestContext, CopilotRequestHandler
    from copilot.session import InfiniteSessionConfig
# ==================================================================================================
# Texts: everything that the pipe says to people, in English and Simplified Chinese.
# ==================================================================================================


class Text:
    """A sentence from the table, to be put into a language once the reader is known."""

    def __init__(self, key: str, **values: object) -> None:
        self.key = key
        self.values = values

    def render(self, language: str) -> str:
        english, chinese = TEXTS[self.key]
        values = {
            name: value.render(language) if isinstance(value, Text) else value
            for name, value in self.values.items()
        }
        return (chinese if language.strip().lower().startswith("zh") else english).format(**values)


TEXTS: dict[str, tuple[str, str]] = {
    # Setting up
    "no_credentials": (
        "Copilot: set GH_TOKEN or BYOK_BASE_URL in this function's valves.",
        "Copilot：请在此函数的 Valves 中设置 GH_TOKEN 或 BYOK_BASE_URL。",
    ),
    "no_models": (
        "Copilot: no model is left. Check MAX_MULTIPLIER, EXCLUDE_KEYWORDS and BYOK_MODELS.",
        "Copilot：没有可用的模型。请检查 MAX_MULTIPLIER、EXCLUDE_KEYWORDS 和 BYOK_MODELS。",
    ),
    "warming_up": (
        "Copilot: still loading models. Reload the page in a moment.",
        "Copilot：仍在加载模型，请稍后刷新页面。",
    ),
    "own_model": ("My own model", "我自己的模型"),
    "no_own_model": (
        "Set your BYOK_BASE_URL or key, and BYOK_MODELS, under Controls > Valves.",
        "请在“对话高级设置 > Valves”中设置你的 BYOK_BASE_URL 或密钥，以及 BYOK_MODELS。",
    ),
    "not_a_model": (
        "This entry is a notice. Reload the page and choose a model. {detail}",
        "此条目只是提示。请刷新页面并选择一个模型。{detail}",
    ),
    "old_host": (
        "This pipe needs Open WebUI {needed} or newer; this is {found}. Please upgrade it.",
        "此管道需要 Open WebUI {needed} 或更新版本，当前为 {found}。请先升级。",
    ),
    "no_sdk": (
        "The Copilot SDK did not load ({detail}). Install github-copilot-sdk=={needed} in Open "
        "WebUI's Python and restart Open WebUI.",
        "无法加载 Copilot SDK（{detail}）。请在 Open WebUI 的 Python 环境中安装 "
        "github-copilot-sdk=={needed}，然后重启 Open WebUI。",
    ),
    "wrong_sdk": (
        "Copilot SDK {found} is loaded, but {needed} is needed. Restart Open WebUI. If this "
        "stays, remove other functions that require another version.",
        "已加载 Copilot SDK {found}，但需要 {needed}。请重启 Open WebUI；"
        "若问题仍在，请移除依赖其他版本的函数。",
    ),
    "downloading": (
        "Downloading the Copilot runtime. This happens once.",
        "正在下载 Copilot 运行时，仅需一次。",
    ),
    "download_failed": (
        "The Copilot runtime could not be downloaded ({detail}). Offline, get the npm package "
        "@github/copilot-<platform>@{version} and set COPILOT_CLI_PATH to its executable.",
        "无法下载 Copilot 运行时（{detail}）。离线环境请获取 npm 包 "
        "@github/copilot-<平台>@{version}，并将 COPILOT_CLI_PATH 设为其可执行文件。",
    ),
    "no_executable": (
        "COPILOT_CLI_PATH names no executable file: {path}",
        "COPILOT_CLI_PATH 指向的不是可执行文件：{path}",
    ),
    "start_failed": (
        "The Copilot runtime at {path} did not start ({detail}). Check COPILOT_CLI_PATH.",
        "位于 {path} 的 Copilot 运行时未能启动（{detail}）。请检查 COPILOT_CLI_PATH。",
    ),
    # Valves
    "bad_choice": (
        '{name} cannot be "{value}". Use one of: {choices}.',
        "{name} 不能是“{value}”。可选值：{choices}。",
    ),
    "bad_window": (
        '{name} cannot use "{value}". Write one size of 1,000 tokens or more, such '
        "as 32k, or pairs such as my-model=32k, other=128000.",
        "{name} 无法使用“{value}”。请填写一个不小于 1,000 的大小（如 32k），"
        "或成对填写（如 my-model=32k, other=128000）。",
    ),
    "bad_json": (
        "{name} is not valid JSON: see line {line}, column {column}. Use straight double quotes.",
        "{name} 不是有效的 JSON：见第 {line} 行第 {column} 列。请使用半角双引号。",
    ),
    "bad_pairs": (
        '{name} must be a JSON object of names and one-line values, such as {{"NAME": "value"}}.',
        '{name} 必须是由名称和单行值组成的 JSON 对象，例如 {{"NAME": "value"}}。',
    ),
    "bad_secret": (
        "{name} holds a line break or a character that no key has. Paste it again.",
        "{name} 含有换行或密钥中不应出现的字符，请重新粘贴。",
    ),
    "bad_url": (
        "{name} must be an address that starts with http:// or https://, with no password in it.",
        "{name} 必须是以 http:// 或 https:// 开头且不含密码的地址。",
    ),
    "bad_endpoint_name": (
        'Each entry of BYOK_ENDPOINTS needs its own "name", of letters, digits and dashes.',
        'BYOK_ENDPOINTS 的每一项都需要唯一的 "name"，由字母、数字和短横线组成。',
    ),
    "bad_thresholds": (
        "COMPACTION_THRESHOLD ({start}) must be above 0 and below BUFFER_THRESHOLD ({wait}), "
        "which is at most 1. An admin can correct them; the defaults are 0.8 and 0.95.",
        "COMPACTION_THRESHOLD（{start}）必须大于 0 且小于 BUFFER_THRESHOLD（{wait}），"
        "后者最大为 1。请管理员修改，默认值为 0.8 和 0.95。",
    ),
    "user_endpoints_off": (
        "The admin has turned off ALLOW_USER_ENDPOINTS. Clear your own BYOK_BASE_URL.",
        "管理员已关闭 ALLOW_USER_ENDPOINTS。请清空你自己的 BYOK_BASE_URL。",
    ),
    # Models
    "no_token": ("Official models need GH_TOKEN.", "使用官方模型需要设置 GH_TOKEN。"),
    "no_endpoint": (
        "No endpoint is set for {model}. Check BYOK_BASE_URL and BYOK_ENDPOINTS.",
        "未为 {model} 设置端点。请检查 BYOK_BASE_URL 和 BYOK_ENDPOINTS。",
    ),
    "unknown_model": (
        "{source} does not offer {model} to this account. Choose another model.",
        "{source} 未向此账户提供 {model}。请选择其他模型。",
    ),
    "not_in_models": (
        "{model} is not in BYOK_MODELS ({models}). Choose one of those.",
        "{model} 不在 BYOK_MODELS（{models}）中。请从中选择。",
    ),
    "too_costly": (
        "{model} costs {cost}x, more than MAX_MULTIPLIER ({ceiling}) allows.",
        "{model} 的倍率为 {cost}x，超过了 MAX_MULTIPLIER（{ceiling}）。",
    ),
    "excluded": (
        '{model} is excluded by "{keyword}" in EXCLUDE_KEYWORDS.',
        "{model} 被 EXCLUDE_KEYWORDS 中的“{keyword}”排除。",
    ),
    "substituted": (
        "The runtime tried to use {other} instead of {model}. Nothing was sent; choose another.",
        "运行时试图用 {other} 代替 {model}。未发送任何请求，请选择其他模型。",
    ),
    "copilot_listing": (
        "GitHub Copilot listed no models ({detail}). Check that GH_TOKEN has Copilot access and "
        "that this server reaches GitHub.",
        "无法获取 GitHub Copilot 的模型列表（{detail}）。请确认 GH_TOKEN 具有 Copilot 权限，"
        "且服务器可以访问 GitHub。",
    ),
    "bad_listing": (
        "{source} did not answer with a list of at most {limit:,} models. Check that the base "
        "URL is complete (often it ends in /v1), or name the models in BYOK_MODELS.",
        "{source} 未返回模型列表（上限 {limit:,} 个）。请确认基础地址完整（通常以 /v1 结尾），"
        "或在 BYOK_MODELS 中填写模型。",
    ),
    "azure_needs_models": (
        "Name the Azure deployments of {source} in BYOK_MODELS.",
        "请在 BYOK_MODELS 中填写 {source} 的 Azure 部署名称。",
    ),
    # Providers
    "unreachable": (
        "{source} could not be reached ({detail}). Check the address, proxy and certificates.",
        "无法连接 {source}（{detail}）。请检查地址、代理和证书。",
    ),
    "refused_key": (
        "{source} refused the credentials ({status}): {words} — Check the key or token.",
        "{source} 拒绝了凭据（{status}）：{words} — 请检查密钥或令牌。",
    ),
    "refused_quota": (
        "{source} reports no credit left ({status}): {words} — Top up, or choose another model.",
        "{source} 提示额度已用完（{status}）：{words} — 请充值或选择其他模型。",
    ),
    "refused_address": (
        "{source} answered {status}: {words} — Check the model's name, BYOK_WIRE_API and the "
        "base URL (often it ends in /v1).",
        "{source} 返回 {status}：{words} — 请检查模型名称、BYOK_WIRE_API 和基础地址"
        "（通常以 /v1 结尾）。",
    ),
    "refused_rate": (
        "{source} is limiting requests ({status}): {words} — Wait a little, then regenerate.",
        "{source} 正在限流（{status}）：{words} — 请稍候再重新生成。",
    ),
    "refused_other": (
        "{source} answered {status}: {words} — Regenerate to try again.",
        "{source} 返回 {status}：{words} — 可重新生成以再次尝试。",
    ),
    "retrying": (
        "The request to {source} failed. Retry {n} of {of}…",
        "请求 {source} 失败，正在重试（{n}/{of}）…",
    ),
    "stream_cut": (
        "The reply of {source} broke off. Continue it, or regenerate.",
        "{source} 的回复中断了。请继续生成或重新生成。",
    ),
    "silent": (
        "Nothing happened for {seconds} seconds (TIMEOUT), so the reply was ended. Try again.",
        "{seconds} 秒内没有任何响应（TIMEOUT），回复已结束。请重试。",
    ),
    "cut_at_limit": (
        "The reply reached its token limit; Continue gets more.",
        "回复已达到 token 上限，可点击“继续生成”。",
    ),
    "no_vision": ("This model cannot see images.", "此模型无法识别图片。"),
    "premium": (
        "Premium requests: {this_reply:g} for this reply, {used} used, {left} left.",
        "高级请求：本次 {this_reply:g}，已用 {used}，剩余 {left}。",
    ),
    # Faults and limits
    "stopped": ("Stopped.", "已停止。"),
    "runtime_died": (
        "The Copilot runtime stopped. The chat is safe; your next message starts it again.",
        "Copilot 运行时已停止。对话不受影响，发送下一条消息即可重新启动。",
    ),
    "runtime_error": (
        "The Copilot runtime reports: {detail} — Regenerate to try again.",
        "Copilot 运行时报告：{detail} — 可重新生成以再次尝试。",
    ),
    "disk_failed": (
        "The pipe could not use its files ({detail}). An admin should check that DATA_DIR and "
        "COPILOTSDK_CONFIG_DIR are writable and not full.",
        "管道无法读写文件（{detail}）。请管理员确认 DATA_DIR 和 COPILOTSDK_CONFIG_DIR 可写且未满。",
    ),
    "unexpected": (
        "The pipe failed ({detail}). Try again; an admin can send /doctor and read the log.",
        "管道出错（{detail}）。请重试；管理员可发送 /doctor 并查看日志。",
    ),
    "too_many_requests": (
        "The agent was paused after {limit} model requests (MAX_REQUESTS_PER_TURN). Send "
        '"continue" to let it go on.',
        "智能体在 {limit} 次模型请求后已暂停（MAX_REQUESTS_PER_TURN）。发送“继续”即可接着执行。",
    ),
    "too_many_messages": (
        "This chat has more than {limit:,} messages. Please start a new one.",
        "此对话已超过 {limit:,} 条消息，请新建对话。",
    ),
    "too_many_tools": (
        "{count:,} tools are selected; the limit is {limit:,}. Deselect some.",
        "已选择 {count:,} 个工具，上限为 {limit:,}。请减少一些。",
    ),
    "empty_message": ("There is no message to answer.", "没有可回复的消息。"),
    "bad_messages": (
        '"messages" must be a list of objects with a role and content.',
        '"messages" 必须是包含 role 和 content 的对象列表。',
    ),
    "bad_part": (
        'Messages can hold text and images, but not "{kind}". Attach it as a file instead.',
        "消息只能包含文本和图片，不支持“{kind}”。请改为以文件形式上传。",
    ),
    "upload_missing": (
        "{name} is gone or is not yours to read, so the agent does not have it.",
        "{name} 已不存在或你无权读取，智能体无法使用它。",
    ),
    "upload_too_large": (
        "{name} is over {limit} MB, so it was not copied to the workspace.",
        "{name} 超过 {limit} MB，未复制到工作区。",
    ),
    # Compaction
    "over_limit": (
        "{size:,} tokens, for a limit of {limit:,}",
        "共 {size:,} 个 token，上限为 {limit:,}",
    ),
    "too_long": (
        "This is too long for the model, and a summary would not help. Shorten or delete the "
        "last message, select fewer tools, or choose a model with a larger window. ({detail})",
        "内容对此模型来说太长，压缩也无济于事。请缩短或删除最后一条消息、减少工具，"
        "或改用窗口更大的模型。（{detail}）",
    ),
    "too_long_off": (
        "This chat is too long for the model. Nothing was summarised, because {valve} is off. "
        'Send "/compact now" to pay for one summary, choose a model with a larger window, '
        "start a new chat, or have {valve} turned on. ({detail})",
        "此对话对模型来说太长。由于 {valve} 已关闭，未进行任何压缩。你可以发送“/compact now”"
        "付费生成一次摘要、改用窗口更大的模型、新建对话，或开启 {valve}。（{detail}）",
    ),
    "tools_fill_window": (
        "The tools and system prompt alone fill this model's window. Turn off "
        "ENABLE_OPENWEBUI_TOOLS or ENABLE_AGENT_TOOLS under Controls > Valves, or choose a model "
        "with a larger window.",
        "仅工具和系统提示词就已占满此模型的窗口。请在“对话高级设置 > Valves”中关闭 "
        "ENABLE_OPENWEBUI_TOOLS 或 ENABLE_AGENT_TOOLS，或改用窗口更大的模型。",
    ),
    "tools_crowd_window": (
        "Tools take {size:,} tokens, so summaries will be frequent; see ENABLE_OPENWEBUI_TOOLS.",
        "工具占用 {size:,} token，压缩会比较频繁；可关闭 ENABLE_OPENWEBUI_TOOLS。",
    ),
    "compact_too_long": (
        'The part to summarise was too long as well. Send "/compact now" again to try a smaller '
        "part. ({detail})",
        "要压缩的部分也太长。请再次发送“/compact now”以压缩较小的部分。（{detail}）",
    ),
    "near_window": (
        'Nearly full: {size:,} of {window:,} tokens. Send "/compact now", or turn on {valve}.',
        "窗口将满：{size:,} / {window:,} token。请发送“/compact now”或开启 {valve}。",
    ),
    "assumed_window": (
        "Assuming a window of {window:,} tokens; BYOK_CONTEXT_WINDOW sets the real one.",
        "暂按 {window:,} token 的窗口处理；可用 BYOK_CONTEXT_WINDOW 设置实际大小。",
    ),
    "compacting": ("Summarising earlier messages…", "正在压缩较早的消息…"),
    "compacted": (
        "Chat summarised: {before:,} → {after:,} tokens.",
        "对话已压缩：{before:,} → {after:,} token。",
    ),
    "kept_messages": (
        "The last {count} messages did not fit into one request and are kept as they are.",
        "最后 {count} 条消息无法放入同一次请求，已原样保留。",
    ),
    "clipped": (
        "A message was too long to summarise whole; its middle was left out.",
        "有一条消息过长，无法完整压缩，已略去其中间部分。",
    ),
    "nothing_to_compact": ("There is nothing new to summarise.", "没有可压缩的新内容。"),
    "no_summary": (
        "The model gave no summary, so the chat is unchanged. Try again.",
        "模型未返回摘要，对话保持不变。请重试。",
    ),
    "summary_failed": ("A summary failed: {detail}", "压缩失败：{detail}"),
    "host_summary_declined": (
        "Open WebUI's own summary was declined, because {valve} is off.",
        "由于 {valve} 已关闭，已拒绝 Open WebUI 自带的压缩。",
    ),
    "by_admin": ("the admin's valve {valve}", "管理员的 {valve}"),
    "by_endpoint": ("this endpoint's entry in BYOK_ENDPOINTS", "BYOK_ENDPOINTS 中此端点的设置"),
    "by_workspace": ("the workspace model's {parameter}", "工作空间模型的 {parameter}"),
    "by_user": ("your own valve {valve}", "你自己的 {valve}"),
    # Tools
    "subagent_working": ("A sub-agent is using {tool}…", "子智能体正在使用 {tool}…"),
    "subagent_truncated": (
        "A sub-agent ran out of room and lost {count} of its own messages.",
        "子智能体的窗口已满，丢弃了它自己的 {count} 条消息。",
    ),
    "question": ("The agent asks", "智能体提问"),
    "confirm_tool": ("Run {tool}?", "运行 {tool}？"),
    "confirm_write": ("Change this file?", "修改此文件？"),
    "confirm_sandboxed": ("Run this command in the sandbox?", "在沙箱中运行此命令？"),
    "confirm_command": (
        "Run this command on the server, with no sandbox?",
        "在服务器上（无沙箱）运行此命令？",
    ),
    # Commands
    "help": (
        "- `/context`: the model, who pays, the window's use and this chat's totals. Free.\n"
        "- `/compact now` or `/compact <what to keep>`: summarise it. One request.\n"
        "- `/doctor`: check the installation (admins). Free.\n"
        "- `/help`: this list.\n\nThe model sees neither these commands nor their answers.",
        "- `/context`：模型、付费方、窗口用量及本对话的累计用量。免费。\n"
        "- `/compact now` 或 `/compact <要保留的重点>`：压缩对话。消耗一次请求。\n"
        "- `/doctor`：检查安装情况（管理员）。免费。\n"
        "- `/help`：显示此列表。\n\n模型看不到这些命令及其回复。",
    ),
    "context": (
        "- **Model**: {model} at {source}\n- **Who pays**: {payer}\n"
        "- **Window**: `{bar}` {percent}%, about {size:,} of {window:,} tokens{assumed}\n"
        "- **Compaction**: {state}, decided by {decided_by}{ignored}{summary}\n\n"
        "| This chat | Requests | Input | Output | Cached | Reasoning |\n|-|-|-|-|-|-|",
        "- **模型**：{model}（{source}）\n- **付费方**：{payer}\n"
        "- **窗口**：`{bar}` {percent}%，约 {size:,} / {window:,} token{assumed}\n"
        "- **压缩**：{state}，由{decided_by} 决定{ignored}{summary}\n\n"
        "| 本对话 | 请求 | 输入 | 输出 | 缓存 | 推理 |\n|-|-|-|-|-|-|",
    ),
    "payer_user": ("you, with your own key", "你（使用自己的密钥）"),
    "payer_admin": ("this server, with the admin's key", "本服务器（使用管理员的密钥）"),
    "window_assumed": (" (assumed; see BYOK_CONTEXT_WINDOW)", "（假定值，见 BYOK_CONTEXT_WINDOW）"),
    "summary_covers": (
        ". A summary stands for the first {count} messages.",
        "。前 {count} 条消息已由摘要代替。",
    ),
    "needs_own_key": (
        " (your own “on” counts only on your own key)",
        "（仅在使用自己的密钥时才能开启）",
    ),
    "check_compaction": ("Compaction", "压缩"),
    "compaction_states": (
        "{official} for official models, {byok} for BYOK.",
        "官方模型：{official}；BYOK：{byok}。",
    ),
    "unknown_window_model": (
        "BYOK_CONTEXT_WINDOW names {model}, which {source} does not list. Check its spelling.",
        "BYOK_CONTEXT_WINDOW 中的 {model} 不在 {source} 的列表中，请检查拼写。",
    ),
    "on": ("on", "开启"),
    "off": ("off", "关闭"),
    "spent_agent": ("Replies", "回复"),
    "spent_subagents": ("Sub-agents", "子智能体"),
    "spent_compaction": ("Summaries", "摘要"),
    "spent_tasks": ("Titles, tags and other tasks", "标题、标签等任务"),
    "spent_total": ("**Total**", "**合计**"),
    "admins_only": ("Only an admin can use /doctor.", "只有管理员可以使用 /doctor。"),
    "check_runtime": ("Runtime", "运行时"),
    "check_copilot": ("Official models", "官方模型"),
    "check_endpoint": ("BYOK", "BYOK"),
    "check_shell": ("Shell", "Shell"),
    "check_copilot_unset": (
        "not used; set GH_TOKEN to add them.",
        "未使用；设置 GH_TOKEN 即可添加。",
    ),
    "check_endpoint_unset": ("BYOK_BASE_URL is not set.", "未设置 BYOK_BASE_URL。"),
    "runtime_works": (
        "{version} with SDK {sdk}, at {path}.",
        "{version}（SDK {sdk}），位于 {path}。",
    ),
    "source_works": ("{source} works. Models listed: {count}.", "{source} 列出了 {count} 个模型。"),
    "azure_unchecked": (
        "{source} is set up. Azure can be checked only by sending a message.",
        "{source} 已配置。Azure 只能通过发送消息来检查。",
    ),
    "shell_off": (
        "nobody has one (SHELL_ACCESS is off).",
        "已对所有人关闭（SHELL_ACCESS 为 off）。",
    ),
    "shell_auto": (
        "everyone has a sandboxed one; its network is {state}.",
        "所有人都使用沙箱 Shell，其网络已{state}。",
    ),
    "shell_unconfined_admins": (
        "unconfined for admins; sandboxed for others, with the network {state}.",
        "管理员不受限制；其他人使用沙箱，其网络已{state}。",
    ),
    "shell_unconfined_everyone": (
        "**unconfined for everyone**: any user can read all of this server's data.",
        "**所有人均不受限制**：任何用户都能读取本服务器的全部数据。",
    ),
    "no_sandbox": (
        "the sandbox does not work here, so {who} To get it, install bubblewrap (for "
        "SANDBOX_NETWORK also slirp4netns and iptables) and allow user namespaces; in Docker, add "
        "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt "
        "systempaths=unconfined`. Then send /doctor again. The test command said: {detail}",
        "沙箱在此不可用，因此{who}如需启用，请安装 bubblewrap（SANDBOX_NETWORK 还需要 slirp4netns "
        "和 iptables）并允许用户命名空间；在 Docker 中请添加 `--security-opt seccomp=unconfined "
        "--security-opt apparmor=unconfined --security-opt systempaths=unconfined`。"
        "之后再次发送 /doctor。测试命令的输出：{detail}",
    ),
    "no_sandbox_auto": (
        "users have no shell and admins confirm each command.",
        "普通用户没有 Shell，管理员需逐条确认命令。",
    ),
    "no_sandbox_unconfined_admins": (
        "users have no shell; admins have an unconfined one.",
        "普通用户没有 Shell，管理员的 Shell 不受限制。",
    ),
}

# ==================================================================================================
# Errors: what can go wrong, and whom it is told to.
# ==================================================================================================

log = logging.getLogger(__name__)


class PipeError(Exception):
    """A failure that the user reads, in their language."""

    def __init__(self, key: str, **values: object) -> None:
        self.text = Text(key, **values)
        super().__init__(self.text.render("en"))


class TooLongError(PipeError):
    """The chat does not fit. `window` is the model's size, where the provider named it."""

    def __init__(self, detail: object, window: int | None = None) -> None:
        super().__init__("too_long", detail=detail)
        self.detail = detail
        self.window = window


class ToolError(Exception):
    """A failure that the model reads, as the result of its tool call."""


# ==================================================================================================
# Request: one call from the host, and what can be told from it.
# ==================================================================================================

Json = dict[str, Any]
HostCallback = Callable[[Json], Awaitable[Any]]
MAX_MESSAGES = 20_000
HOST_SUMMARY_TASK = "context_compaction"


@dataclass(frozen=True, repr=False)
class ChatRequest:
    body: Json
    user: Json = field(default_factory=dict)
    metadata: Json = field(default_factory=dict)
    tools: dict[str, Json] = field(default_factory=dict)
    files: list[Json] = field(default_factory=list)
    task: str | None = None
    http: Any = None
    emit: HostCallback | None = None
    call: HostCallback | None = None

    @property
    def model_id(self) -> str:
        """The id without the function's, which ends at the first dot."""
        return str(self.body.get("model", "")).split(".", 1)[-1]

    @cached_property
    def messages(self) -> list[Json]:
        messages = self.body.get("messages") or []
        if not isinstance(messages, list) or not all(
            isinstance(m, dict) and "role" in m for m in messages
        ):
            raise PipeError("bad_messages")
        if len(messages) > MAX_MESSAGES:
            raise PipeError("too_many_messages", limit=MAX_MESSAGES)
        return messages

    @property
    def typed(self) -> str:
        """The user's latest message as the chat shows it, where the host tells us."""
        content = (self.metadata.get("user_message") or {}).get("content")
        return content if isinstance(content, str) else ""

    @property
    def user_id(self) -> str:
        return str(self.user.get("id") or "anonymous")

    @property
    def is_admin(self) -> bool:
        return self.user.get("role") == "admin"

    @property
    def chat_id(self) -> str:
        return str(self.metadata.get("chat_id") or "")

    @property
    def is_saved(self) -> bool:
        return bool(self.chat_id) and not self.chat_id.startswith(
            ("temporary:", "local:", "channel:")
        )

    @property
    def is_displayed(self) -> bool:
        """Whether the host builds a chat message from our reply. API clients get it raw."""
        return bool(
            self.chat_id
            and self.metadata.get("message_id")
            and not self.task
            and not self.chat_id.startswith("channel:")
        )

    @property
    def has_browser(self) -> bool:
        socket = str(self.metadata.get("session_id") or "")
        attached = bool(self.call and socket) and not socket.startswith("automation:")
        return attached and self.is_displayed

    @property
    def is_unasked_summary(self) -> bool:
        """The host's own compaction, unless the user started it with the host's command."""
        asked = self.http is not None and self.http.url.path.endswith("/compact")
        return self.task == HOST_SUMMARY_TASK and not asked

    @property
    def params(self) -> Json:
        return self.metadata.get("params") or {}

    @property
    def language(self) -> str:
        profile = (self.user.get("settings") or {}).get("ui") or {}
        return str(
            (self.metadata.get("variables") or {}).get("{{USER_LANGUAGE}}")
            or (self.http.headers.get("accept-language") if self.http else None)
            or profile.get("language")
            or "en"
        )


# ==================================================================================================
# Typed input: lists, sizes, switches and addresses, as people really write them.
# ==================================================================================================

SMALLEST_WINDOW = 1_000
SWITCH_WORDS = {
    **dict.fromkeys(("true", "on", "yes", "1"), True),
    **dict.fromkeys(("false", "off", "no", "0"), False),
}


def tidy(text: str) -> str:
    """Undo what keyboards and clipboards add: full-width signs, invisible marks, spaces."""
    return re.sub("[\ufeff\u200b]", "", unicodedata.normalize("NFKC", text)).strip()


def read_list(text: str) -> tuple[str, ...]:
    items = (item.strip(" \"'") for item in re.split(r"[,;、\t\r\n]", tidy(text)))
    return tuple(dict.fromkeys(item for item in items if item))


def read_switch(name: str, value: object) -> bool | None:
    """None means inherit."""
    word = tidy(str(value)).lower()
    if value is None or word in ("", "inherit"):
        return None
    if word not in SWITCH_WORDS:
        raise PipeError("bad_choice", name=name, value=value, choices="on, off, inherit")
    return SWITCH_WORDS[word]


def read_windows(name: str, text: str) -> dict[str, int]:
    """`32k`, or `model=size` pairs. The key "" holds the size for every other model."""
    ungrouped = re.sub(r"(?<=\d)[,_ '](?=\d{3}(?![\w.=:/-]))", "", tidy(text))
    windows: dict[str, int] = {}
    for item in read_list(ungrouped):
        found = re.fullmatch(r"(?:([^=]+?)\s*[=:]\s*)?(\d+(?:\.\d+)?)\s*([km]?)", item.lower())
        size = int(float(found[2]) * {"": 1, "k": 1_000, "m": 1_000_000}[found[3]]) if found else 0
        if not found or size < SMALLEST_WINDOW or windows.setdefault(found[1] or "", size) != size:
            raise PipeError("bad_window", name=name, value=item)
    return windows


def read_json(name: str, text: str) -> object:
    try:
        return json.loads(text.strip().lstrip("\ufeff"))
    except json.JSONDecodeError as error:
        # The text may hold a secret, so name only the place.
        raise PipeError("bad_json", name=name, line=error.lineno, column=error.colno) from None


def read_pairs(name: str, value: object) -> dict[str, str]:
    """A JSON object of names and plain values."""
    if isinstance(value, str):
        value = read_json(name, value) if tidy(value) else {}
    if not isinstance(value, dict) or not all(
        re.fullmatch(r"[\w-]+", key.strip(), re.ASCII)
        and isinstance(item, str | int | float)
        and str(item).strip().isprintable()
        for key, item in value.items()
    ):
        raise PipeError("bad_pairs", name=name)
    return {key.strip(): str(item).strip() for key, item in value.items()}


def read_secret(name: str, text: str) -> str:
    secret = re.sub(r"(?i)^bearer\s+", "", tidy(text).strip("\"'"))
    if not (secret.isascii() and secret.isprintable()):
        raise PipeError("bad_secret", name=name)
    return secret


def read_base_url(name: str, text: str) -> URL:
    """The endpoint's root, also when the address of one of its routes was pasted."""
    try:
        url = URL(tidy(text).strip("\"'"))
    except ValueError:
        raise PipeError("bad_url", name=name) from None
    if url.scheme not in ("http", "https") or not url.host or url.user or url.password:
        raise PipeError("bad_url", name=name)
    root = re.sub(r"(/(chat/completions|responses|messages|models))?/*$", "", url.path)
    return url.with_path(root).with_query(url.query)


# ==================================================================================================
# Valves: every setting that an admin or a user can change.
# ==================================================================================================


def valve(default: object, description: str) -> Any:
    return Field(default=default, description=description)


def secret_valve(description: str) -> Any:
    return Field("", description=description, json_schema_extra={"input": {"type": "password"}})


class ForgivingValves(BaseModel):
    """Values are checked in the chat: the host would hide the reason for a refused save."""

    @field_validator("*", mode="before")
    @classmethod
    def _fold_choices(cls, value: object, info: ValidationInfo) -> object:
        field = cls.model_fields[info.field_name or ""]
        if not isinstance(value, str) or field.annotation is str:
            return value
        return value.strip().lower() or field.default


class AdminValves(ForgivingValves):
    GH_TOKEN: str = secret_valve("GitHub token with Copilot access, for the official models.")
    BYOK_TYPE: Literal["openai", "anthropic", "azure"] = valve(
        "openai", "The dialect that your own endpoint speaks."
    )
    BYOK_BASE_URL: str = valve("", "Your own endpoint, such as `https://api.openai.com/v1`.")
    BYOK_API_KEY: str = secret_valve("Its key. Leave blank for a keyless server (Ollama, vLLM).")
    BYOK_BEARER_TOKEN: str = secret_valve("A bearer token, sent instead of the key.")
    BYOK_MODELS: str = valve(
        "", "Model ids to offer, comma-separated. Blank offers all that the endpoint lists."
    )
    BYOK_WIRE_API: Literal["completions", "responses"] = valve(
        "completions", "The OpenAI or Azure route to use."
    )
    BYOK_CONTEXT_WINDOW: str = valve(
        "", "Window in tokens: `32k`, or `model=size` pairs. Blank reads it from the model list."
    )
    BYOK_HEADERS: str = secret_valve('Extra request headers as JSON: `{"X-Team": "docs"}`.')
    BYOK_AZURE_API_VERSION: str = valve(
        "", "Azure only: a dated `api-version`. Blank uses Azure's v1 API."
    )
    BYOK_ENDPOINTS: str = secret_valve(
        "More endpoints as a JSON list, each with `name`, `base_url` and optionally `type`, "
        "`api_key`, `bearer_token`, `models`, `wire_api`, `context_window`, `headers`, "
        "`azure_api_version`, `infinite_session`."
    )
    ALLOW_USER_ENDPOINTS: bool = valve(
        True, "Let users set their own base URL. This server then sends requests to it."
    )
    LIST_OWN_MODEL: bool = valve(
        False, "List an entry that runs the first model in each user's own `BYOK_MODELS`."
    )
    INFINITE_SESSION: bool = valve(True, "Summarise long chats on official models.")
    INFINITE_SESSION_BYOK: bool = valve(
        False, "Summarise long chats on BYOK models. Each summary is a request on that key."
    )
    COMPACTION_THRESHOLD: float = valve(0.8, "Share of the window at which a summary starts.")
    BUFFER_THRESHOLD: float = valve(0.95, "Share of the window at which the agent waits for it.")
    MAX_REQUESTS_PER_TURN: int = valve(
        200, "Model requests that one message may cause before the agent is paused. 0: no limit."
    )
    MAX_MULTIPLIER: float = valve(1.0, "Hide and refuse official models that cost more than this.")
    EXCLUDE_KEYWORDS: str = valve(
        "", "Hide and refuse models whose id or name holds one of these, comma-separated."
    )
    MODEL_CACHE_TTL: int = valve(3600, "Seconds to keep a model list. 0 fetches it every time.")
    REASONING_EFFORT: Literal["low", "medium", "high", "xhigh"] = valve(
        "medium", "Thinking depth for official models that support it."
    )
    SHOW_THINKING: bool = valve(True, "Show the model's reasoning, unless a user chooses.")
    SHELL_ACCESS: Literal["auto", "off", "unconfined_admins", "unconfined_everyone"] = valve(
        "auto",
        "`auto`: a sandboxed shell for everyone; where the sandbox does not work, only admins "
        "get a shell and confirm each command. Send `/doctor` in a chat to see which applies.",
    )
    SANDBOX_NETWORK: bool = valve(
        False, "Let the sandboxed shell use the network. Installed packages persist per user."
    )
    ENABLE_AGENT_TOOLS: bool = valve(
        True, "Offer the workspace, shell, sub-agents and skills. Off makes a plain chat."
    )
    ENABLE_OPENWEBUI_TOOLS: bool = valve(True, "Offer Open WebUI's Python and built-in tools.")
    ENABLE_OPENAPI_SERVER: bool = valve(True, "Offer the chat's OpenAPI tool servers.")
    ENABLE_MCP_SERVER: bool = valve(True, "Offer the chat's MCP servers.")
    ENABLE_OPENWEBUI_SKILLS: bool = valve(True, "Offer Open WebUI's skills and `manage_skills`.")
    DISABLED_SKILLS: str = valve("", "Names of skills to withhold, comma-separated.")
    TIMEOUT: int = valve(300, "Seconds of silence after which a reply is given up. 0: never.")
    DEBUG: bool = valve(False, "Log each message's route, gate decision and timings.")
    LOG_LEVEL: str = valve("error", "The runtime's own: none, error, warning, info, debug or all.")
    CUSTOM_ENV_VARS: str = secret_valve(
        "JSON object of variables for the runtime. **The agent's shell can read them.**"
    )
    COPILOT_CLI_PATH: str = valve(
        "", "The runtime's executable. Blank: the variable of this name, else a download."
    )
    COPILOTSDK_CONFIG_DIR: str = valve("", "Folder for state. Blank: `DATA_DIR/.copilot`.")
    OPENWEBUI_SKILLS_SHARED_DIR: str = valve(
        "", "Skills on disk, under `shared/`. Blank: `DATA_DIR/cache/copilot-openwebui-skills`."
    )


class PersonalValves(ForgivingValves):
    GH_TOKEN: str = secret_valve("Your GitHub token: official models then use your own quota.")
    BYOK_TYPE: Literal["", "openai", "anthropic", "azure"] = valve("", "Your endpoint's dialect.")
    BYOK_BASE_URL: str = valve("", "Your own endpoint. It never receives the admin's key.")
    BYOK_API_KEY: str = secret_valve("Your own key.")
    BYOK_BEARER_TOKEN: str = secret_valve("Your bearer token, sent instead of the key.")
    BYOK_MODELS: str = valve(
        "", 'On your own key: the models to allow. The entry "My own model" runs the first.'
    )
    BYOK_WIRE_API: Literal["", "completions", "responses"] = valve("", "Your OpenAI route.")
    BYOK_CONTEXT_WINDOW: str = valve("", "On your own key: `32k`, or `model=size` pairs.")
    BYOK_HEADERS: str = secret_valve("On your own key: extra request headers as JSON.")
    BYOK_AZURE_API_VERSION: str = valve("", "On your own Azure key: a dated `api-version`.")
    INFINITE_SESSION: Literal["inherit", "on", "off"] = valve(
        "inherit", "Summarise long chats on official models. `on` needs your own token."
    )
    INFINITE_SESSION_BYOK: Literal["inherit", "on", "off"] = valve(
        "inherit", "Summarise long chats on BYOK models. `on` needs your own key."
    )
    MAX_MULTIPLIER: float | None = valve(None, "A lower price ceiling than the admin's.")
    EXCLUDE_KEYWORDS: str = valve("", "More keywords of models to refuse.")
    REASONING_EFFORT: Literal["", "low", "medium", "high", "xhigh"] = valve(
        "", "Thinking depth for official models."
    )
    SHOW_THINKING: bool = valve(True, "Show the model's reasoning. Unset, the admin decides.")
    ENABLE_AGENT_TOOLS: bool = valve(True, "Turn off to withhold the agent's own tools.")
    ENABLE_OPENWEBUI_TOOLS: bool = valve(True, "Turn off to withhold Python and built-in tools.")
    ENABLE_OPENAPI_SERVER: bool = valve(True, "Turn off to withhold OpenAPI tool servers.")
    ENABLE_MCP_SERVER: bool = valve(True, "Turn off to withhold MCP servers.")
    ENABLE_OPENWEBUI_SKILLS: bool = valve(True, "Turn off to withhold Open WebUI's skills.")
    DISABLED_SKILLS: str = valve("", "More skills to withhold.")
    DEBUG: bool = valve(False, "Log your messages' route, gate decision and timings.")


# ==================================================================================================
# Endpoints: where a BYOK request goes, and with whose credentials.
# ==================================================================================================

ENDPOINT_FIELDS = (
    *("type", "wire_api", "base_url", "api_key", "bearer_token", "headers"),
    *("models", "context_window", "azure_api_version"),
)
WIRE_PATHS = {"completions": "chat/completions", "responses": "responses", "anthropic": "messages"}


@dataclass(frozen=True)
class Endpoint:
    name: str  # blank for the one that the single-endpoint valves describe
    dialect: str
    wire: str
    root: URL = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    models: tuple[str, ...]
    windows: dict[str, int]
    azure_api_version: str
    compaction: bool | None
    is_users_own: bool

    @property
    def label(self) -> str:
        return self.name or self.root.host_port_subcomponent or ""

    @property
    def secrets(self) -> list[str]:
        values = [*self.headers.values(), *self.root.query.values()]
        return [value.removeprefix("Bearer ") for value in values]

    def url(self, path: str) -> URL:
        return self.root.joinpath(path, encoded=True).with_query(self.root.query)

    def inference_url(self, model: str) -> URL:
        path = WIRE_PATHS[self.wire]
        if self.dialect != "azure":
            return self.url(path)
        if not self.azure_api_version:
            return self.url(f"openai/v1/{path}").without_query_params("api-version")
        if self.wire == "completions":
            path = f"deployments/{quote(model, safe='')}/{path}"
        return self.url(f"openai/{path}").update_query({"api-version": self.azure_api_version})


def read_choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    choice = tidy(str(value or choices[0])).lower()
    if choice not in choices:
        raise PipeError("bad_choice", name=name, value=value, choices=", ".join(choices))
    return choice


def field_text(value: object) -> str:
    """In JSON, a valve's comma-separated text may also be written as a list or an object."""
    if isinstance(value, dict):
        return "\n".join(f"{key}={item}" for key, item in value.items())
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value or "")


def build_endpoint(fields: Json, name: str = "", *, is_users_own: bool = False) -> Endpoint:
    def label(key: str) -> str:
        return f"BYOK_ENDPOINTS ({name}: {key})" if name else f"BYOK_{key.upper()}"

    text = {key: field_text(fields.get(key)) for key in ENDPOINT_FIELDS}
    dialect = read_choice(label("type"), text["type"], ("openai", "anthropic", "azure"))
    wire = read_choice(label("wire_api"), text["wire_api"], ("completions", "responses"))
    root = read_base_url(label("base_url"), text["base_url"])
    if dialect == "anthropic":
        root = root.with_path(root.path.rstrip("/").removesuffix("/v1") + "/v1", keep_query=True)
    if dialect == "azure":
        root = root.with_path(re.sub(r"/openai(/.*)?$", "", root.path), keep_query=True)

    headers = {}
    if token := read_secret(label("bearer_token"), text["bearer_token"]):
        headers["authorization"] = f"Bearer {token}"
    elif key := read_secret(label("api_key"), text["api_key"]):
        header = {"anthropic": "x-api-key", "azure": "api-key"}.get(dialect)
        headers[header or "authorization"] = key if header else f"Bearer {key}"
    extra = read_pairs(label("headers"), fields.get("headers") or {})
    return Endpoint(
        name=name,
        dialect=dialect,
        wire="anthropic" if dialect == "anthropic" else wire,
        root=root,
        headers=headers | {header.lower(): value for header, value in extra.items()},
        models=read_list(text["models"]),
        windows=read_windows(label("context_window"), text["context_window"]),
        azure_api_version=tidy(text["azure_api_version"]) or root.query.get("api-version", ""),
        compaction=read_switch(label("infinite_session"), fields.get("infinite_session")),
        is_users_own=is_users_own,
    )


def filled_fields(valves: AdminValves | PersonalValves) -> Json:
    values = {key: getattr(valves, f"BYOK_{key.upper()}") for key in ENDPOINT_FIELDS}
    return {key: value for key, value in values.items() if tidy(value)}


def main_endpoint(admin: AdminValves, user: PersonalValves) -> Endpoint | None:
    """The admin's endpoint as this user's valves change it. Credentials are never mixed."""
    shared, own = filled_fields(admin), filled_fields(user)
    dialect = {key: (shared | own).get(key) for key in ("type", "wire_api")}
    if "base_url" in own:
        personal = build_endpoint(own | dialect, is_users_own=True)
        if "base_url" not in shared or personal.root != build_endpoint(shared).root:
            if not admin.ALLOW_USER_ENDPOINTS:
                raise PipeError("user_endpoints_off")
            return personal
    if "base_url" not in shared:
        return None
    if own.keys() & {"api_key", "bearer_token"}:
        kept = shared.keys() & {"base_url", "context_window", "azure_api_version"}
        return build_endpoint({key: shared[key] for key in kept} | own | dialect, is_users_own=True)
    return build_endpoint(shared | dialect)


def named_endpoint_fields(admin: AdminValves) -> dict[str, Json]:
    """Unbuilt, so that a mistake in one endpoint leaves the others working."""
    listed = read_json("BYOK_ENDPOINTS", admin.BYOK_ENDPOINTS) if tidy(admin.BYOK_ENDPOINTS) else []
    named: dict[str, Json] = {}
    for entry in listed if isinstance(listed, list) else [listed]:
        pairs = entry.items() if isinstance(entry, dict) else ()
        fields = {key.strip().lower().removeprefix("byok_"): value for key, value in pairs}
        name = tidy(str(fields.pop("name", None) or "")).lower()
        if not re.fullmatch(r"[\w .-]+", name) or name in named:
            raise PipeError("bad_endpoint_name")
        if unknown := fields.keys() - {*ENDPOINT_FIELDS, "infinite_session"}:
            choices = ", ".join(("name", *ENDPOINT_FIELDS, "infinite_session"))
            raise PipeError(
                "bad_choice", name="BYOK_ENDPOINTS", value=min(unknown), choices=choices
            )
        named[name] = fields
    return named


# ==================================================================================================
# Host: Open WebUI's data folder, models, chats and files. Imported only when it is there.
# ==================================================================================================

OLDEST_HOST = (0, 10, 2)


def host_env() -> Any:
    """The host's settings module; None when the pipe runs as a plain library."""
    return sys.modules.get("open_webui.env")


def host_is_at_least(*version: int) -> bool:
    numbers = re.findall(r"\d+", host_env().VERSION) if host_env() else []
    return tuple(map(int, numbers)) >= version


def require_recent_host() -> None:
    if host_env() and not host_is_at_least(*OLDEST_HOST):
        needed = ".".join(map(str, OLDEST_HOST))
        raise PipeError("old_host", found=host_env().VERSION, needed=needed)


def host_unloaded(pipe: object) -> bool:
    """The host has no unload hook, but saving or deleting a function drops it from its cache."""
    main = sys.modules.get("open_webui.main")
    return main is not None and pipe not in main.app.state.FUNCTIONS.values()


def host_data_dir() -> Path:
    if host_env():
        return Path(host_env().DATA_DIR)
    return Path(os.environ.get("DATA_DIR") or Path.home() / ".copilot-sdk-pipe").absolute()


def host_private_paths() -> list[Path]:
    """Where the host keeps secrets and user data, besides its environment."""
    paths = [host_data_dir(), Path.cwd() / ".webui_secret_key", Path.cwd() / ".env"]
    return [*paths, Path(host_env().BASE_DIR) / ".env"] if host_env() else paths


def host_tls() -> ssl.SSLContext | bool:
    return host_env().AIOHTTP_CLIENT_SESSION_SSL if host_env() else True


async def host_user(request: ChatRequest) -> Any:
    from open_webui.models.users import Users

    return await Users.get_user_by_id(request.user_id)


@dataclass(frozen=True)
class WorkspaceModel:
    parameters: Json
    by_admin: bool


async def host_workspace_model(request: ChatRequest) -> WorkspaceModel | None:
    """The stored row. The request's own parameters are no evidence: any user can set them."""
    from open_webui.models.models import Models
    from open_webui.models.users import Users

    chosen = request.metadata.get("model_id") or (request.metadata.get("model") or {}).get("id")
    for model_id in filter(None, (chosen, request.body["model"])):
        row = await Models.get_model_by_id(model_id)
        if row and request.body["model"] in (row.id, row.base_model_id):
            owner = await Users.get_user_by_id(row.user_id)
            parameters = row.params.model_dump()
            parameters.update(parameters.pop("custom_params", None) or {})
            return WorkspaceModel(parameters, bool(owner and owner.role == "admin"))
    return None


async def host_base_model_ids() -> set[str]:
    """Our model ids that workspace models are built on."""
    if not host_env():
        return set()
    from open_webui.models.models import Models

    ours = re.sub(r"^function_|_[0-9a-f]{32}$", "", __name__) + "."
    bases = (row.base_model_id or "" for row in await Models.get_all_models())
    return {base.removeprefix(ours) for base in bases if base.startswith(ours)}


async def host_lost_chat(chat_id: str) -> bool:
    if not host_env():
        return False
    from open_webui.models.chats import Chats

    # Unlike get_chat_by_id, this raises when the database fails instead of answering None.
    return await Chats.get_chat_title_by_id(chat_id) is None


async def host_save_tasks(request: ChatRequest, tasks: list[Json]) -> None:
    if host_env() and request.is_saved:
        from open_webui.models.chats import Chats

        await Chats.update_chat_tasks_by_id(request.chat_id, tasks)


async def host_save_usage(request: ChatRequest, usage: Json) -> None:
    """For a stopped reply, whose last chunk the host no longer reads."""
    if host_env() and request.is_saved and request.is_displayed:
        from open_webui.models.chats import Chats

        place = (request.chat_id, request.metadata["message_id"])
        await Chats.upsert_message_to_chat_by_id_and_message_id(*place, {"usage": usage})


async def host_upload(request: ChatRequest, file_id: str) -> tuple[str, Path] | None:
    """The name and local path of an upload, if this user may read it."""
    from open_webui.models.files import Files
    from open_webui.storage.provider import Storage
    from open_webui.utils.access_control.files import has_access_to_file

    file = await Files.get_file_by_id(file_id)
    if not file or not file.path:
        return None
    if not (
        file.user_id == request.user_id
        or request.is_admin
        or await has_access_to_file(file_id, "read", await host_user(request))
    ):
        return None
    path = await asyncio.to_thread(Storage.get_file, file.path)
    return (file.meta or {}).get("name") or file.filename, Path(path)


async def host_store_file(request: ChatRequest, name: str, content: BinaryIO) -> str:
    from fastapi import UploadFile
    from open_webui.models.chats import Chats
    from open_webui.routers.files import upload_file_handler
    from starlette.datastructures import Headers

    kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
    upload = UploadFile(content, filename=name, headers=Headers({"content-type": kind}))
    stored = await upload_file_handler(
        request.http, file=upload, metadata={}, process=False, user=await host_user(request)
    )
    if request.is_saved and request.is_displayed:
        message_id = request.metadata["message_id"]
        await Chats.insert_chat_files(request.chat_id, message_id, [stored.id], request.user_id)
    return str(stored.id)


async def host_tool_result(
    request: ChatRequest, name: str, tool: Json, result: object
) -> tuple[str, list[Json], list[str]]:
    """A tool's result as text, files and embeds."""
    from open_webui.utils.middleware import process_tool_result

    kind, in_browser, user = tool.get("type", ""), tool.get("direct"), await host_user(request)
    text, files, embeds = await process_tool_result(
        request.http, name, result, kind, bool(in_browser), request.metadata, user
    )
    return text or "", files, embeds


# ==================================================================================================
# Settings: the one place where the admin's, the workspace model's and the user's are merged.
# ==================================================================================================

STATE_VERSION = 1
UPSTREAM_DATA_DIR = "/app/backend/data"


def parameter_name(key: str) -> str:
    return tidy(key).lower().replace("-", "_").replace(" ", "_")


def folder_valve(value: str, default: str) -> Path:
    """Upstream stored its Docker paths as values, also on hosts that are not in Docker."""
    text = value.strip().rstrip("/")
    if text in ("", f"{UPSTREAM_DATA_DIR}/{default}"):
        text = default
    return host_data_dir() / Path(text).expanduser()


@dataclass(frozen=True, repr=False)
class Settings:
    admin: AdminValves
    user: PersonalValves = field(default_factory=PersonalValves)
    workspace_model: WorkspaceModel | None = None

    @property
    def github_token(self) -> str:
        own = read_secret("GH_TOKEN", self.user.GH_TOKEN)
        return own or read_secret("GH_TOKEN", self.admin.GH_TOKEN)

    @property
    def has_own_github_token(self) -> bool:
        return bool(tidy(self.user.GH_TOKEN))

    @property
    def max_multiplier(self) -> float:
        ceilings = (self.admin.MAX_MULTIPLIER, self.user.MAX_MULTIPLIER)
        return min(ceiling for ceiling in ceilings if ceiling is not None)

    @property
    def excluded_keywords(self) -> tuple[str, ...]:
        return read_list(f"{self.admin.EXCLUDE_KEYWORDS},{self.user.EXCLUDE_KEYWORDS}".lower())

    @property
    def disabled_skills(self) -> tuple[str, ...]:
        return read_list(f"{self.admin.DISABLED_SKILLS},{self.user.DISABLED_SKILLS}".lower())

    @property
    def reasoning_effort(self) -> str:
        return self.user.REASONING_EFFORT or self.admin.REASONING_EFFORT

    @property
    def show_thinking(self) -> bool:
        chose = "SHOW_THINKING" in self.user.model_fields_set
        return (self.user if chose else self.admin).SHOW_THINKING

    @property
    def debug(self) -> bool:
        return self.admin.DEBUG or self.user.DEBUG

    @property
    def pipe_dir(self) -> Path:
        return folder_valve(self.admin.COPILOTSDK_CONFIG_DIR, ".copilot") / "pipe"

    @property
    def state_dir(self) -> Path:
        return self.pipe_dir / f"v{STATE_VERSION}"

    @property
    def skills_dir(self) -> Path:
        default = "cache/copilot-openwebui-skills"
        return folder_valve(self.admin.OPENWEBUI_SKILLS_SHARED_DIR, default) / "shared"

    def allows(self, switch: str) -> bool:
        """A user can narrow an ENABLE_* valve, not widen it."""
        return bool(getattr(self.admin, switch) and getattr(self.user, switch))

    def endpoint(self, name: str) -> Endpoint | None:
        if not name:
            return main_endpoint(self.admin, self.user)
        fields = named_endpoint_fields(self.admin).get(name)
        return None if fields is None else build_endpoint(fields, name)


async def load_settings(admin: AdminValves, request: ChatRequest) -> Settings:
    # The host copies a workspace model's parameters into the body, so most chats need no query.
    overridden = any(parameter_name(key).startswith("infinite_session") for key in request.body)
    return Settings(
        admin,
        request.user.get("valves") or PersonalValves(),
        await host_workspace_model(request) if overridden and host_env() else None,
    )


# ==================================================================================================
# Route: what a model id means. The id alone decides between Copilot and an endpoint.
# ==================================================================================================

OFFICIAL_PREFIXES = ("github_copilot_sdk-", "copilotsdk-", "copilot - ", "copilot-")
PLACEHOLDER_IDS = ("no_credentials", "warming_up", "none", "own_model")
NAMED_ID = re.compile(r"byok:([^/]*)/(.+)")
EFFORT_ORDER = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
OUTPUT_RESERVE = 8_192


def prompt_limit(window: int) -> int:
    """The part of a window that the chat may fill; the rest is room for the answer."""
    return window - min(OUTPUT_RESERVE, window // 4)


@dataclass(frozen=True)
class Model:
    id: str
    name: str = ""
    window: int | None = None
    multiplier: float | None = None
    token_prices: Json = field(default_factory=dict)
    efforts: tuple[str, ...] = ()
    sees_images: bool = True
    runtime_id: str = ""  # what the runtime must be asked for


@dataclass(frozen=True)
class Route:
    model: Model
    endpoint: Endpoint | None  # None for an official model
    is_users_own: bool
    github_token: str = field(default="", repr=False)

    @property
    def is_byok_model(self) -> bool:
        return self.endpoint is not None

    @property
    def label(self) -> str:
        return self.endpoint.label if self.endpoint else "GitHub Copilot"

    @property
    def secrets(self) -> list[str]:
        return self.endpoint.secrets if self.endpoint else [self.github_token]

    @property
    def limit(self) -> int | None:
        """Copilot lists a prompt limit; other endpoints list the whole window."""
        window = self.model.window
        return prompt_limit(window) if window and self.is_byok_model else window

    def effort(self, wanted: str) -> str | None:
        """The deepest supported level that is not above the wanted one, else the lightest."""
        supported = [level for level in EFFORT_ORDER if level in self.model.efforts]
        if not supported or wanted not in EFFORT_ORDER:
            return None
        within = EFFORT_ORDER[: EFFORT_ORDER.index(wanted) + 1]
        return next((level for level in reversed(supported) if level in within), supported[0])


def is_byok_model(model_id: str) -> bool:
    return not model_id.startswith(OFFICIAL_PREFIXES)


def official_name(model_id: str) -> str:
    prefix = next(prefix for prefix in OFFICIAL_PREFIXES if model_id.startswith(prefix))
    return model_id.removeprefix(prefix)


def byok_id(endpoint_name: str, model: str) -> str:
    """Verbatim, as upstream has it, unless that would read as another kind of id."""
    plain = is_byok_model(model) and model not in PLACEHOLDER_IDS and not NAMED_ID.match(model)
    return model if plain and not endpoint_name else f"byok:{endpoint_name}/{model}"


def split_byok_id(model_id: str) -> tuple[str, str]:
    named = NAMED_ID.fullmatch(model_id)
    return (named[1], named[2]) if named else ("", model_id)


def official_label(model: Model) -> str:
    name = f"copilotsdk-{model.id}"
    if model.multiplier is not None:
        return f"{name} ({model.multiplier}x)" if model.multiplier else f"🔥 {name} (0x)"
    prices = model.token_prices.get("default") or {}
    if not {"input_price", "output_price"} <= prices.keys():
        return f"{name} (price not listed)"
    batch = f"{model.token_prices.get('batch_size', 1):,}".replace(",000,000", "M")
    return f"{name} ({prices['input_price']:g} in, {prices['output_price']:g} out per {batch})"


def objection(settings: Settings, model: Model) -> PipeError | None:
    """Why a model is neither listed nor run, if there is a reason."""
    if (model.multiplier or 0) > settings.max_multiplier:
        return PipeError(
            "too_costly", model=model.id, cost=model.multiplier, ceiling=settings.max_multiplier
        )
    for keyword in settings.excluded_keywords:
        if keyword in model.id.lower() or keyword in model.name.lower():
            return PipeError("excluded", model=model.id, keyword=keyword)
    return None


# ==================================================================================================
# Compaction policy: the only place that decides whether a chat may be summarised.
# ==================================================================================================

ASSUMED_WINDOW = 128_000
UNLIMITED_WINDOW = 1_000_000_000


@dataclass(frozen=True)
class CompactionPolicy:
    enabled: bool
    decided_by: Text
    valve: str
    start_at: float
    wait_at: float
    limit: int  # tokens that a prompt may hold, known or assumed

    @property
    def runtime_limit(self) -> int:
        """The runtime compacts and truncates near its limit whatever `enabled` says."""
        return self.limit if self.enabled else UNLIMITED_WINDOW

    @property
    def infinite_sessions(self) -> InfiniteSessionConfig:
        return {
            "enabled": self.enabled,
            "background_compaction_threshold": self.start_at if self.enabled else 1.0,
            "buffer_exhaustion_threshold": self.wait_at if self.enabled else 1.0,
        }


def read_thresholds(settings: Settings) -> tuple[float, float]:
    start_at, wait_at = settings.admin.COMPACTION_THRESHOLD, settings.admin.BUFFER_THRESHOLD
    if not 0 < start_at < wait_at <= 1:
        raise PipeError("bad_thresholds", start=start_at, wait=wait_at)
    return start_at, wait_at


def decide_compaction(settings: Settings, route: Route) -> CompactionPolicy:
    """The most specific choice wins, but only the payer's side can say yes."""
    start_at, wait_at = read_thresholds(settings)
    valve = "INFINITE_SESSION_BYOK" if route.is_byok_model else "INFINITE_SESSION"
    choices: list[tuple[str, bool | None, bool]] = []  # who, what, whether they may say yes
    if route.endpoint:
        choices.append(("by_endpoint", route.endpoint.compaction, True))
    if model := settings.workspace_model:
        parameters = {parameter_name(key): value for key, value in model.parameters.items()}
        choice = read_switch(valve.lower(), parameters.get(valve.lower()))
        choices.append(("by_workspace", choice, model.by_admin))
    choices.append(
        ("by_user", read_switch(valve, getattr(settings.user, valve)), route.is_users_own)
    )

    source, enabled = "by_admin", bool(getattr(settings.admin, valve))
    for who, choice, may_enable in choices:
        if choice is not None and (may_enable or not choice):
            source, enabled = who, choice
    decided_by = Text(source, valve=valve, parameter=valve.lower())
    limit = route.limit or prompt_limit(ASSUMED_WINDOW)
    return CompactionPolicy(enabled, decided_by, valve, start_at, wait_at, limit)


# ==================================================================================================
# SessionConfig: one typed value, used unchanged whenever a session is opened or resumed.
# ==================================================================================================

# The gateway puts in the real address and key. The stand-in key must not be blank, nor the type
# "azure": the runtime would then ask the cloud for this server's own identity token.
STAND_IN_PROVIDER = {"name": "byok", "base_url": "https://byok.invalid", "api_key": "stand-in"}
BUILTIN_AGENTS = [
    "explore",
    "task",
    "general-purpose",
    "code-review",
    "research",
    "security-review",
]
# The built-in agents choose models of their own; this one inherits the chat's.
HELPER_AGENT = {
    "name": "helper",
    "description": "Does one self-contained task with your tools.",
    "prompt": "Do the task that you are given, then report the result briefly.",
}


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json


@dataclass(frozen=True)
class Equipment:
    """What the agent is given to work with."""

    workspace: Path | None = None
    builtin_tools: tuple[str, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    sandbox: Json | None = field(default=None, repr=False)
    shell_setup: str = ""

    @property
    def needs_vetting(self) -> bool:
        """A sandbox checks paths itself, and the hook would slow every turn."""
        return "view" in self.builtin_tools and not self.sandbox


class SessionOptions(TypedDict, total=False):
    model: str
    providers: list[Any]
    models: list[Any]
    github_token: str
    reasoning_effort: Any
    capi: Any
    infinite_sessions: Any


@dataclass(frozen=True)
class SessionConfig:
    options: SessionOptions = field(repr=False)
    equipment: Equipment
    # Left out of comparisons: a live session can take a new one.
    system_prompt: str = field(compare=False, repr=False)


def build_session_config(
    route: Route, policy: CompactionPolicy, effort: str, system_prompt: str, equipment: Equipment
) -> SessionConfig:
    options: SessionOptions = {"infinite_sessions": policy.infinite_sessions}
    if endpoint := route.endpoint:
        anthropic = endpoint.wire == "anthropic"
        dialect = {"type": "anthropic"} if anthropic else {"wire_api": endpoint.wire}
        # Only a named provider's limits override what the runtime knows of a model's name.
        limits = dict.fromkeys(
            ("max_prompt_tokens", "max_context_window_tokens"), policy.runtime_limit
        )
        options["providers"] = [{**STAND_IN_PROVIDER, "type": "openai", **dialect}]
        options["models"] = [{"id": route.model.id, "provider": "byok", **limits}]
        options["model"] = f"byok/{route.model.id}"
    else:
        options["model"] = route.model.runtime_id
        options["github_token"] = route.github_token
        options["reasoning_effort"] = route.effort(effort)
        options["capi"] = {"enable_web_socket_responses": False}  # they would bypass the gateway
    return SessionConfig(options, equipment, system_prompt)


# ==================================================================================================
# Agent tool: a tool that the pipe runs for the model.
# ==================================================================================================

STRING = {"type": "string"}
BOOLEAN = {"type": "boolean"}


@dataclass(frozen=True)
class ToolOutput:
    text: str
    images: tuple[str, ...] = ()


@dataclass(frozen=True)
class AgentTool:
    spec: ToolSpec
    run: Callable[[Json], Awaitable[ToolOutput]]
    needs_approval: bool = True  # when the chat is in the host's "ask" mode


def object_schema(*required: str, **properties: object) -> Json:
    return {"type": "object", "properties": properties, "required": list(required)}


def choice_schema(*choices: str) -> Json:
    return {**STRING, "enum": list(choices)}


# ==================================================================================================
# Bursts: text deltas that arrive together are handed to the runtime as one.
#
# Each delta costs two events through the SDK, on the host's event loop. Nothing is held back: only
# what a single read returned is joined.
# ==================================================================================================

EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
ONE_DATA_LINE = re.compile(rb"(event: ?[\w.]+\r?\n)?data: ?(\{.*\})\r?\n\r?\n")


def text_slot(event: Any) -> tuple[object, Json, str] | None:
    """For an event that only adds text: which text it adds to, and where it holds it."""
    match event:
        case {"choices": [{"delta": {"content": str()} as delta} as choice]}:
            others = (value for key, value in delta.items() if key not in ("content", "role"))
            if not (any(others) or choice.get("finish_reason") or event.get("usage")):
                return choice.get("index"), delta, "content"
        case {"type": "content_block_delta", "delta": {"type": "text_delta", "text": str()}}:
            return event.get("index"), event["delta"], "text"
        case {"type": "response.output_text.delta", "delta": str()}:
            return (event.get("output_index"), event.get("content_index")), event, "delta"
    return None


class BurstJoiner:
    def __init__(self) -> None:
        self.unfinished = b""

    def join(self, chunk: bytes) -> bytes:
        *events, self.unfinished = EVENT_END.split(self.unfinished + chunk)
        if len(events) < 2:
            return b"".join(events)
        joined: list[Any] = []  # untouched bytes, or (event line, event, slot) to add text to
        for raw in events:
            found = ONE_DATA_LINE.fullmatch(raw)
            try:
                event = json.loads(found[2]) if found else None
            except ValueError:  # the runtime's to judge
                event = None
            if not found or not (slot := text_slot(event)):
                joined.append(raw)
            elif joined and isinstance(joined[-1], tuple) and joined[-1][2][0] == slot[0]:
                joined[-1][2][1][slot[2]] += slot[1][slot[2]]
            else:
                joined.append((found[1] or b"", event, slot))
        return b"".join(
            b"%sdata: %s\n\n" % (item[0], json.dumps(item[1]).encode())
            if isinstance(item, tuple)
            else item
            for item in joined
        )


# ==================================================================================================
# History: the visible chat as plain messages, and a digest of each of its prefixes.
# ==================================================================================================

IMAGE_TOKENS = 1_000
# Before 0.12 the page refuses every further message after an error in a reply without text.
BLANK_REPLY = "\u200b"
COMMAND = re.compile(r"[/／](?:(context|help|doctor)|(compact)(?:\s+(.*))?)", re.I | re.S)
ATTACHED_FILES = re.compile(r"<attached_files>.*?</attached_files>\s*", re.S)
IMAGE_URL = re.compile(r"data:(image/[\w.+-]+)[^,]*;base64,")


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: Json


def call_arguments(arguments: object) -> Json:
    """Some tools take bare text, but a card and most providers need an object."""
    return arguments if isinstance(arguments, dict) else {"input": arguments} if arguments else {}


@dataclass(frozen=True)
class Message:
    role: str  # user, assistant or tool
    text: str = ""
    images: tuple[str, ...] = ()
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    # What the next turn will show of a message that the host added retrieved text to.
    shown_as: str | None = None

    @property
    def tokens(self) -> int:
        """A guess that errs on the large side."""
        size = len(self.text.encode()) + sum(len(str(call.arguments)) for call in self.calls)
        return size // 3 + IMAGE_TOKENS * len(self.images) + 4


@dataclass
class History:
    system: str = ""
    messages: list[Message] = field(default_factory=list)
    digests: list[str] = field(default_factory=lambda: [""])  # digests[n] covers messages[:n]

    def extend(self, messages: Iterable[Message]) -> None:
        for message in messages:
            text = message.text if message.shown_as is None else message.shown_as
            calls = [(call.name, call.arguments) for call in message.calls]
            facts = [self.digests[-1], message.role, text.strip(), message.images, calls]
            self.messages.append(message)
            self.digests.append(hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32])


def content_parts(content: object) -> tuple[str, tuple[str, ...]]:
    """Text and images. An image that is only an address stays text: we fetch nothing."""
    if not isinstance(content, list):
        return well_formed(str(content or "")), ()
    texts, images = [], []
    for part in (p if isinstance(p, dict) else {"text": str(p)} for p in content):
        image = part.get("image_url") or ""
        url = image.get("url", "") if isinstance(image, dict) else image
        if IMAGE_URL.match(url):
            images.append(url)
        elif text := part.get("text") or url:
            texts.append(text)
        elif part.get("type") not in ("text", "input_text", "output_text"):
            raise PipeError("bad_part", kind=part.get("type"))
    return well_formed("\n".join(texts)), tuple(images)


def well_formed(text: str) -> str:
    """A browser can send half of an emoji, which the runtime's JSON parser rejects."""
    return text.encode(errors="replace").decode()


def read_call(call: Json) -> Call:
    function = call.get("function") or {}
    given = function.get("arguments")
    try:
        arguments = json.loads(given) if isinstance(given, str) else given
    except json.JSONDecodeError:
        arguments = given
    return Call(str(call.get("id")), str(function.get("name")), call_arguments(arguments))


def typed_text(request: ChatRequest, text: str) -> str:
    """The last message without what the host put around it for this turn alone."""
    typed: object = request.typed
    if not typed and request.metadata.get("sources"):
        typed = request.metadata.get("base_user_prompt")
    return typed if isinstance(typed, str) and typed and typed in text else text


def match_command(text: str) -> tuple[str, str] | None:
    found = COMMAND.fullmatch(ATTACHED_FILES.sub("", text).strip())
    return ((found[1] or found[2]).lower(), (found[3] or "").strip()) if found else None


def read_command(request: ChatRequest) -> tuple[str, str] | None:
    """The command and its argument, if the last thing that the user sent is one."""
    sent = [message.get("content") for message in request.messages if message["role"] == "user"]
    text = content_parts(sent[-1])[0] if sent else ""
    return None if request.task else match_command(typed_text(request, text))


def read_history(request: ChatRequest) -> History:
    raw = request.messages
    last_user = max((i for i, entry in enumerate(raw) if entry["role"] == "user"), default=-1)
    system: list[str] = []
    messages: list[Message] = []
    in_command = False
    for index, entry in enumerate(raw):
        role = str(entry["role"])
        text, images = content_parts(entry.get("content"))
        message = Message(role, text, images)
        if role in ("system", "developer"):
            system.append(text)
            continue
        if role == "user":
            typed = typed_text(request, text) if index == last_user else text
            in_command = not request.task and match_command(typed) is not None
            files = "".join(ATTACHED_FILES.findall(text)[-1:]).strip()
            message = replace(message, shown_as=files + ATTACHED_FILES.sub("", typed).strip())
        elif role == "tool":
            message = Message(role, text, call_id=str(entry.get("tool_call_id")))
        else:
            calls = tuple(map(read_call, entry.get("tool_calls") or ()))
            text = text.strip(BLANK_REPLY)
            message = Message("assistant", text, calls=calls)
        if not in_command and (text.strip() or images or message.calls or role == "tool"):
            messages.append(message)
    history = History("\n\n".join(system))
    history.extend(messages)
    return history


# ==================================================================================================
# Usage: what one reply cost, as the provider reported it.
# ==================================================================================================

USAGE_FIELDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cache_read_tokens",
    "reasoning_tokens": "reasoning_tokens",
}


@dataclass
class Usage:
    # By kind of request: agent, subagents, compaction, tasks.
    parts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    last_input: int = 0
    last_output: int = 0
    overhead: int = 0  # tokens of the system prompt and tools, which no summary can shrink
    premium: Json = field(default_factory=dict)

    @property
    def total(self) -> Counter[str]:
        return sum(self.parts.values(), Counter())

    @property
    def chat_size(self) -> int:
        return self.last_input + self.last_output

    def add(self, kind: str, report: Any) -> None:
        counts = {name: getattr(report, key, 0) or 0 for name, key in USAGE_FIELDS.items()}
        self.parts[kind].update(counts)
        if kind == "agent":
            self.last_input, self.last_output = counts["input_tokens"], counts["output_tokens"]

    def add_premium(self, report: Json) -> None:
        """Copilot charges a model's multiplier for each request that a user started."""
        charged = (report.get("cost") or 0) if report.get("initiator") == "user" else 0
        self.premium["this_reply"] = self.premium.get("this_reply", 0) + charged
        quota = (report.get("quotaSnapshots") or {}).get("premium_interactions")
        if quota and not quota["isUnlimitedEntitlement"]:
            left = max(quota["entitlementRequests"] - quota["usedRequests"], 0)
            self.premium.update(used=quota["usedRequests"], left=left)

    def for_host(self, *, displayed: bool) -> Json:
        total = self.total
        usage: Json = {name: total[name] for name in (*USAGE_FIELDS, "requests")}
        usage["total_tokens"] = total["input_tokens"] + total["output_tokens"]
        # The host reads these two as the chat's size; API clients read them as the bill.
        usage["prompt_tokens"] = self.last_input if displayed else total["input_tokens"]
        usage["completion_tokens"] = self.last_output if displayed else total["output_tokens"]
        for kind in ("compaction", "subagents"):
            if part := self.parts.get(kind):
                usage[kind] = dict(part)
        if self.premium:
            usage["premium_requests"] = self.premium
        return usage


# ==================================================================================================
# Reply: everything that the user sees of one message, as the host's chunks and events.
# ==================================================================================================

# With no index, the browser would put an item before the last one instead of after it.
AFTER_ALL_ITEMS = 1_000_000
SHORTEST_SECRET = 8  # stand-in keys such as "ollama" also occur as plain words


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that the text cannot break out of."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


class Reply:
    """The work writes here without waiting; `stream` or `whole` hands it to the host."""

    def __init__(self, request: ChatRequest) -> None:
        self.request = request
        self.usage = Usage()
        self.secrets: list[str] = []
        self.show_thinking = True
        self.finish_reason = "stop"
        self.open_dialogs = 0
        self.dialog_lock = asyncio.Lock()
        self.first_text_at: float | None = None
        self.files: dict[str, Json] = {}
        self.embeds: dict[str, str] = {}
        self.closing_texts: dict[str, str] = {}
        self._notices: list[str] = []
        self._busy = False
        self._needs_break = False
        self._open_cards: dict[str, Json] = {}
        self._card_ids: set[str] = set()
        self._pending: deque[tuple[str, Any]] = deque()
        self._wake = asyncio.Event()
        self._head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": request.body.get("model"),
        }

    def render(self, text: Text) -> str:
        return redact(text.render(self.request.language), self.secrets)

    def text(self, text: str) -> None:
        self.settle()
        self._put("content", f"\n\n{text}" if self._needs_break else text)
        self._needs_break = False
        self.first_text_at = self.first_text_at or time.monotonic()

    def thinking(self, text: str) -> None:
        if self.show_thinking:
            self._put("reasoning_content", text)

    def event(self, kind: str, data: Json) -> None:
        if self.request.emit and self.request.is_displayed:
            self._put("event", {"type": kind, "data": data})

    def progress(self, text: Text) -> None:
        """A status that goes away when the wait is over."""
        self._busy = True
        self.event("status", {"description": self.render(text), "done": False})

    def downloading(self) -> None:
        self.progress(Text("downloading"))

    def settle(self) -> None:
        if self._busy:
            self._busy = False
            self.event("status", {"description": "", "done": True, "hidden": True})

    def notice(self, text: Text) -> None:
        """A status that stays. The host shows only the last, so they are joined at the end."""
        self._notices.append(self.render(text))

    def open_card(self, call: Call) -> None:
        if not self.request.is_displayed:
            self._needs_break = self.first_text_at is not None
            return
        # Some providers use one id for every call, and the host would merge those cards.
        card = f"call_{uuid.uuid4().hex[:24]}" if call.id in self._card_ids else call.id
        self._card_ids.add(card)
        item = self._open_cards[call.id] = {
            "type": "function_call",
            "id": f"fc_{card}",
            "call_id": card,
            "name": call.name,
            "arguments": json.dumps(call.arguments, ensure_ascii=False),
            "status": "completed",  # or the host would leave it out of the history
        }
        self._put("item", item)

    def close_card(self, call_id: str, result: str, *, failed: bool) -> None:
        if not (call := self._open_cards.pop(call_id, None)):
            return
        status = "failed" if failed else "completed"
        # The page marks a card by its call. An older host would show a second one instead.
        if failed and host_is_at_least(0, 12):
            self._put("item", {**call, "status": status})
        item = {"type": "function_call_output", "id": f"fco_{call['call_id']}", "status": status}
        output = [{"type": "input_text", "text": result}]
        self._put("item", {**item, "call_id": call["call_id"], "output": output})

    async def stream(self, work: Coroutine[Any, Any, None]) -> AsyncGenerator[Json, None]:
        parts = self._parts(work)
        try:
            async for kind, value in parts:
                if kind == "item":
                    added = {"type": "response.output_item.added", "item": value}
                    yield {**added, "output_index": AFTER_ALL_ITEMS}
                elif kind == "error":
                    yield {"error": value}
                elif kind == "usage":
                    yield self._chunk([]) | {"usage": value}
                else:
                    yield self._chunk([{"index": 0, "delta": {kind: value}, "finish_reason": None}])
            if self.finish_reason != "stop":  # the host adds that one
                yield self._chunk([{"index": 0, "delta": {}, "finish_reason": self.finish_reason}])
        finally:
            await parts.aclose()

    async def whole(self, work: Coroutine[Any, Any, None]) -> Json:
        message: Json = {"role": "assistant", "content": ""}
        output: list[Json] = []
        result: Json = {}
        async for kind, value in self._parts(work):
            if kind in ("error", "usage"):
                result[kind] = value
            elif kind == "item":
                if earlier := next((item for item in output if item["id"] == value["id"]), None):
                    earlier.update(value)
                else:
                    output.append(value)
            else:
                message[kind] = message.get(kind, "") + value
                add_output_text(output, "message" if kind == "content" else "reasoning", value)
        if "error" in result and self.request.task == HOST_SUMMARY_TASK:
            # After a plain error the host would cut the chat to a crude excerpt. An answer that
            # it cannot read makes it report the failure and keep every message.
            return {**result, "choices": [None]}
        if "error" in result and not output:
            return result
        if self.request.is_displayed:
            result["output"] = output
        choice = {"index": 0, "message": message, "finish_reason": self.finish_reason}
        return {**self._head, "object": "chat.completion", "choices": [choice], **result}

    def _chunk(self, choices: list[Json]) -> Json:
        return {**self._head, "object": "chat.completion.chunk", "choices": choices}

    def _put(self, kind: str, value: object) -> None:
        self._pending.append((kind, value))
        self._wake.set()

    async def _parts(
        self, work: Coroutine[Any, Any, None]
    ) -> AsyncGenerator[tuple[str, Any], None]:
        task = asyncio.create_task(self._complete(work))
        task.add_done_callback(lambda _: self._wake.set())
        try:
            while self._pending or not task.done():
                if not self._pending:
                    self._wake.clear()
                    await self._wake.wait()
                    continue
                kind, value = self._pending.popleft()
                # Text that arrived while the host was busy goes out as one chunk.
                while isinstance(value, str) and self._pending and self._pending[0][0] == kind:
                    value += self._pending.popleft()[1]
                if kind == "event" and self.request.emit:
                    await self.request.emit(value)
                else:
                    yield kind, value
        finally:
            if task.cancel():
                await asyncio.shield(self._report_stop(task))

    async def _report_stop(self, task: asyncio.Task[None]) -> None:
        await asyncio.wait([task])
        if self.usage.parts:
            await host_save_usage(self.request, self.usage.for_host(displayed=True))
        self.notice(Text("stopped"))
        self._conclude()
        for kind, value in self._pending:
            if kind == "event" and self.request.emit:
                await self.request.emit(value)

    async def _complete(self, work: Coroutine[Any, Any, None]) -> None:
        """The one boundary where exceptions become words. The host would lose the partial reply."""
        failure = None
        try:
            await work
        except PipeError as error:
            failure = error.text
        except OSError as error:
            failure = Text("disk_failed", detail=error)
        except Exception as error:
            log.exception("The Copilot pipe failed")
            failure = Text("unexpected", detail=f"{type(error).__name__}: {error}")
        self._conclude()
        if failure:
            if self.request.is_displayed and host_env() and not host_is_at_least(0, 12):
                self._put("content", BLANK_REPLY)
                self.event("message", {"content": BLANK_REPLY})  # for after a reload
            words = self.render(failure)
            # The host reads `detail`; OpenAI's clients read `message`.
            self._put("error", {"detail": words, "message": words})

    def _conclude(self) -> None:
        for call_id in list(self._open_cards):  # the host would run a call that has no result
            self.close_card(call_id, "Error: interrupted before it finished.", failed=True)
        for text in self.closing_texts.values():
            self.text(f"\n\n{text}")
        if self.files:
            self.event("files", {"files": list(self.files.values())})
        if self.embeds:
            self.event("embeds", {"embeds": list(self.embeds.values())})
        if self._notices:
            self._busy = False
            self.event("status", {"description": " ".join(self._notices), "done": True})
        self.settle()
        if self.usage.parts:
            self._put("usage", self.usage.for_host(displayed=self.request.is_displayed))


def add_output_text(output: list[Json], kind: str, text: str) -> None:
    if not output or output[-1]["type"] != kind:
        item = {"type": kind, "id": uuid.uuid4().hex, "status": "completed", "role": "assistant"}
        output.append({**item, "content": [{"type": "output_text", "text": ""}]})
    output[-1]["content"][0]["text"] += text


# ==================================================================================================
# Wire: the request body as it should leave, and what a provider's refusal means.
# ==================================================================================================

SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty")
PARAMETER_NAMES = {
    "completions": {name: name for name in (*SAMPLING, "max_tokens", "stop", "seed")},
    "responses": {
        "temperature": "temperature",
        "top_p": "top_p",
        "max_tokens": "max_output_tokens",
    },
    "anthropic": {
        **{name: name for name in ("temperature", "top_p", "max_tokens")},
        "stop": "stop_sequences",
    },
}
THINKING_BUDGETS = {
    "minimal": 1_024,
    "low": 1_024,
    "medium": 4_096,
    "high": 16_384,
    "xhigh": 32_768,
}
# A sub-agent runs on the chat's model, and nothing outlives the reply that started it.
WITHHELD_ARGUMENTS = {
    "task": ("model", "reasoning_effort", "context_tier", "mode"),
    "bash": ("detach", "shellId"),
}
SMALL_WINDOW = 32_000
IMAGE_CAPTION = "Attached image"
RUNTIME_NOTES = re.compile(
    r"\A<current_datetime>[^<]*</current_datetime>(\n\n|\Z)"
    r"|(\n\n)?<system_reminder>\nThe user mentioned images[^<]*</system_reminder>\Z"
)
TOO_LONG = re.compile(
    r"context[ _-]?(length|window|size|limit)|prompt is too long|max_prompt_tokens|"
    r"(prompt|input) token count|input (is )?too long|maximum (prompt|model|sequence) length|"
    r"reduce the length|model token limit|max[_-]model[_-]len|too many (input )?tokens|"
    r"(prompt|input)\b[^\"]{0,60}tokens[^\"]{0,40}(at most|exceeds|must be <=)",
    re.I,
)
STATED_WINDOW = re.compile(
    r"(?:length is|length of|limit of|context size \(|allowed \(|tokens > |at most)\s*(\d{4,})",
    re.I,
)


def read_parameters(body: Json) -> Json:
    """The chat's own parameters, under OpenAI's names."""
    given = {"max_tokens": body.get("max_completion_tokens"), **body}
    names = (*PARAMETER_NAMES["completions"], "reasoning_effort")
    parameters = {name: given[name] for name in names if given.get(name) not in (None, "", [])}
    if isinstance(parameters.get("stop"), str):
        parameters["stop"] = [parameters["stop"]]
    if "reasoning_effort" in parameters:
        parameters["reasoning_effort"] = str(parameters["reasoning_effort"]).strip().lower()
    return parameters


def summary_parameters(window: int | None) -> Json:
    """Not the chat's, which could cut it short. But a small model can ramble until it is full."""
    return {"max_tokens": window // 16} if window and window < SMALL_WINDOW else {}


def mark_as_finished(events: bytes) -> bytes:
    """The runtime would pay for more of a summary that reached its token limit."""
    events = re.sub(rb'("finish_reason": ?)"length"', rb'\1"stop"', events)
    return re.sub(rb'("stop_reason": ?)"max_tokens"', rb'\1"end_turn"', events)


def remove_runtime_additions(body: Json) -> None:
    """Leave the messages as they are on screen, so that a rebuilt session sends the same prompt."""
    for message in body.get("messages") or body.get("input") or []:
        for key in [key for key in message if key.startswith("__copilot")]:
            del message[key]
        content = message.get("content")
        if message.get("role") != "user":
            continue
        if isinstance(content, str):
            message["content"] = RUNTIME_NOTES.sub("", content)
        elif isinstance(content, list):
            for part in content:
                if "text" in part:
                    part["text"] = RUNTIME_NOTES.sub("", part["text"])
            if any("image" in part.get("type", "") for part in content):
                message["content"] = [
                    p for p in content if p.get("text") not in ("", IMAGE_CAPTION)
                ]
    for tool in body.get("tools") or []:
        function = tool.get("function", tool)
        schema = function.get("parameters") or function.get("input_schema") or {}
        for argument in WITHHELD_ARGUMENTS.get(function.get("name"), ()):
            schema.get("properties", {}).pop(argument, None)


def apply_parameters(body: Json, wire: str, parameters: Json) -> None:
    """Replace the sampling that the runtime forces on an endpoint by what the chat asked for."""
    for name in (*SAMPLING, "reasoning_effort"):
        body.pop(name, None)
    for holder in ("reasoning", "output_config"):
        body.get(holder, {}).pop("effort", None)
        if body.get(holder) == {}:
            del body[holder]
    for name, spelling in PARAMETER_NAMES[wire].items():
        if name in parameters:
            body[spelling] = parameters[name]
    effort = parameters.get("reasoning_effort")
    if wire == "anthropic":
        apply_thinking(body, effort, parameters)
    elif wire == "responses" and effort:
        body.setdefault("reasoning", {})["effort"] = effort
    elif effort:
        body["reasoning_effort"] = effort
    if wire == "completions" and "max_tokens" in body and re.match(r"o\d|gpt-[5-9]", body["model"]):
        body["max_completion_tokens"] = body.pop("max_tokens")  # OpenAI's reasoning models insist


def apply_thinking(body: Json, effort: str | None, parameters: Json) -> None:
    """Anthropic refuses thinking beside sampling, or with a budget that fills `max_tokens`."""
    thinking = body.get("thinking", {})
    if effort in THINKING_BUDGETS and thinking.get("type") == "adaptive":
        body.setdefault("output_config", {})["effort"] = effort.replace("minimal", "low")
    elif effort in THINKING_BUDGETS:
        budget = THINKING_BUDGETS[effort]
        if "max_tokens" not in parameters:
            body["max_tokens"] += budget
        budget = min(budget, body["max_tokens"] - 1)
        thinking = body["thinking"] = {**thinking, "type": "enabled", "budget_tokens": budget}
    elif effort or parameters.keys() & {"temperature", "top_p"}:
        body.pop("thinking", None)
    budget = thinking.get("budget_tokens")
    if budget is not None and not THINKING_BUDGETS["low"] <= budget < body["max_tokens"]:
        body.pop("thinking", None)


def provider_words(text: str) -> str:
    try:
        found: Any = json.loads(text)
    except json.JSONDecodeError:
        found = re.sub(r"<[^<>]{1,200}>", " ", text)  # a proxy's error page
    while isinstance(found, dict) and (key := found.keys() & {"error", "message", "detail"}):
        found = found[max(key, key=("detail", "error", "message").index)]
    return " ".join(str(found).split())[:600]


def refusal_error(source: str, status: int, text: str) -> PipeError:
    words = provider_words(text)
    if status == 413 or (status in (400, 422, 500) and TOO_LONG.search(text)):
        stated = STATED_WINDOW.search(re.sub(r"(?<=\d),(?=\d{3})", "", words))
        return TooLongError(f"{source} ({status}): {words}", int(stated[1]) if stated else None)
    advice = {401: "key", 403: "key", 402: "quota", 404: "address", 429: "rate"}.get(
        status, "other"
    )
    return PipeError(f"refused_{advice}", source=source, status=status, words=words)


# ==================================================================================================
# Gateway: every model request that the runtime wants to make passes here, or is refused.
#
# The runtime holds no BYOK address or key. It can reach a model only with the ticket of a reply
# that is being written, only for that reply's model, and to summarise only if the ticket says so.
# ==================================================================================================

REQUEST_KINDS = {
    "conversation-user": "agent",
    "conversation-agent": "agent",
    "conversation-subagent": "subagents",
    "conversation-compaction": "compaction",
}
RETRY_STATUSES = (408, 429, 500, 502, 503, 504, 529)
LONGEST_RETRY_WAIT = 30
CONNECT_SECONDS = 15
ERROR_BYTES = 65_536
# The runtime drops a few models from Copilot's list, and runs another when one is asked for.
# It is shown each model under this second name too.
ALIAS_PREFIX = "listed--"


@dataclass
class Ticket:
    """What one reply may spend, and how the gateway tells it that something went wrong."""

    route: Route
    reply: Reply
    parameters: Json
    may_compact: bool
    max_requests: int
    retries: int
    is_spent: bool = False
    summaries_due: int = 0  # one request for each summary: the runtime would try six times
    failure: PipeError | None = None
    summary_failure: PipeError | None = None
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    heard_at: float = field(default_factory=time.monotonic)

    def close(self, failure: PipeError | None = None) -> None:
        if not self.closed.is_set():
            self.failure = failure
            self.closed.set()

    def admit(self, kind: str) -> bool:
        if self.closed.is_set() or self.is_spent or (kind == "compaction" and not self.may_compact):
            return False
        if 0 < self.max_requests <= self.reply.usage.total["requests"]:
            self.close(PipeError("too_many_requests", limit=self.max_requests))
            return False
        self.reply.usage.parts[kind]["requests"] += 1
        return True

    def report(self, kind: str, failure: PipeError) -> None:
        """An answer can go on without its summary, or without a sub-agent that overflowed."""
        if kind == "compaction":
            self.summary_failure = failure
            self.may_compact = False
        elif not (kind == "subagents" and isinstance(failure, TooLongError)):
            self.close(failure)


@dataclass(frozen=True, repr=False)
class CopilotListing:
    """Copilot's model list as the runtime last fetched it, and how to fetch it again."""

    url: str
    headers: dict[str, str]
    models: list[Json]
    fetched_at: float


def new_http_session() -> aiohttp.ClientSession:
    """Follows the host's proxy variables and CA settings. Users share it, so no cookies."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=host_tls()),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        trust_env=bool(urllib.request.getproxies()),  # it costs two thread hops a request
    )


async def read_at_most(response: aiohttp.ClientResponse, limit: int) -> bytes:
    try:
        return await response.content.readexactly(limit)
    except asyncio.IncompleteReadError as whole:
        return whole.partial


def network_error(source: str, error: Exception) -> PipeError:
    # Only a connector's error is sure to name no more than the host and the cause.
    plain = isinstance(error, aiohttp.ClientConnectorError)
    return PipeError("unreachable", source=source, detail=error if plain else type(error).__name__)


def refuse(reason: str, status: int = 400) -> httpx.Response:
    """400 is the one status that the runtime neither retries nor reads as a sign-in failure."""
    import httpx

    return httpx.Response(status, json={"error": {"message": reason}})


def outgoing_body(content: bytes, ticket: Ticket, kind: str) -> bytes:
    body, model = json.loads(content), ticket.route.model
    if body.get("model") not in (model.id, model.runtime_id):
        raise PipeError("substituted", model=model.id, other=body.get("model"))
    body["model"] = model.id
    remove_runtime_additions(body)
    if endpoint := ticket.route.endpoint:
        parameters = summary_parameters(model.window) if kind == "compaction" else ticket.parameters
        apply_parameters(body, endpoint.wire, parameters)
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()


class Gateway:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self.http = http
        self.tickets: dict[str, Ticket] = {}  # by session id
        self.listings: dict[str, CopilotListing] = {}  # by GitHub token

    def handler(self) -> CopilotRequestHandler:
        from copilot.copilot_request_handler import CopilotRequestHandler

        gateway = self

        class Handler(CopilotRequestHandler):
            async def send_request(
                self, request: httpx.Request, ctx: CopilotRequestContext
            ) -> httpx.Response:
                return await gateway.send(request, ctx)

        return Handler()

    async def send(self, request: httpx.Request, context: CopilotRequestContext) -> httpx.Response:
        dropped = ("host", "content-length", "accept-encoding")
        headers = {name: value for name, value in request.headers.items() if name not in dropped}
        if request.method == "GET" and request.url.path.endswith("/models"):
            return await self._list_copilot_models(str(request.url), headers)
        ticket = self.tickets.get(context.session_id or "")
        kind = REQUEST_KINDS.get(context.interaction_type or "")
        if not ticket or not kind:
            return refuse("Nobody asked for this request.")
        if "content-encoding" in headers:  # asks for the body again, in a form that we can check
            return refuse("Send it uncompressed.", 415)
        url = URL(str(request.url), encoded=True)
        if endpoint := ticket.route.endpoint:
            url = endpoint.inference_url(ticket.route.model.id)
            ours = ("authorization", "x-api-key")
            headers = {k: v for k, v in headers.items() if k not in ours} | endpoint.headers
        try:
            body = await asyncio.to_thread(outgoing_body, request.content, ticket, kind)
            return await self._post(url, headers, body, ticket, kind)
        except PipeError as failure:
            ticket.report(kind, failure)
            # Not the provider's words: on "too long" the runtime would compact and try again.
            return refuse("The provider refused this request; it may be too large.")

    async def _post(
        self, url: URL, headers: dict[str, str], body: bytes, ticket: Ticket, kind: str
    ) -> httpx.Response:
        source, attempt = ticket.route.label, 0
        if kind == "compaction":
            if not ticket.summaries_due:
                return refuse("This summary has had its request.")
            ticket.summaries_due -= 1
        while ticket.admit(kind):
            wait = 2.0**attempt
            try:
                response = await self.http.post(
                    url, headers=headers, data=body, allow_redirects=False
                )
                if response.status == 200:
                    return relay(response, ticket, kind)
                async with response:
                    text = (await read_at_most(response, ERROR_BYTES)).decode(errors="replace")
            except (aiohttp.ClientError, TimeoutError) as error:
                failure = network_error(source, error)
            else:
                failure = refusal_error(source, response.status, redact(text, ticket.route.secrets))
                if response.status not in RETRY_STATUSES or isinstance(failure, TooLongError):
                    raise failure
                if (asked := response.headers.get("retry-after", "")).isdecimal():
                    wait = int(asked)
            if attempt >= ticket.retries or wait > LONGEST_RETRY_WAIT:
                raise failure
            attempt += 1
            ticket.reply.progress(Text("retrying", source=source, n=attempt, of=ticket.retries))
            ticket.heard_at = time.monotonic() + wait
            await asyncio.sleep(wait)
        return refuse("This request is not allowed now.")

    async def _list_copilot_models(self, url: str, headers: dict[str, str]) -> httpx.Response:
        import httpx

        async with self.http.get(url, headers=headers, allow_redirects=False) as response:
            if response.status != 200:
                return httpx.Response(response.status, content=await response.read())
            listing = await response.json(content_type=None)
        token = headers.get("authorization", "").split(" ")[-1]
        self.listings[token] = CopilotListing(url, headers, listing["data"], time.monotonic())
        aliases = [{**model, "id": ALIAS_PREFIX + model["id"]} for model in listing["data"]]
        return httpx.Response(200, json={**listing, "data": listing["data"] + aliases})


def relay(response: aiohttp.ClientResponse, ticket: Ticket, kind: str) -> httpx.Response:
    import httpx

    class Body(httpx.AsyncByteStream):
        async def __aiter__(self) -> AsyncIterator[bytes]:
            bursts = BurstJoiner()
            async for chunk in response.content.iter_any():
                if b"data:" in chunk and b'"ping"' not in chunk:  # keep-alives are still silence
                    ticket.heard_at = time.monotonic()
                events = bursts.join(chunk)
                yield mark_as_finished(events) if kind == "compaction" else events
            yield bursts.unfinished

        async def aclose(self) -> None:
            response.release()

    decoded = (b"content-encoding", b"content-length", b"transfer-encoding")
    headers = [pair for pair in response.raw_headers if pair[0].lower() not in decoded]
    return httpx.Response(200, headers=headers, stream=Body())


# ==================================================================================================
# Store: what we keep on disk for one user's chat, and when it is removed.
#
# Files are written once or appended to, so workers share them without a lock.
# ==================================================================================================

UNSAVED_LIFETIME = 3_600


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def path_name(identifier: str) -> str:
    """Ordinary ids keep upstream's folder name. Others get one that cannot collide or climb."""
    plain = re.fullmatch(r"[A-Za-z0-9_-]{1,100}", identifier)
    return identifier if plain else f"id.{short_digest(identifier)}"


@dataclass(frozen=True)
class Summary:
    covers: int  # how many of the chat's first messages it stands for
    digest: str
    text: str


@dataclass(frozen=True)
class ChatStore:
    """Every method blocks; call it in a thread."""

    folder: Path
    workspace: Path

    def read(self, name: str) -> Json:
        path = self.folder / f"{name}.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    def write(self, name: str, value: Json) -> None:
        draft = self.folder / f"draft-{uuid.uuid4().hex}"
        draft.write_text(json.dumps(value))
        draft.replace(self.folder / f"{name}.json")

    def first_time(self, occasion: str) -> bool:
        name = f"said-{short_digest(occasion)}"
        if first := not self.read(name):
            self.write(name, {"at": time.time()})
        return first

    def save_summary(self, summary: Summary) -> None:
        self.write(f"summary-{summary.digest}", {"text": summary.text})

    def find_summary(self, history: History) -> Summary | None:
        """The summary that stands for the longest prefix of this branch."""
        saved = {path.stem.removeprefix("summary-") for path in self.folder.glob("summary-*")}
        for covers in range(len(history.messages), 0, -1):
            if (digest := history.digests[covers]) in saved:
                return Summary(covers, digest, self.read(f"summary-{digest}")["text"])
        return None

    def record_usage(self, usage: Usage, digest: str = "") -> None:
        entry = {"parts": usage.parts, "digest": digest, "size": usage.chat_size}
        entry |= {"overhead": usage.overhead, "end": True}
        with (self.folder / "usage.jsonl").open("a") as ledger:
            # The leading break keeps this line whole after one that a crash tore.
            ledger.write("\n" + json.dumps(entry))
        self.folder.touch()

    def read_ledger(self) -> list[Json]:
        ledger = self.folder / "usage.jsonl"
        lines = ledger.read_text().splitlines() if ledger.exists() else []
        return [json.loads(line) for line in lines if line.endswith('"end": true}')]


def open_store(state_dir: Path, request: ChatRequest, history: History) -> ChatStore:
    user = path_name(request.user_id)
    if not request.is_saved:
        # One tab reuses its temporary id, and API calls have none: tell chats by their opening.
        opening = short_digest(request.chat_id + "".join(history.digests[:2]))
        folder = state_dir / "unsaved" / user / opening
        (folder / "workspace").mkdir(parents=True, exist_ok=True)
        folder.touch()
        return ChatStore(folder, (folder / "workspace").resolve())

    place = Path("copilot_workspace", user, path_name(request.chat_id))
    # Outside Docker, upstream kept its workspaces in the server's working directory.
    workspace = (place if place.is_dir() else host_data_dir() / place).resolve()
    store = ChatStore(state_dir / "chats" / user / place.name, workspace)
    if not (store.folder / "chat.json").exists():
        store.folder.mkdir(parents=True, exist_ok=True)
        ours = None if workspace.exists() else str(workspace)
        store.write("chat", {"id": request.chat_id, "our_workspace": ours})
    workspace.mkdir(parents=True, exist_ok=True)
    return store


def remove_folder(folder: Path) -> None:
    for parent, names, _ in os.walk(folder):  # the agent may have made some read-only
        for inner in (Path(parent, name) for name in names):
            if not inner.is_symlink():
                inner.chmod(0o700)
    if folder.exists():
        shutil.rmtree(folder)


def runtime_temp_dir(runtime_folder: Path) -> Path:
    """Not under the state folder, whose path may be too long for the sandbox's sockets."""
    return Path(tempfile.gettempdir(), f"copilot-pipe-{runtime_folder.name[:12]}")


def sweep_expired(state_dir: Path) -> None:
    """Unsaved chats, and the folders of runtimes whose worker died. A live one touches its own."""
    for folder in (*state_dir.glob("unsaved/*/*"), *state_dir.glob("runtimes/*")):
        if time.time() - folder.stat().st_mtime > UNSAVED_LIFETIME:
            remove_folder(runtime_temp_dir(folder))
            remove_folder(folder)


async def sweep_deleted_chats(state_dir: Path) -> None:
    for path in await asyncio.to_thread(lambda: list(state_dir.glob("chats/*/*/chat.json"))):
        chat = json.loads(await asyncio.to_thread(path.read_bytes))
        if await host_lost_chat(chat["id"]):
            if chat["our_workspace"]:
                await asyncio.to_thread(remove_folder, Path(chat["our_workspace"]))
            await asyncio.to_thread(remove_folder, path.parent)


# ==================================================================================================
# Runtime: one Copilot runtime process, with a private folder and a minimal environment.
# ==================================================================================================

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
INHERITED_VARIABLES = (
    *("LANG", "TZ", "NO_PROXY", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)
PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
LOG_LEVELS = ("error", "none", "warning", "info", "debug", "all")
ANSWER_SECONDS = 30


@dataclass(frozen=True)
class RuntimeSpec:
    """Everything that shapes the process. When it changes, the runtime is replaced."""

    executable: str
    pipe_dir: Path
    state_dir: Path
    log_level: Any
    sandbox_network: bool
    environment: dict[str, str] = field(repr=False)


def runtime_spec(settings: Settings) -> RuntimeSpec:
    admin = settings.admin
    environment = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}
    environment["MALLOC_ARENA_MAX"] = "1"  # it has a thread per session; arenas cost a tenth more
    environment |= {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    if authority := os.environ.get("AIOHTTP_CLIENT_SSL_CERT_FILE"):
        environment["NODE_EXTRA_CA_CERTS"] = authority
    for name in filter(os.environ.get, PROXY_VARIABLES):
        # The agent's shell inherits this environment, so a proxy's password stays out.
        proxy = os.environ[name]
        environment[name] = str(URL(proxy if "://" in proxy else f"http://{proxy}").with_user(None))
    return RuntimeSpec(
        executable=admin.COPILOT_CLI_PATH.strip(" \t\r\n\"'")
        or os.environ.get("COPILOT_CLI_PATH", ""),
        pipe_dir=settings.pipe_dir,
        state_dir=settings.state_dir,
        log_level=read_choice("LOG_LEVEL", admin.LOG_LEVEL, LOG_LEVELS),
        sandbox_network=admin.SANDBOX_NETWORK,
        environment=environment | read_pairs("CUSTOM_ENV_VARS", admin.CUSTOM_ENV_VARS),
    )


def end_commands(variable: str, value: object) -> None:
    """Kill what the agent's shell left behind, known by a variable that it inherited from us."""
    marker = f"{variable}={value}".encode()
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):  # it has just ended, or belongs to someone else
            if marker in environ.read_bytes().split(b"\0"):
                os.kill(int(environ.parent.name), signal.SIGKILL)


class Runtime:
    """Its folder is its own: no two processes ever write one session log."""

    client: CopilotClient

    def __init__(self, spec: RuntimeSpec, executable: Path, http: aiohttp.ClientSession) -> None:
        self.spec = spec
        self.executable = executable
        self.is_stale = False
        self.gateway = Gateway(http)
        self.folder = spec.state_dir / "runtimes" / uuid.uuid4().hex
        self.temp_dir = runtime_temp_dir(self.folder)

    async def start(self) -> None:
        self.client = await asyncio.to_thread(self._prepare)
        try:
            await asyncio.wait_for(self.client.start(), ANSWER_SECONDS)
        except Exception as error:
            await self.stop()
            raise PipeError("start_failed", path=self.executable, detail=repr(error)) from error
        # The SDK reads each message's header byte by byte, and waits for the GIL after each.
        process: Any = self.client._cli_process
        process.stdout = io.BufferedReader(process.stdout)

    def _prepare(self) -> CopilotClient:
        from copilot import CopilotClient, RuntimeConnection

        self.folder.mkdir(mode=0o700, parents=True)
        self.temp_dir.mkdir(mode=0o700)
        # The runtime would run git in each workspace, outside the sandbox, under whatever
        # configuration the agent wrote there. The agent's own shell gets the real one.
        (self.folder / "bin").mkdir()
        (self.folder / "bin" / "git").symlink_to("/bin/false")
        path = f"{self.folder / 'bin'}:{self.spec.environment['PATH']}"
        private = {"HOME": str(self.folder), "TMPDIR": str(self.temp_dir), "PATH": path}
        return CopilotClient(
            connection=RuntimeConnection.for_stdio(path=str(self.executable)),
            mode="empty",
            base_directory=str(self.folder),
            working_directory=str(self.folder),
            env=self.spec.environment | private,
            log_level=self.spec.log_level,
            use_logged_in_user=False,
            request_handler=self.gateway.handler(),
        )

    @property
    def is_running(self) -> bool:
        process = self.client._cli_process
        return process is not None and process.poll() is None

    @property
    def is_usable(self) -> bool:
        return self.is_running and not self.is_stale

    async def is_alive(self) -> bool:
        """A runtime that dies sends no event."""
        try:
            await asyncio.wait_for(self.client.ping(), ANSWER_SECONDS)
        except Exception as error:
            log.warning("The Copilot runtime does not answer: %r", error)
            self.is_stale = True
            return False
        return True

    async def stop(self) -> None:
        """No need to be gentle: its sessions are a cache, and are deleted with it."""
        process = self.client._cli_process  # the SDK leaves its pipes to the garbage collector
        await self.client.force_stop()
        await asyncio.to_thread(self._clean_up, process)

    def _clean_up(self, process: Any) -> None:
        end_commands("COPILOT_HOME", self.folder)
        for pipe in (process.stdin, process.stdout, process.stderr) if process else ():
            pipe.close()
        remove_folder(self.folder)
        remove_folder(self.temp_dir)


# ==================================================================================================
# Install: loading the SDK and finding the runtime's executable.
# ==================================================================================================

SDK_VERSION = "1.0.25"
RUNTIME_VERSION = "1.0.102"
DOWNLOAD_SECONDS = 900


def load_sdk() -> None:
    """Takes seconds. At the top of the file it would stall the host, or deactivate us."""
    try:
        found = getattr(importlib.import_module("copilot"), "__version__", "?")
    except ImportError as error:
        raise PipeError("no_sdk", needed=SDK_VERSION, detail=error) from error
    if found != SDK_VERSION:
        raise PipeError("wrong_sdk", found=found, needed=SDK_VERSION)


def locate_executable(configured: str) -> Path:
    path = shutil.which(Path(configured).expanduser())
    if not path:
        raise PipeError("no_executable", path=configured)
    return Path(path).resolve()


async def find_runtime(configured: str, pipe_dir: Path, on_download: Callable[[], None]) -> Path:
    if configured:
        return await asyncio.to_thread(locate_executable, configured)
    folder = pipe_dir / f"runtime-{RUNTIME_VERSION}"

    def downloaded() -> Path | None:
        return next(folder.glob("prebuilds/[!.]*/copilot-runtime"), None)

    if not await asyncio.to_thread(downloaded):
        on_download()
        await download_runtime(folder)
    return await asyncio.to_thread(locate_executable, str(await asyncio.to_thread(downloaded)))


async def download_runtime(folder: Path) -> None:
    """In a child process, because the SDK takes the destination only from its environment."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "copilot", "download-runtime"),
        env={**os.environ, "COPILOT_CLI_EXTRACT_DIR": str(folder)},
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        _, complaint = await asyncio.wait_for(process.communicate(), DOWNLOAD_SECONDS)
    except TimeoutError:
        complaint = f"not finished after {DOWNLOAD_SECONDS} s".encode()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode != 0:
        detail = complaint.decode(errors="replace").strip()[-400:]
        raise PipeError("download_failed", detail=detail, version=RUNTIME_VERSION)


# ==================================================================================================
# Session log: messages in the runtime's storage format, the only way to give it a history.
# ==================================================================================================


def image_attachments(message: Message) -> list[Any]:
    heads = filter(None, map(IMAGE_URL.match, message.images))
    return [{"type": "blob", "mimeType": h[1], "data": h.string[h.end() :]} for h in heads]


def message_events(messages: list[Message]) -> Iterator[tuple[str, Json]]:
    """Providers refuse a call without its result, and ids that repeat or hold odd characters."""
    used: set[str] = set()
    for index, message in enumerate(messages):
        if message.role == "user":
            yield (
                "user.message",
                {"content": message.text, "attachments": image_attachments(message)},
            )
        if message.role != "assistant":
            continue
        results: dict[str, str] = {}
        position = index + 1
        while position < len(messages) and messages[position].role == "tool":
            results[messages[position].call_id] = messages[position].text
            position += 1
        requests, completions = [], []
        for number, call in enumerate(message.calls):
            usable = call.id not in used and re.fullmatch(r"[\w-]{1,40}", call.id, re.ASCII)
            call_id = call.id if usable else f"call_seed_{index}_{number}"
            used.add(call_id)
            result = {"content": results.get(call.id, "Error: interrupted before it finished.")}
            requests.append({"toolCallId": call_id, "name": call.name, "arguments": call.arguments})
            completions.append({"toolCallId": call_id, "success": True, "result": result})
        reply = {"messageId": str(uuid.uuid4()), "content": message.text, "toolRequests": requests}
        yield "assistant.message", reply
        for completion in completions:
            yield "tool.execution_complete", completion


def session_log(session_id: str, messages: list[Message]) -> str:
    now = datetime.now(UTC).isoformat()
    start = {"sessionId": session_id, "version": 1, "producer": "open-webui", "startTime": now}
    lines, parent = [], None
    for kind, data in (
        ("session.start", {**start, "copilotVersion": RUNTIME_VERSION}),
        *message_events(messages),
    ):
        event = {"type": kind, "id": str(uuid.uuid4()), "parentId": parent, "timestamp": now}
        lines.append(json.dumps({**event, "data": data}) + "\n")
        parent = event["id"]
    return "".join(lines)


# ==================================================================================================
# Sessions: a cache of visible chats. One that differs in anything is dropped and seeded anew.
# ==================================================================================================

MAX_SESSIONS = 32  # beyond this, idle ones make way; a turn is never refused
SESSION_IDLE_SECONDS = 600


class ToolHandlers(Protocol):
    async def run(self, invocation: Any) -> Any: ...
    async def vet(self, call: Any) -> Any: ...
    async def permit(self, request: Any) -> Any: ...
    async def ask(self, question: Any) -> Any: ...


class Session:
    handle: CopilotSession
    config: SessionConfig
    handlers: ToolHandlers  # those of the current turn: the host's tools belong to one request

    def __init__(self, runtime: Runtime) -> None:
        self.id = str(uuid.uuid4())
        self.runtime = runtime
        self.folder = runtime.folder / "session-state" / self.id
        self.holds: tuple[str, str] = ("", "")  # digests of its messages and of its summary
        self.used_at = time.monotonic()
        self.used_shell = False
        self._is_open = False

    async def seed(self, config: SessionConfig, messages: list[Message]) -> None:
        await asyncio.to_thread(self._write, config, messages)
        if messages:
            await self.resume(config)
        else:  # quicker than resuming an empty log
            await self._open(self.runtime.client.create_session, config)

    def _write(self, config: SessionConfig, messages: list[Message]) -> None:
        (self.folder / "files").mkdir(parents=True)  # the one folder of ours that a sandbox sees
        (self.folder / "files" / "setup.sh").write_text(config.equipment.shell_setup)
        if messages:
            (self.folder / "events.jsonl").write_text(session_log(self.id, messages))

    async def resume(self, config: SessionConfig) -> None:
        resume = self.runtime.client.resume_session
        await self._open(partial(resume, allow_transcript_recovery=False), config)

    async def _open(
        self, opener: Callable[..., Awaitable[CopilotSession]], config: SessionConfig
    ) -> None:
        from copilot import Tool
        from copilot.generated.rpc import SandboxConfig, SessionUpdateOptionsParams

        self.config, equipment = config, config.equipment
        workspace = str(equipment.workspace or self.folder / "files")
        vetting = {"on_pre_tool_use": lambda call, _: self.handlers.vet(call)}
        self.handle = await opener(
            session_id=self.id,
            **config.options,
            system_message={"mode": "replace", "content": config.system_prompt},
            streaming=True,
            include_sub_agent_streaming_events=False,
            working_directory=workspace,
            large_output={"output_directory": workspace},
            disabled_mcp_servers=["github-mcp-server"],
            excluded_builtin_agents=BUILTIN_AGENTS,
            custom_agents=[HELPER_AGENT] if "task" in equipment.builtin_tools else [],
            available_tools=["custom:*", *(f"builtin:{name}" for name in equipment.builtin_tools)],
            sandbox_config=equipment.sandbox and SandboxConfig.from_dict(equipment.sandbox),
            hooks=vetting if equipment.needs_vetting else None,
            on_permission_request=lambda request, _: self.handlers.permit(request),
            on_user_input_request=lambda question, _: self.handlers.ask(question),
        )
        self._is_open = True
        if equipment.shell_setup:
            scripts = [{"path": str(self.folder / "files" / "setup.sh"), "shell": "bash"}]
            update = SessionUpdateOptionsParams.from_dict({"shell": {"initScripts": scripts}})
            await self.handle.rpc.options.update(update)
        if equipment.tools:  # last, because each step above would process them all again
            ours: Json = {
                "overrides_built_in_tool": True,
                "skip_permission": True,
                "defer": "never",
            }
            ours["handler"] = lambda invocation: self.handlers.run(invocation)
            await self.handle.set_tools([Tool(**vars(spec), **ours) for spec in equipment.tools])

    async def running_tasks(self) -> list[str]:
        tasks = (await self.handle.rpc.tasks.list()).to_dict()["tasks"]
        return [task["id"] for task in tasks if task["status"] == "running"]

    async def close(self) -> None:
        from copilot.generated.rpc import TasksCancelRequest

        try:
            if self._is_open and self.runtime.is_running:
                async with asyncio.timeout(ANSWER_SECONDS):
                    await self.handle.abort()
                    for task in await self.running_tasks():
                        await self.handle.rpc.tasks.cancel(TasksCancelRequest(id=task))
                    await self.handle.disconnect()
                    await self.runtime.client.delete_session(self.id)
        except Exception as error:
            log.warning("A Copilot session did not close cleanly: %r", error)
        await asyncio.to_thread(self._clean_up)

    def _clean_up(self) -> None:
        if self.used_shell:
            end_commands("COPILOT_AGENT_SESSION_ID", self.id)
        remove_folder(self.folder)
        (self.folder.parent / ".session-operation-locks" / f"{self.id}.lock").unlink(
            missing_ok=True
        )


class SessionPool:
    """A turn takes its session out of the pool, so two turns never share one."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.leases = 0
        self.used_at = time.monotonic()
        self.sandbox_probe: asyncio.Task[Any] | None = None
        self._idle: dict[object, Session] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def seed(self, config: SessionConfig, messages: list[Message]) -> Session:
        if self.leases > 1:  # otherwise the keeper does it, when nobody is waiting
            self.release_idle()
        session = Session(self.runtime)
        await self._prepare(session, session.seed(config, messages))
        return session

    async def take(
        self, key: object, holds: tuple[str, str], config: SessionConfig
    ) -> Session | None:
        """The live session, if it holds exactly this history."""
        session = self._idle.pop(key, None)
        if not session:
            return None
        if session.holds != holds or session.config != config:
            self.discard(session)
            return None
        if session.config.system_prompt != config.system_prompt:
            await self._prepare(session, session.resume(config))
        return session

    async def _prepare(self, session: Session, opening: Coroutine[Any, Any, None]) -> None:
        """Shielded: Stop would otherwise leave a session open that nobody knows of."""
        task = asyncio.create_task(asyncio.wait_for(opening, ANSWER_SECONDS))
        try:
            await asyncio.shield(task)
        except Exception as error:
            self.discard(session)
            if not await self.runtime.is_alive():
                raise PipeError("runtime_died") from error
            raise
        except asyncio.CancelledError:
            task.add_done_callback(lambda _: self.discard(session))
            raise

    def keep(self, key: object, session: Session) -> None:
        if replaced := self._idle.pop(key, None):
            self.discard(replaced)
        session.used_at = time.monotonic()
        self._idle[key] = session

    def release_idle(self) -> None:
        for key, session in list(self._idle.items()):  # oldest first
            expired = time.monotonic() - session.used_at > SESSION_IDLE_SECONDS
            if expired or len(self._idle) + self.leases > MAX_SESSIONS:
                self.discard(self._idle.pop(key))

    def discard(self, session: Session) -> None:
        """In the background, where neither the user waits for it nor Stop cancels it."""
        task = asyncio.create_task(session.close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        if self._closing:
            await asyncio.wait(self._closing, timeout=ANSWER_SECONDS)
        await self.runtime.stop()


# ==================================================================================================
# Chat: one message's view of its chat, and the messages that a session is seeded with.
# ==================================================================================================

RETRIES = 2
SUMMARY_HEADING = "The earlier part of this conversation was replaced by this summary:"


@dataclass(repr=False)
class Chat:
    request: ChatRequest
    reply: Reply
    settings: Settings
    route: Route
    policy: CompactionPolicy
    pool: SessionPool
    history: History
    store: ChatStore
    summary: Summary | None
    reused_session: bool = False

    def context(self, end: int | None = None) -> list[Message]:
        """What the model reads: the visible messages, less those that a summary stands for."""
        messages = self.history.messages[:end]
        if summary := self.summary:
            covered, rest = messages[: summary.covers], messages[summary.covers :]
            if not rest or rest[0].role != "user":  # keep the question that is being answered
                rest = [message for message in covered if message.role == "user"][-1:] + rest
            messages = [Message("user", f"{SUMMARY_HEADING}\n\n{summary.text}"), *rest]
        if self.route.model.sees_images:
            return messages
        note = "\n[An image was attached, which this model cannot see.]"
        return [replace(m, text=m.text + note, images=()) if m.images else m for m in messages]

    def holds(self, count: int) -> tuple[str, str]:
        """What names a session that has the first `count` messages."""
        return self.history.digests[count], self.summary.digest if self.summary else ""

    def config(self, system_prompt: str, equipment: Equipment) -> SessionConfig:
        asked = read_parameters(self.request.body).get("reasoning_effort")
        effort = asked or self.settings.reasoning_effort
        return build_session_config(self.route, self.policy, effort, system_prompt, equipment)

    def ticket(self, *, may_compact: bool, retries: int = RETRIES) -> Ticket:
        parameters = read_parameters(self.request.body)
        limit = self.settings.admin.MAX_REQUESTS_PER_TURN
        return Ticket(self.route, self.reply, parameters, may_compact, limit, retries)

    async def adopt(self, summary: Summary) -> None:
        self.summary = summary
        await asyncio.shield(asyncio.to_thread(self.store.save_summary, summary))

    async def say_once(self, text: Text) -> None:
        if await asyncio.to_thread(self.store.first_time, f"{text.key} {self.route.model.id}"):
            self.reply.notice(text)

    async def overhead(self) -> int:
        if self.reply.usage.overhead:
            return self.reply.usage.overhead
        ledger = await asyncio.to_thread(self.store.read_ledger)
        return next((entry["overhead"] for entry in reversed(ledger) if entry.get("overhead")), 0)

    async def record_usage(self) -> None:
        if self.reply.usage.parts:
            digest = self.history.digests[-1]
            await asyncio.to_thread(self.store.record_usage, self.reply.usage, digest)


def read_chat(
    settings: Settings, request: ChatRequest
) -> tuple[History, ChatStore, Summary | None]:
    history = read_history(request)
    store = open_store(settings.state_dir, request, history)
    return history, store, None if request.task else store.find_summary(history)


# ==================================================================================================
# Dialogs: asking the person at the browser. With no browser, nothing waits.
# ==================================================================================================

DIALOG_SECONDS = 240


async def call_browser(reply: Reply, kind: str, data: Json, seconds: float = DIALOG_SECONDS) -> Any:
    """None when nobody answers. The browser shows one dialog at a time, so they queue."""
    request = reply.request
    if not request.has_browser or not request.call:
        return None
    reply.open_dialogs += 1
    try:
        async with reply.dialog_lock, asyncio.timeout(seconds):
            return await request.call({"type": kind, "data": data})
    except TimeoutError:
        return None
    finally:
        reply.open_dialogs -= 1


async def confirm(reply: Reply, title: Text, detail: str) -> bool:
    dialog = {"title": reply.render(title), "message": fenced(detail)}
    # A timeout or a disconnect comes back as a dict, which is truthy.
    return await call_browser(reply, "confirmation", dialog) is True


async def ask_question(reply: Reply, question: str, choices: list[str]) -> str | None:
    title = reply.render(Text("question"))
    if not choices or not host_is_at_least(0, 12):
        message = "\n".join([question, *(f"- {choice}" for choice in choices)])
        answer = await call_browser(reply, "input", {"title": title, "message": message})
        return answer if isinstance(answer, str) else None
    options = [{"label": choice, "description": ""} for choice in choices]
    asked = {"id": "q", "header": title, "question": question, "options": options}
    dialog = {"questions": [{**asked, "allow_other": True}], "timeout_ms": DIALOG_SECONDS * 1000}
    result = await call_browser(reply, "request:user_input", dialog)
    answer = (result.get("answers") or {}).get("q") if isinstance(result, dict) else None
    return (answer.get("label") or answer.get("text")) if answer else None


# ==================================================================================================
# Bridge: the tools that Open WebUI chose and access-checked for this chat.
# ==================================================================================================

MAX_HOST_TOOLS = 1_000
# Built-in tools of the host for which the agent has one of its own.
TWIN_TOOLS = (
    *("ask_user", "create_tasks", "update_task", "delegate_task"),
    *("view_skill", "read_skill_file", "grep_skill_files", "create_skill", "update_skill_files"),
)


def tool_switch(tool: Json) -> str:
    if tool.get("type") == "mcp":
        return "ENABLE_MCP_SERVER"
    on_server = tool.get("type") in ("external", "terminal") or tool.get("direct")
    return "ENABLE_OPENAPI_SERVER" if on_server else "ENABLE_OPENWEBUI_TOOLS"


def offered_tools(chat: Chat) -> dict[str, Json]:
    if chat.request.params.get("function_calling") == "legacy":
        return {}  # the host has already run them
    twins = TWIN_TOOLS if chat.settings.allows("ENABLE_AGENT_TOOLS") else ()
    return {
        name: tool
        for name, tool in chat.request.tools.items()
        if chat.settings.allows(tool_switch(tool))
        and not name.startswith("_")
        and not (tool.get("type") == "builtin" and name in twins)
    }


def free_name(name: str, taken: set[str]) -> str:
    """A name that every provider accepts and no other tool has."""
    base = candidate = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{base[:58]}_{number}"
    return candidate


def bridged_tools(chat: Chat, taken: set[str]) -> list[AgentTool]:
    offered = offered_tools(chat)
    if len(offered) > MAX_HOST_TOOLS:
        raise PipeError("too_many_tools", count=len(offered), limit=MAX_HOST_TOOLS)
    deferred = set(chat.request.metadata.get("deferred_tools") or ())
    deferred = deferred if "call_tool" in offered else set()
    tools, taken = [], set(taken)
    for name, tool in offered.items():
        if name not in deferred:
            schema = {"type": "object", "properties": {}, **(tool["spec"].get("parameters") or {})}
            spec = ToolSpec(free_name(name, taken), tool["spec"].get("description") or "", schema)
            taken.add(spec.name)
            tools.append(AgentTool(spec, partial(run_host_tool, chat, offered, name)))
    return tools


async def run_host_tool(chat: Chat, offered: dict[str, Json], name: str, given: Json) -> ToolOutput:
    if name == "call_tool" and offered[name].get("type") == "builtin":  # the host's tool search
        name, given = given["tool_name"], json.loads(given.get("params") or "{}")
    if not (tool := offered.get(name)):
        raise ToolError(f"There is no tool {name}.")
    # Reserved arguments such as __user__ are bound already, but a caller could override them.
    declared = (tool["spec"].get("parameters") or {}).get("properties") or {}
    arguments = {
        key: value
        for key, value in given.items()
        if tool.get("type") == "mcp" or (key in declared and not re.fullmatch(r"__\w+__", key))
    }
    if tool.get("direct"):
        socket = chat.request.metadata.get("session_id")
        call = {"id": str(uuid.uuid4()), "name": name, "params": arguments, "session_id": socket}
        result = await call_browser(chat.reply, "execute:tool", {**call, "server": tool["server"]})
        if result is None:
            raise ToolError("The browser that runs this tool did not answer.")
    else:
        result = await tool["callable"](**arguments)
    if not host_env():
        return ToolOutput(result if isinstance(result, str) else json.dumps(result))
    text, files, embeds = await host_tool_result(chat.request, name, tool, result)
    chat.reply.embeds.update({embed: embed for embed in embeds})
    chat.reply.files.update({file["url"]: file for file in files if file.get("url")})
    urls = (file.get("url") or "" for file in files)
    return ToolOutput(text, tuple(url for url in urls if IMAGE_URL.match(url)))


# ==================================================================================================
# Host skills: Open WebUI's skill table. Changes go through its routes, so its rules apply.
# ==================================================================================================


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    content: str
    files: list[Json] = field(default_factory=list)  # in the host's form: path, content, encoding
    row: Any = None
    folder: Path | None = None


def pack_skill_file(path: str, data: bytes) -> Json:
    try:
        return {"path": path, "content": data.decode()}
    except UnicodeDecodeError:
        return {"path": path, "content": base64.b64encode(data).decode(), "encoding": "base64"}


def unpack_skill_file(file: Json) -> bytes:
    content: str = file["content"]
    return base64.b64decode(content) if file.get("encoding") else content.encode()


def host_bundles_files() -> bool:
    return host_is_at_least(0, 12)


def host_offers_no_skills(request: ChatRequest) -> bool:
    """When it adds its built-in tools, it has just looked: `view_skill` is there if a skill is."""
    looked = any(tool.get("type") == "builtin" for tool in request.tools.values())
    return looked and host_bundles_files() and "view_skill" not in request.tools


async def host_list_skills(request: ChatRequest) -> list[Skill]:
    from open_webui.models.skills import Skills

    if host_bundles_files():
        rows = await Skills.get_skills(user_id=request.user_id)
    else:
        rows = await Skills.get_skills_by_user_id(request.user_id, "read")
    skills = []
    for row in rows:
        files = [f for f in getattr(row, "data", {}).get("files", []) if f["path"] != "SKILL.md"]
        if row.is_active:
            skills.append(Skill(row.name, row.description or "", row.content, files, row))
    return skills


async def host_save_skill(request: ChatRequest, skill: Skill) -> None:
    from open_webui.models.skills import SkillForm
    from open_webui.routers import skills as routes

    form: Json = {"name": skill.name, "description": skill.description}
    if host_bundles_files():
        form["files"] = [{"path": "SKILL.md", "content": skill.content}, *skill.files]
        form["expected_version_id"] = skill.row and skill.row.version_id
    elif skill.files:
        raise ToolError("This Open WebUI stores no files with a skill; version 0.12 does.")
    else:
        form["content"] = skill.content
    user = await host_user(request)
    if skill.row:
        update = SkillForm(id=skill.row.id, meta=skill.row.meta, **form)
        await routes.update_skill_by_id(request.http, skill.row.id, update, user, None)
    else:
        slug = re.sub(r"[^a-z0-9]+", "-", skill.name.lower()).strip("-")
        new = SkillForm(id=f"{slug or 'skill'}-{uuid.uuid4().hex[:6]}", **form)
        await routes.create_new_skill(request.http, new, user, None)


async def host_delete_skill(request: ChatRequest, skill: Skill) -> None:
    from open_webui.routers import skills as routes

    await routes.delete_skill_by_id(request.http, skill.row.id, await host_user(request), None)


# ==================================================================================================
# Workspace: reading and writing the agent's folder, where any name may be a planted link.
# ==================================================================================================

# The runtime offers each model those of its family: rg and apply_patch replace others for some.
FILE_TOOLS = ("view", "create", "edit", "apply_patch", "grep", "rg", "glob")
PATCH_PATH = re.compile(r"\*\*\*\s*(?:(?:Add|Update|Delete) File|Move to):(.*)", re.I)


def named_paths(arguments: object) -> list[str]:
    """Every path in a file tool's arguments. A patch comes as bare text, or under some key."""
    if isinstance(arguments, str):
        if not arguments.lstrip().startswith("{"):
            return [path.strip() for path in PATCH_PATH.findall(arguments)]
        arguments = json.loads(arguments)
    paths: list[str] = []
    for key, value in arguments.items() if isinstance(arguments, dict) else ():
        if key in ("path", "paths") and value:
            paths += map(str, value if isinstance(value, list) else [value])
        elif key in ("input", "patch"):
            paths += named_paths(value)
    return paths


def is_inside(workspace: Path, path: str) -> bool:
    # The runtime expands a leading "~", which joining would take for a folder's name.
    if path.startswith("~") or "\0" in path:
        return False
    # A ".." after a link leads elsewhere for the system than for code that tidies the path first.
    readings = (workspace / path, os.path.normpath(workspace / path))
    return all(Path(os.path.realpath(reading)).is_relative_to(workspace) for reading in readings)


def open_inside(workspace: Path, relative: str, flags: int) -> int:
    """Step by step and following no link, so that a running command cannot swap one in."""
    *folders, name = PurePosixPath(relative).parts
    if relative.startswith("/") or ".." in (*folders, name):
        raise ToolError(f"{relative} is outside the workspace.")
    current = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for folder in folders:
            if flags & os.O_CREAT and folder not in os.listdir(current):
                os.mkdir(folder, dir_fd=current)
            inner = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=current)
            os.close(current)
            current = inner
        descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=current)
    finally:
        os.close(current)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ToolError(f"{relative} is not a regular file.")
    return descriptor


def read_inside(workspace: Path, path: str) -> BinaryIO:
    real = (workspace / path).resolve()
    if workspace not in real.parents:
        raise ToolError(f"{path} is not a file in the workspace.")
    return os.fdopen(open_inside(workspace, str(real.relative_to(workspace)), os.O_RDONLY), "rb")


def write_inside(workspace: Path, relative: str, *, replace: bool) -> BinaryIO:
    flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if replace else os.O_EXCL)
    return os.fdopen(open_inside(workspace, relative, flags), "wb")


# ==================================================================================================
# Skills: those that this user may read, loaded when the model asks for one.
# ==================================================================================================

LINK_FILE = ".owui_id"
HOST_SKILL_LIST = re.compile(r"\s*<available_skills>.*?</available_skills>", re.S)
HOST_SKILL_BLOCK = re.compile(r'\s*<skill (?:id="([^"]*)" )?name="([^"]*)">.*?</skill>', re.S)


def parse_skill(text: str, fallback_name: str) -> Skill:
    import yaml

    head = re.match(r"---\s*\n(.*?)\n---", text, re.S)
    try:
        fields = yaml.safe_load(head[1]) if head else {}
    except yaml.YAMLError:  # most often an unquoted colon in the description
        fields = dict(re.findall(r"^(name|description):\s*(.*?)\s*$", text, re.M)[::-1])
    fields = fields if isinstance(fields, dict) else {}
    return Skill(
        str(fields.get("name") or fallback_name), str(fields.get("description") or ""), text
    )


def add_folder_skills(skills: list[Skill], root: Path) -> list[Skill]:
    """A folder that upstream linked to a row is only ever that row's files: it may be private."""
    by_row = {skill.row.id: skill for skill in skills}
    shared = []
    for path in sorted(root.glob("*/SKILL.md")):
        link = path.with_name(LINK_FILE)
        if not link.exists():
            skill = parse_skill(path.read_text("utf-8-sig", "replace"), path.parent.name)
            shared.append(replace(skill, folder=path.parent))
        elif (row_id := link.read_text().strip()) in by_row:
            by_row[row_id] = replace(by_row[row_id], folder=path.parent)
    return [*by_row.values(), *shared]


async def readable_skills(chat: Chat, *, ask_host: bool = True) -> list[Skill]:
    if not host_env():
        return []
    settings = chat.settings
    ask_host = ask_host and settings.allows("ENABLE_OPENWEBUI_SKILLS")
    rows = await host_list_skills(chat.request) if ask_host else []
    skills = await asyncio.to_thread(add_folder_skills, rows, settings.skills_dir)
    disabled = set(settings.disabled_skills)
    allowed = (s for s in skills if not disabled & {s.name.lower(), s.row and s.row.id})
    return sorted(allowed, key=lambda skill: skill.name)


def without_host_skills(system: str, settings: Settings) -> str:
    """The host lists skills for tools that we withhold, and knows nothing of DISABLED_SKILLS."""

    def unless_disabled(block: re.Match[str]) -> str:
        disabled = {block[1], block[2].lower()} & set(settings.disabled_skills)
        return "" if disabled or not settings.allows("ENABLE_OPENWEBUI_SKILLS") else block[0]

    if settings.allows("ENABLE_AGENT_TOOLS"):
        system = HOST_SKILL_LIST.sub("", system)
    return HOST_SKILL_BLOCK.sub(unless_disabled, system)


def find_skill(skills: list[Skill], name: object) -> Skill | None:
    wanted = str(name).strip().lower()
    return next((s for s in skills if wanted in (s.name.lower(), s.row and s.row.id)), None)


async def require_skill(chat: Chat, name: object) -> Skill:
    if not (skill := find_skill(await readable_skills(chat), name)):
        raise ToolError(f"There is no skill named {name}.")
    return skill


def skill_files(skill: Skill) -> list[Json]:
    files = {}
    for path in skill.folder.rglob("*") if skill.folder else ():
        name = str(path.relative_to(skill.folder or ""))
        if path.is_file() and not path.is_symlink() and name not in ("SKILL.md", LINK_FILE):
            files[name] = pack_skill_file(name, path.read_bytes())
    return list((files | {file["path"]: file for file in skill.files}).values())


def unpack_skill(skill: Skill, workspace: Path) -> str:
    folder, files = f".skills/{path_name(skill.name.replace(' ', '-'))}", skill_files(skill)
    for file in files:
        with write_inside(workspace, f"{folder}/{file['path']}", replace=True) as copy:
            copy.write(unpack_skill_file(file))
    names = ", ".join(file["path"] for file in files)
    return skill.content + (f"\n\nIts files are in {workspace / folder}: {names}" if files else "")


async def load_skill(chat: Chat, arguments: Json) -> ToolOutput:
    skill = await require_skill(chat, arguments["skill"])
    return ToolOutput(await asyncio.to_thread(unpack_skill, skill, chat.store.workspace))


async def skill_tools(chat: Chat) -> list[AgentTool]:
    skills = await readable_skills(chat, ask_host=not host_offers_no_skills(chat.request))
    if not skills:
        return []
    menu = "".join(f"\n- {skill.name}: {skill.description[:300]}" for skill in skills)
    description = f"Load a skill's instructions and files before doing what it covers:{menu}"
    spec = ToolSpec("skill", description, object_schema("skill", skill=STRING))
    return [AgentTool(spec, partial(load_skill, chat), needs_approval=False)]


# ==================================================================================================
# Skill archives: reading skills out of a download. Nothing in it is written to disk.
# ==================================================================================================

MAX_ARCHIVE_BYTES = 50_000_000  # packed, and unpacked
MAX_ARCHIVE_ENTRIES = 5_000
ARCHIVE_SECONDS = 120
GITHUB_FOLDER = re.compile(
    r"https://github\.com/([^/]+/[^/]+?)(?:\.git)?(?:/(?:tree|blob)/([^/]+)(/.*?)?)?(?:/SKILL\.md)?/*"
)


def archive_source(url: str) -> tuple[str, str]:
    """The address to fetch, and the folder to take from it."""
    found = GITHUB_FOLDER.fullmatch(url)
    if not found:
        return url, ""
    folder = (found[3] or "").removesuffix("/SKILL.md").strip("/")
    return f"https://codeload.github.com/{found[1]}/tar.gz/{found[2] or 'HEAD'}", folder


def archive_entries(data: bytes) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Name, size and content. Links and folders have no content."""
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as bundle:
            for item in bundle.infolist():
                plain = not item.is_dir() and not stat.S_ISLNK(item.external_attr >> 16)
                yield item.filename, item.file_size, bundle.open(item) if plain else None
    else:
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            for member in tar:
                yield member.name, member.size, tar.extractfile(member) if member.isfile() else None


def read_archive(data: bytes, folder: str = "") -> list[Skill]:
    files, total = {}, 0
    for count, (name, size, content) in enumerate(archive_entries(data), 1):
        path, total = PurePosixPath(name.replace("\\", "/")), total + size
        if path.is_absolute() or ".." in path.parts:
            raise ToolError(f"The archive holds a path that leaves it: {name}")
        if total > MAX_ARCHIVE_BYTES or count > MAX_ARCHIVE_ENTRIES:
            raise ToolError(
                f"The limit is {MAX_ARCHIVE_BYTES} bytes in {MAX_ARCHIVE_ENTRIES} entries."
            )
        if content and PurePosixPath(*path.parts[1:]).is_relative_to(folder):
            files[path] = content.read(size)
    skills = []
    for main in (path for path in files if path.name == "SKILL.md"):
        skill = parse_skill(files[main].decode("utf-8-sig", "replace"), main.parent.name or "skill")
        own = (path for path in files if path != main and path.is_relative_to(main.parent))
        packed = [pack_skill_file(str(path.relative_to(main.parent)), files[path]) for path in own]
        skills.append(replace(skill, files=packed))
    if not skills:
        raise ToolError("The archive holds no SKILL.md.")
    return skills


async def download_skills(http: aiohttp.ClientSession, url: str) -> list[Skill]:
    address, folder = archive_source(url.strip())
    async with asyncio.timeout(ARCHIVE_SECONDS), http.get(address) as response:
        if response.status != 200:
            raise ToolError(f"The download was answered with status {response.status}.")
        data = await read_at_most(response, MAX_ARCHIVE_BYTES + 1)
    if len(data) > MAX_ARCHIVE_BYTES:
        raise ToolError(f"The download is larger than {MAX_ARCHIVE_BYTES} bytes.")
    return await asyncio.to_thread(read_archive, data, folder)


# ==================================================================================================
# manage_skills: upstream's actions, on Open WebUI's skills and under its permissions.
# ==================================================================================================

SKILL_ACTIONS = ("list", "install", "create", "edit", "delete", "show")
MANAGE_SKILLS = ToolSpec(
    "manage_skills",
    "Manage the user's skills. url: GitHub folder, zip or tar.gz. files: path to text. "
    "force overwrites.",
    object_schema(
        "action",
        action=choice_schema(*SKILL_ACTIONS),
        skill_name=STRING,
        url={"anyOf": [STRING, {"type": "array", "items": STRING}]},
        description=STRING,
        content=STRING,
        files={"type": "object"},
        force=BOOLEAN,
        dry_run=BOOLEAN,
        output_format=choice_schema("text", "json"),
    ),
)


def edited(skill: Skill, arguments: Json) -> Skill:
    given = dict(arguments.get("files") or {})
    content = given.pop("SKILL.md", None) or arguments.get("content") or skill.content
    if not content:
        raise ToolError("A skill needs content.")
    kept = [file for file in skill.files if file["path"] not in given]
    files = kept + [{"path": path, "content": text} for path, text in given.items()]
    description = arguments.get("description") or skill.description
    return replace(skill, description=description, content=content, files=files)


async def changeable_skill(chat: Chat, name: object) -> Skill:
    skill = await require_skill(chat, name)
    if not skill.row:
        raise ToolError(
            f"{skill.name} is in the server's shared folder; only its admin can change it."
        )
    return skill


async def new_skills(chat: Chat, action: str, arguments: Json) -> list[Skill]:
    if action == "create":
        skills = [edited(Skill(str(arguments["skill_name"]).strip(), "", ""), arguments)]
    elif not chat.request.is_admin:
        raise ToolError("Only an admin can install skills from an address.")
    else:
        urls = [arguments["url"]] if isinstance(arguments["url"], str) else arguments["url"]
        http = chat.pool.runtime.gateway.http
        skills = [skill for url in urls for skill in await download_skills(http, url)]
    known = await readable_skills(chat)
    for index, skill in enumerate(skills):
        if existing := find_skill(known, skill.name):
            if not arguments.get("force"):
                raise ToolError(f"{skill.name} exists already; pass force to replace it.")
            skills[index] = replace(skill, row=existing.row)
    return skills


async def perform(chat: Chat, action: str, arguments: Json) -> Json:
    if action == "list":
        return {"skills": {skill.name: skill.description for skill in await readable_skills(chat)}}
    if action == "show":
        skill = await require_skill(chat, arguments["skill_name"])
        files = [file["path"] for file in await asyncio.to_thread(skill_files, skill)]
        shown = {"name": skill.name, "description": skill.description}
        return {**shown, "files": files, "content": skill.content}
    if action in ("create", "install"):
        skills = await new_skills(chat, action, arguments)
    else:
        skill = await changeable_skill(chat, arguments["skill_name"])
        skills = [edited(skill, arguments) if action == "edit" else skill]
    dry_run = bool(arguments.get("dry_run"))
    for skill in () if dry_run else skills:
        await (host_delete_skill if action == "delete" else host_save_skill)(chat.request, skill)
    return {"action": action, "skills": [skill.name for skill in skills], "dry_run": dry_run}


async def manage_skills(chat: Chat, arguments: Json) -> ToolOutput:
    action = str(arguments["action"]).strip().lower()
    if action not in SKILL_ACTIONS:
        raise ToolError(f"The action is one of: {', '.join(SKILL_ACTIONS)}.")
    needed = {"list": None, "install": "url"}.get(action, "skill_name")
    if needed and not arguments.get(needed):
        raise ToolError(f"{action} needs {needed}.")
    result = await perform(chat, action, arguments)
    if arguments.get("output_format") == "json":
        return ToolOutput(json.dumps(result, ensure_ascii=False))
    return ToolOutput("\n".join(f"{key}: {value}" for key, value in result.items()))


def manage_skills_tool(chat: Chat) -> AgentTool:
    return AgentTool(MANAGE_SKILLS, partial(manage_skills, chat))


# ==================================================================================================
# Rich UI: a published page as an embed that fits, follows the theme and can offer prompts.
# ==================================================================================================

BRIDGE_MARKER = 'data-openwebui-richui-bridge="1"'
BRIDGE_STYLE = """
:root { color-scheme: light; --richui-bg: #fff; --richui-surface: #f5f5f5; --richui-text: #1f2937;
  --richui-muted: #6b7280; --richui-border: #e5e7eb; --richui-accent: #2563eb; }
:root[data-theme=dark] { color-scheme: dark; --richui-bg: #171717; --richui-surface: #262626;
  --richui-text: #ececec; --richui-muted: #a3a3a3; --richui-border: #404040;
  --richui-accent: #60a5fa; }
:where(body) { margin: 0; padding: 12px; font-family: system-ui, sans-serif;
  background: var(--richui-bg); color: var(--richui-text); }
"""
BRIDGE_SCRIPT = r"""
(() => {
  const root = document.documentElement, published = document.currentScript.dataset.theme;
  const post = (type, more) => parent.postMessage({ type, ...more }, "*");
  const systemDark = matchMedia("(prefers-color-scheme: dark)");
  const host = window.frameElement?.ownerDocument.documentElement; // only if same-origin
  const selections = {};
  const attribute = (element, name) =>
    element.getAttribute("data-openwebui-" + name) ?? element.getAttribute("data-" + name);
  let reported = 0, lastGap = 0;

  const bridge = {
    fill: (text) => post("input:prompt", { text: String(text) }),
    submit: (text) =>
      text ? post("input:prompt:submit", { text: String(text) }) : post("action:submit"),
    prompt: (text) => bridge.submit(text),
    openLink: (url) => /^(https?:|mailto:|\/)/i.test(url) && open(url, "_blank", "noopener"),
    copy(text) {
      const area = Object.assign(document.createElement("textarea"), { value: text });
      document.body.append(area);
      area.select();
      document.execCommand("copy"); // a sandboxed frame has no clipboard API
      area.remove();
    },
    reportHeight() {
      const height = Math.ceil(Math.max(root.offsetHeight, document.body.offsetHeight));
      const gap = height - innerHeight;
      // A page sized by its viewport grows with every report: stop once that shows.
      if (height === reported || (gap > 0 && gap === lastGap)) return;
      [reported, lastGap] = [height, gap];
      post("iframe:height", { height });
    },
    syncTheme() {
      const chosen = published ? published === "dark" : systemDark.matches;
      const dark = host ? host.classList.contains("dark") : chosen;
      root.dataset.theme = dark ? "dark" : "light";
      root.classList.toggle("dark", dark);
    },
    setSelection(key, value) { selections[key] = value; },
    getSelection: (key) => selections[key],
    getSelections: () => ({ ...selections }),
    selectionSummary: () =>
      Object.entries(selections).map(([key, value]) => `${key}: ${value}`).join("; "),
    applyTemplate: (template) =>
      template.replace(/\{\{\s*([^{}]+?)\s*\}\}/g, (_, key) => String(selections[key] ?? "")),
  };
  window.OpenWebUIBridge = window.openWebUI = window.openwebui = bridge;
  window.sendPrompt = bridge.submit;

  function select(element, key) {
    const value = attribute(element, "value") ?? element.textContent.trim();
    const several = /^multi/.test(attribute(element, "selection-mode") ?? "");
    const before = [selections[key] ?? []].flat();
    const toggled = before.includes(value) ? before.filter((v) => v !== value) : [...before, value];
    bridge.setSelection(key, several ? toggled : value);
    for (const other of document.querySelectorAll("[data-openwebui-select]")) {
      if (attribute(other, "select") !== key) continue;
      const its = attribute(other, "value") ?? other.textContent.trim();
      other.setAttribute("aria-pressed", [selections[key]].flat().includes(its));
    }
  }

  function act(element) {
    const text = (name) => {
      const template = attribute(element, name + "-template");
      return template === null ? attribute(element, name) : bridge.applyTemplate(template);
    };
    const key = element.getAttribute("data-openwebui-select");
    if (key) select(element, key);
    const fills = (attribute(element, "action") ?? attribute(element, "mode")) === "fill";
    if (text("prompt")) (fills ? bridge.fill : bridge.submit)(text("prompt"));
    if (text("copy")) bridge.copy(text("copy"));
    if (text("link")) bridge.openLink(text("link"));
    return key || text("prompt") || text("copy") || text("link");
  }

  addEventListener("click", (event) => {
    for (const element of event.composedPath().filter((node) => node instanceof Element)) {
      if (element.onclick && attribute(element, "force-declarative") === null) return;
      if (act(element)) return event.preventDefault();
    }
  });
  addEventListener("DOMContentLoaded", () =>
    new ResizeObserver(bridge.reportHeight).observe(document.body));
  systemDark.addEventListener("change", bridge.syncTheme);
  if (host) new MutationObserver(bridge.syncTheme).observe(host, { attributeFilter: ["class"] });
  bridge.syncTheme();
})();
"""


def rich_page(html: str, theme: object) -> str:
    """The bridge goes first, so that the page's own scripts can use it and its styles win."""
    if BRIDGE_MARKER in html:
        return html
    chosen = {"light": "light", "dark": "dark", "oled-dark": "dark"}.get(str(theme), "")
    body = re.sub(r"\A\s*<!doctype[^>]*>", "", html, flags=re.I)
    return (
        f'<!doctype html><meta charset="utf-8"><style>{BRIDGE_STYLE}</style>'
        f'<script {BRIDGE_MARKER} data-theme="{chosen}">{BRIDGE_SCRIPT}</script>{body}'
    )


# ==================================================================================================
# Uploads: the chat's attachments, copied into the workspace once and then left to the agent.
# ==================================================================================================

MAX_FILE_BYTES = 500_000_000
MAX_STEM_BYTES = 200


def attached_files(request: ChatRequest) -> dict[str, str]:
    """Names by id. The browser wrote these entries, so only the id is used to find a file."""
    latest = (request.metadata.get("user_message") or {}).get("files") or []
    found = {}
    for entry in (*(request.body.get("copilot_files") or []), *request.files, *latest):
        file = (entry["file"] if isinstance(entry.get("file"), dict) else {}) | entry
        if file.get("id") and file.get("type", "file") in ("file", "image"):
            found[str(file["id"])] = str(file.get("name") or file.get("filename") or file["id"])
    return found


def safe_name(name: str) -> tuple[str, str]:
    """Stem and suffix of a name that stays in its folder and fits the file system."""
    last = re.sub(r"[\x00-\x1f\x7f]", "_", re.split(r"[/\\]", name)[-1]).strip()
    path = Path(last if last.strip(".") else "file")
    suffix = path.suffix if len(path.suffix) <= 10 else ""
    stem = path.name.removesuffix(suffix).encode(errors="replace")[:MAX_STEM_BYTES]
    return stem.decode(errors="ignore"), suffix


def copy_upload(store: ChatStore, note: str, name: str, source: Path) -> str | None:
    """The name that it got, or None if it is too large."""
    if source.stat().st_size > MAX_FILE_BYTES:
        return None
    with source.open("rb") as original, (store.folder / "uploads.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # replies side by side bring the same files
        if copied := store.read(note):
            return str(copied["name"])
        stem, suffix = safe_name(name)
        taken = {".home", ".skills", *(path.name for path in store.workspace.iterdir())}
        names = (f"{stem}{f' ({n})' if n > 1 else ''}{suffix}" for n in itertools.count(1))
        name = next(candidate for candidate in names if candidate not in taken)
        with write_inside(store.workspace, name, replace=False) as copy:
            shutil.copyfileobj(original, copy, 1 << 20)
        store.write(note, {"name": name})
    return name


async def import_uploads(chat: Chat) -> list[str]:
    """The attachments' names in the workspace."""
    names = []
    for file_id, label in attached_files(chat.request).items() if host_env() else ():
        note = f"upload-{short_digest(file_id)}"
        name = (await asyncio.to_thread(chat.store.read, note)).get("name")
        if not name:
            upload = await host_upload(chat.request, file_id)
            if not upload or not await asyncio.to_thread(upload[1].is_file):
                chat.reply.notice(Text("upload_missing", name=label))
                continue
            name = await asyncio.to_thread(copy_upload, chat.store, note, *upload)
        if name:
            names.append(name)
        else:
            chat.reply.notice(Text("upload_too_large", name=label, limit=MAX_FILE_BYTES // 10**6))
    return names


# ==================================================================================================
# Publish: handing a workspace file to the user through the host's storage.
# ==================================================================================================

MAX_EMBED_BYTES = 5_000_000
THEME_SECONDS = 2
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")
PUBLISH = ToolSpec(
    "publish_file_from_workspace",
    "Give the user a file. Images and HTML show in the chat; HTML must be self-contained, and "
    'an element with data-openwebui-prompt="..." sends that prompt when clicked.',
    object_schema("filename", filename=STRING, embed_type=choice_schema("richui", "artifacts")),
)


async def publish(chat: Chat, arguments: Json) -> ToolOutput:
    path = str(arguments["filename"]).strip()
    name, suffix = PurePosixPath(path).name, PurePosixPath(path).suffix.lower()
    is_page = suffix in (".html", ".htm")
    with await asyncio.to_thread(read_inside, chat.store.workspace, path) as file:
        size = file.seek(0, 2)
        if not 0 < size <= MAX_FILE_BYTES:
            raise ToolError(f"{name} has {size} bytes; 1 to {MAX_FILE_BYTES} can be published.")
        file.seek(0)
        page = await asyncio.to_thread(file.read) if is_page and size <= MAX_EMBED_BYTES else b""
        file.seek(0)
        file_id = await host_store_file(chat.request, name, file)

    url = f"/api/v1/files/{file_id}/content"
    shown = {"type": "file", "id": file_id, "url": file_id, "name": name, "size": size}
    key = str(chat.store.workspace / path)  # publishing again replaces the earlier entry
    chat.reply.files[key] = shown | (
        {"type": "image", "url": url} if suffix in IMAGE_SUFFIXES else {}
    )
    if page:
        await show_page(chat, key, page.decode("utf-8-sig", "replace"), arguments.get("embed_type"))
    result = {
        "file_id": file_id,
        "filename": name,
        "download_url": url,
        "message": "Published.",
        "hint": "It is attached to your reply. To link it, use download_url unchanged.",
        "url_type": "internal_relative_path",
        "path_specification": "Starts with /api; add no host.",
        "rich_ui_supported": bool(page),
    }
    if is_page or suffix == ".pdf":
        result["view_url"] = f"{url}/html" if is_page else url
    return ToolOutput(json.dumps(result, ensure_ascii=False))


async def show_page(chat: Chat, key: str, html: str, embed_type: object) -> None:
    if embed_type == "artifacts":
        chat.reply.closing_texts[key] = fenced(html, "html")
        return
    # A sandboxed frame cannot see the page around it, so it is told the theme now.
    query = {"code": "return localStorage.theme"}
    theme = await call_browser(chat.reply, "execute", query, THEME_SECONDS)
    chat.reply.embeds[key] = rich_page(html, theme)


def publish_tool(chat: Chat) -> AgentTool:
    return AgentTool(PUBLISH, partial(publish, chat))


# ==================================================================================================
# Sandbox: who gets a shell, and what a sandboxed one can see.
# ==================================================================================================

Shell = Literal["none", "sandboxed", "confirmed", "unconfined"]
PROBE_SECONDS = 60
# The runtime shows a sandbox all of /etc, where services keep passwords. We leave it these.
PUBLIC_ETC = (
    *("alternatives", "ld.so.cache", "passwd", "group", "hosts", "nsswitch.conf", "fonts"),
    *("resolv.conf", "mime.types", "ssl/certs", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust"),
)


@dataclass(frozen=True)
class Sandbox:
    readable: list[str]
    denied: list[str]
    network: bool
    problem: str = ""

    def config(self, writable: list[Path]) -> Json:
        filesystem = {
            "readonlyPaths": self.readable,
            "readwritePaths": list(map(str, writable)),
            "deniedPaths": self.denied,
        }
        network = {"allowOutbound": self.network, "allowLocalNetwork": False}
        return {
            "enabled": True,
            "allowBypass": False,
            "allowDevToolAccess": False,
            "userPolicy": {"filesystem": filesystem, "network": network},
        }


def wants_sandbox(access: str, *, is_admin: bool) -> bool:
    return access == "auto" or (access == "unconfined_admins" and not is_admin)


def decide_shell(access: str, request: ChatRequest, sandbox: Sandbox | None) -> Shell:
    if not wants_sandbox(access, is_admin=request.is_admin):
        return "none" if access == "off" else "unconfined"
    if sandbox and not sandbox.problem:
        return "sandboxed"
    return "confirmed" if request.is_admin and request.has_browser else "none"


def around(folder: Path, private: list[Path]) -> Iterator[Path]:
    """Cover a folder but for the private paths in it. Denying those would deny the workspace."""
    real = folder.resolve()
    if not any(path.is_relative_to(real) for path in private):
        yield folder
    elif real not in private and not folder.is_symlink():
        for child in folder.iterdir():
            yield from around(child, private)


def plan_sandbox(runtime: Runtime) -> Sandbox:
    private = [path.resolve() for path in (*host_private_paths(), runtime.spec.pipe_dir)]
    private = [path for path in private if path.exists()]
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_prefix).resolve()}
    python = {prefix / part for prefix in prefixes for part in ("bin", "lib", "pyvenv.cfg")}
    python |= {Path(site.getusersitepackages())} if site.ENABLE_USER_SITE else set()
    readable = [part for root in sorted(python) if root.exists() for part in around(root, private)]
    beside = runtime.executable.parent
    readable += [
        path for path in (beside / "ripgrep", beside.parent.parent / "ripgrep") if path.exists()
    ]
    readable += [Path("/etc", name) for name in PUBLIC_ETC if Path("/etc", name).exists()]
    denied = [str(runtime.temp_dir), "/etc"]
    return Sandbox(list(map(str, readable)), denied, runtime.spec.sandbox_network)


def shell_setup(workspace: Path, packages: Path | None, system_path: str) -> str:
    """Sourced before each command: the host's Python, and a home that nobody else shares."""
    path: list[object] = [Path(sys.executable).parent, system_path]
    variables: dict[str, object] = {"HOME": workspace / ".home", "MPLBACKEND": "Agg"}
    if packages:
        libraries = sysconfig.get_path("purelib", "posix_prefix", {"base": str(packages)})
        variables.update(PIP_PREFIX=packages, PYTHONPATH=libraries, NPM_CONFIG_PREFIX=packages)
        path.insert(0, packages / "bin")
    variables["PATH"] = os.pathsep.join(map(str, path))
    lines = [f"export {name}={shlex.quote(str(value))}" for name, value in variables.items()]
    return "\n".join([*lines, '[ -d "$HOME" ] || mkdir -p "$HOME"', ""])


class ProbeHandlers:
    async def permit(self, request: Any) -> Any:
        from copilot.generated.rpc import PermissionDecisionApproveOnce

        return PermissionDecisionApproveOnce()


async def probe_sandbox(pool: SessionPool) -> Sandbox:
    """With a real command: the runtime claims support also where namespaces are forbidden."""
    from copilot.generated.rpc import ToolsExecuteRequest

    sandbox = await asyncio.to_thread(plan_sandbox, pool.runtime)
    hidden = (pool.runtime.folder / "canary", host_data_dir() / "webui.db")
    await asyncio.to_thread(hidden[0].touch)
    checks = " && ".join(f"test ! -e {shlex.quote(str(path))}" for path in hidden)
    command = f"{checks} && echo confined-$((6*7)) || echo DATA_DIR lies in a system folder"
    config = SessionConfig(
        {
            "model": "byok/probe",
            "providers": [STAND_IN_PROVIDER],
            "models": [{"id": "probe", "provider": "byok"}],
        },
        Equipment(builtin_tools=("bash",), sandbox=sandbox.config([])),
        "",
    )
    session = await pool.seed(config, [])
    handlers: Any = ProbeHandlers()
    session.handlers = handlers
    try:
        call = {"name": "bash", "arguments": {"command": command, "description": "Probe"}}
        result: Any = await session.handle.rpc.tools.execute(
            ToolsExecuteRequest.from_dict(call), timeout=PROBE_SECONDS
        )
    finally:
        pool.discard(session)
    output = str(result["textResultForLlm"]).split("<shellId")[0].strip()
    problem = "" if "confined-42" in output else output[:600] or "no output"
    return replace(sandbox, problem=problem)


async def checked_sandbox(pool: SessionPool, *, again: bool = False) -> Sandbox:
    """Probed once per runtime."""
    probe = pool.sandbox_probe
    if not probe or (probe.done() and (again or probe.cancelled() or probe.exception())):
        probe = pool.sandbox_probe = asyncio.create_task(probe_sandbox(pool))
    sandbox: Sandbox = await asyncio.shield(probe)
    return sandbox


# ==================================================================================================
# Todos: the agent's plan in the host's task list. It lives in the chat, so it follows branches.
# ==================================================================================================

TASK_STATUSES = {
    "pending": "pending",
    "in_progress": "in_progress",
    "done": "completed",
    "blocked": "pending",
}
TODO_SCHEMA = object_schema("title", "status", title=STRING, status=choice_schema(*TASK_STATUSES))
UPDATE_TODOS = ToolSpec(
    "update_todos",
    "Show the user your plan for multi-step work. Send the whole list each time.",
    object_schema("todos", todos={"type": "array", "items": TODO_SCHEMA}),
)
RENDER_TODOS = ToolSpec(
    "render_todo_widget", "Show the todo list again.", object_schema(force=BOOLEAN)
)


async def update_todos(chat: Chat, arguments: Json) -> ToolOutput:
    tasks = []
    for number, todo in enumerate(arguments["todos"], 1):
        if todo.get("status") not in TASK_STATUSES:
            raise ToolError(f"A todo's status is one of: {', '.join(TASK_STATUSES)}.")
        title = f"{todo['title']} (blocked)" if todo["status"] == "blocked" else str(todo["title"])
        tasks.append({"id": str(number), "content": title, "status": TASK_STATUSES[todo["status"]]})
    await host_save_tasks(chat.request, tasks)
    chat.reply.event("chat:message:tasks", {"tasks": tasks})
    return ToolOutput("The list is shown.")


async def render_todos(chat: Chat, _: Json) -> ToolOutput:
    calls = [call for message in chat.history.messages for call in message.calls]
    lists = [call.arguments for call in calls if call.name == UPDATE_TODOS.name]
    if lists:
        await update_todos(chat, lists[-1])
    reason = "shown" if lists else "no todos yet; call update_todos"
    return ToolOutput(json.dumps({"emitted": bool(lists), "changed": False, "reason": reason}))


def todo_tools(chat: Chat) -> list[AgentTool]:
    return [
        AgentTool(UPDATE_TODOS, partial(update_todos, chat), needs_approval=False),
        AgentTool(RENDER_TODOS, partial(render_todos, chat), needs_approval=False),
    ]


# ==================================================================================================
# Toolbox: running this turn's tools, and deciding on what the runtime's own tools may do.
# ==================================================================================================

DECLINED = "The user did not approve this."


@dataclass(frozen=True, repr=False)
class Toolbox:
    chat: Chat
    shell: Shell
    tools: dict[str, AgentTool]

    @property
    def _asks_first(self) -> bool:
        return self.chat.request.params.get("tool_approval_mode") == "ask"

    async def run(self, invocation: Any) -> Any:
        from copilot.tools import ToolBinaryResult, ToolResult

        try:
            output = await self._run(self.tools[invocation.tool_name], invocation.arguments or {})
        except Exception as error:  # whatever a tool raises is the model's to read and mend
            log.debug("The tool %s failed: %s", invocation.tool_name, type(error).__name__)
            words = (
                str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
            )
            text = json.dumps({"error": redact(words, self.chat.reply.secrets)}, ensure_ascii=False)
            return ToolResult(text, "failure", error=text)
        images = image_attachments(Message("tool", images=output.images))
        binaries = [ToolBinaryResult(image["data"], image["mimeType"]) for image in images]
        return ToolResult(well_formed(output.text), binary_results_for_llm=binaries or None)

    async def _run(self, tool: AgentTool, arguments: Json) -> ToolOutput:
        if tool.needs_approval and self._asks_first:
            shown = json.dumps(arguments, ensure_ascii=False, indent=2)
            if not await confirm(self.chat.reply, Text("confirm_tool", tool=tool.spec.name), shown):
                raise ToolError(DECLINED)
        return await tool.run(arguments)

    async def vet(self, call: Any) -> Any:
        """Editing tools read a file before they ask permission, and their errors describe it."""
        name = call["toolName"]
        paths = (
            named_paths(call["toolArgs"]) if name in FILE_TOOLS and name not in self.tools else []
        )
        reason = await self._outside(paths)
        return (
            {"permissionDecision": "deny", "permissionDecisionReason": reason} if reason else None
        )

    async def _outside(self, paths: list[str]) -> str | None:
        workspace = self.chat.store.workspace
        inside = await asyncio.to_thread(lambda: all(is_inside(workspace, path) for path in paths))
        return None if inside else f"File tools work only inside {workspace}."

    async def permit(self, request: Any) -> Any:
        from copilot.generated.rpc import PermissionDecisionApproveOnce, PermissionDecisionReject

        reason = await self._objection(request.to_dict())
        return PermissionDecisionReject(reason) if reason else PermissionDecisionApproveOnce()

    async def _objection(self, request: Json) -> str | None:
        kind, reply = request["kind"], self.chat.reply
        if request.get("requestSandboxBypass") or kind not in ("read", "write", "shell"):
            return "That is not allowed here."
        if kind == "shell":
            if self.shell == "none":
                return "There is no shell here."
            asks = self._asks_first or self.shell == "confirmed"
            title = Text("confirm_sandboxed" if self.shell == "sandboxed" else "confirm_command")
            detail = request["fullCommandText"]
        else:
            path = request.get("path") or request["fileName"]
            sources = [e["before"]["path"] for e in request.get("fileEdits", ()) if "before" in e]
            if reason := await self._outside([path, *sources]):
                return reason
            asks = self._asks_first and kind == "write"
            title, detail = Text("confirm_write"), request.get("diff") or path
        return DECLINED if asks and not await confirm(reply, title, detail) else None

    async def ask(self, question: Any) -> Any:
        choices = question.get("choices") or []
        answer = await ask_question(self.chat.reply, question["question"], choices)
        text = answer or "The user did not answer. Go on with your best judgement, or stop and ask."
        return {"answer": text, "wasFreeform": text not in choices}


# ==================================================================================================
# Agent: which tools this user gets in this chat, and what the model is told about them.
# ==================================================================================================

SHELL_TOOLS = ("bash", "read_bash", "stop_bash")


def agent_prompt(workspace: Path, shell: Shell, uploads: list[str], *, network: bool) -> str:
    lines = [
        f"You are GitHub Copilot, an agent in an Open WebUI chat. Today is {date.today()}.",
        "Use tools only when they help, and answer in Markdown in the user's language.",
        f"This chat's workspace is {workspace}. The user sees a file only once you publish it.",
    ]
    if shell != "none":
        lines.append("The shell has Python with many libraries. Commands end when your reply ends.")
    if shell == "sandboxed" and not network:
        lines.append("It has no network.")
    if uploads:
        names = json.dumps(uploads, ensure_ascii=False)
        lines.append(f"The user's attachments are in the workspace: {names}")
    return "\n".join(lines)


async def own_tools(chat: Chat) -> list[AgentTool]:
    tools = todo_tools(chat)
    if host_env():
        tools += [publish_tool(chat), *await skill_tools(chat)]
    if host_env() and chat.settings.allows("ENABLE_OPENWEBUI_SKILLS"):
        tools.append(manage_skills_tool(chat))
    return tools


async def prepare_agent(chat: Chat) -> tuple[SessionConfig, Toolbox]:
    request, admin, workspace = chat.request, chat.settings.admin, chat.store.workspace
    system = without_host_skills(chat.history.system, chat.settings)
    if not chat.settings.allows("ENABLE_AGENT_TOOLS"):
        tools = bridged_tools(chat, set())
        equipment = Equipment(workspace, tools=tuple(tool.spec for tool in tools))
        return chat.config(system, equipment), Toolbox(chat, "none", by_name(tools))

    wanted = wants_sandbox(admin.SHELL_ACCESS, is_admin=request.is_admin)
    sandbox = await checked_sandbox(chat.pool) if wanted else None
    shell = decide_shell(admin.SHELL_ACCESS, request, sandbox)
    packages = None
    if shell != "none" and (admin.SANDBOX_NETWORK or shell != "sandboxed"):
        packages = chat.settings.state_dir / "packages" / path_name(request.user_id)
        await asyncio.to_thread(packages.mkdir, parents=True, exist_ok=True)

    builtin = (*FILE_TOOLS, "task", *(SHELL_TOOLS if shell != "none" else ()))
    builtin += ("ask_user",) if request.has_browser else ()
    tools = await own_tools(chat)
    tools += bridged_tools(chat, {*builtin, *by_name(tools)})
    writable = [packages] if packages else []
    system_path = chat.pool.runtime.spec.environment["PATH"]
    equipment = Equipment(
        workspace,
        builtin_tools=builtin,
        tools=tuple(tool.spec for tool in tools),
        sandbox=sandbox.config(writable) if sandbox and shell == "sandboxed" else None,
        shell_setup=shell_setup(workspace, packages, system_path) if shell != "none" else "",
    )
    uploads = await import_uploads(chat)
    prompt = agent_prompt(workspace, shell, uploads, network=admin.SANDBOX_NETWORK)
    config = chat.config(f"{prompt}\n\n{system}".strip(), equipment)
    return config, Toolbox(chat, shell, by_name(tools))


def by_name(tools: list[AgentTool]) -> dict[str, AgentTool]:
    return {tool.spec.name: tool for tool in tools}


# ==================================================================================================
# Keeper: starts this worker's runtime on first need, replaces it, and tidies up after it.
# ==================================================================================================

TICK_SECONDS = 1.0
SWEEP_SECONDS = 600
RUNTIME_IDLE_SECONDS = 3_600


class Keeper:
    def __init__(self, is_unloaded: Callable[[], bool]) -> None:
        self._is_unloaded = is_unloaded
        self._pools: list[SessionPool] = []  # one is current; stale ones finish their turns
        self._starting: asyncio.Task[None] | None = None
        self._downloading = asyncio.Event()
        self._http: aiohttp.ClientSession | None = None
        self._janitor: asyncio.Task[None] | None = None
        self._state_dir: Path | None = None

    @property
    def http(self) -> aiohttp.ClientSession:
        if not self._http:
            self._http = new_http_session()
            self._janitor = asyncio.create_task(self._look_after(self._http))
        return self._http

    @contextlib.asynccontextmanager
    async def lease(
        self, settings: Settings, on_download: Callable[[], None] = lambda: None
    ) -> AsyncIterator[SessionPool]:
        spec = runtime_spec(settings)
        while not (pool := self._current(spec)):
            await self._wait_for_start(spec, on_download)
        pool.leases += 1
        try:
            yield pool
        finally:
            pool.leases -= 1
            pool.used_at = time.monotonic()

    def _current(self, spec: RuntimeSpec) -> SessionPool | None:
        usable = (pool for pool in self._pools if pool.runtime.is_usable)
        return next((pool for pool in usable if pool.runtime.spec == spec), None)

    async def _wait_for_start(self, spec: RuntimeSpec, on_download: Callable[[], None]) -> None:
        """All who wait share one start, which goes on if they leave."""
        if not self._starting or self._starting.done():
            self._starting = asyncio.create_task(self._start(spec))
        starting = self._starting
        downloading = asyncio.create_task(self._downloading.wait())
        try:
            await asyncio.wait([starting, downloading], return_when=asyncio.FIRST_COMPLETED)
        finally:
            downloading.cancel()
        if not starting.done():
            on_download()
        await asyncio.shield(starting)

    async def _start(self, spec: RuntimeSpec) -> None:
        await asyncio.to_thread(load_sdk)
        try:
            executable = await find_runtime(spec.executable, spec.pipe_dir, self._downloading.set)
        finally:
            self._downloading.clear()
        runtime = Runtime(spec, executable, self.http)
        await runtime.start()
        for earlier in self._pools:
            earlier.runtime.is_stale = True
        self._pools.append(SessionPool(runtime))
        self._state_dir = spec.state_dir

    def _is_busy(self) -> bool:
        starting = self._starting is not None and not self._starting.done()
        return starting or any(pool.leases for pool in self._pools)

    async def _look_after(self, http: aiohttp.ClientSession) -> None:
        sweep_at = 0.0
        try:
            while True:
                await asyncio.sleep(TICK_SECONDS)
                if self._is_unloaded() and not self._is_busy():
                    return
                try:
                    await self._release_idle()
                    if self._state_dir and time.monotonic() > sweep_at:
                        sweep_at = time.monotonic() + SWEEP_SECONDS
                        await self._sweep(self._state_dir)
                except Exception:
                    log.exception("The Copilot pipe could not tidy up; it will try again")
        finally:
            pools, self._pools, self._http = self._pools, [], None
            for pool in pools:
                await pool.close()
            await http.close()

    async def _release_idle(self) -> None:
        for pool in list(self._pools):
            pool.release_idle()
            unused = time.monotonic() - pool.used_at > RUNTIME_IDLE_SECONDS
            if not pool.leases and (unused or not pool.runtime.is_usable):
                self._pools.remove(pool)
                await pool.close()

    async def _sweep(self, state_dir: Path) -> None:
        for pool in list(self._pools):
            await asyncio.to_thread(pool.runtime.folder.touch)
        await asyncio.to_thread(sweep_expired, state_dir)
        await sweep_deleted_chats(state_dir)

    async def close(self) -> None:
        if self._starting:
            await asyncio.wait([self._starting])
        if self._janitor:
            await asyncio.sleep(0)  # a task that is cancelled before it starts skips its `finally`
            self._janitor.cancel()
            await asyncio.wait([self._janitor])


# ==================================================================================================
# Listing: asking Copilot or an endpoint which models it has.
# ==================================================================================================

LISTING_SECONDS = 15
MAX_LISTING_BYTES = 32_000_000
MAX_LISTED_MODELS = 10_000
WINDOW_KEYS = (
    *("max_input_tokens", "max_model_len", "n_ctx", "loaded_context_length", "context_length"),
    *("context_window", "max_context_length", "context_size", "inputTokenLimit"),
)


async def fetch_entries(
    http: aiohttp.ClientSession, url: URL | str, headers: dict[str, str], source: str
) -> list[Json]:
    try:
        async with (
            asyncio.timeout(LISTING_SECONDS),
            http.get(url, headers=headers, allow_redirects=False) as response,
        ):
            text = (await read_at_most(response, MAX_LISTING_BYTES)).decode(errors="replace")
    except (aiohttp.ClientError, TimeoutError) as error:
        raise network_error(source, error) from None
    if response.status != 200:
        secrets = [value.removeprefix("Bearer ") for value in headers.values()]
        secrets += URL(url).query.values()
        raise refusal_error(source, response.status, redact(text, secrets))
    try:
        found = json.loads(text)
    except json.JSONDecodeError:
        found = None
    entries = found.get("data", found.get("models")) if isinstance(found, dict) else found
    if not isinstance(entries, list) or len(entries) > MAX_LISTED_MODELS:
        raise PipeError("bad_listing", source=source, limit=MAX_LISTED_MODELS)
    return [entry if isinstance(entry, dict) else {"id": entry} for entry in entries]


def listed_window(entry: Json) -> int | None:
    holders = [entry, *(value for value in entry.values() if isinstance(value, dict))]
    sizes = (str(holder.get(key)) for key in WINDOW_KEYS for holder in holders)
    return next((int(s) for s in sizes if s.isdecimal() and int(s) >= SMALLEST_WINDOW), None)


async def list_endpoint(http: aiohttp.ClientSession, endpoint: Endpoint) -> dict[str, Model]:
    url, headers = endpoint.url("models"), endpoint.headers
    if endpoint.dialect == "azure":  # it lists base models, but requests go to deployments
        raise PipeError("azure_needs_models", source=endpoint.label)
    if endpoint.dialect == "anthropic":
        url, headers = url.update_query(limit=1000), {"anthropic-version": "2023-06-01", **headers}
    models = {}
    for entry in await fetch_entries(http, url, headers, endpoint.label):
        if model_id := str(entry.get("id") or entry.get("name") or ""):
            models[model_id] = Model(model_id, str(entry.get("name") or ""), listed_window(entry))
    return models


def official_model(entry: Json, runtime_ids: set[str]) -> Model | None:
    capabilities, billing = entry.get("capabilities") or {}, entry.get("billing") or {}
    supports, limits = capabilities.get("supports") or {}, capabilities.get("limits") or {}
    if (
        entry.get("model_picker_enabled") is False
        or capabilities.get("type", "chat") != "chat"
        or (entry.get("policy") or {}).get("state") == "disabled"
    ):
        return None
    return Model(
        id=entry["id"],
        name=entry.get("name") or "",
        window=limits.get("max_prompt_tokens") or limits.get("max_context_window_tokens"),
        multiplier=billing.get("multiplier"),
        token_prices=billing.get("token_prices") or {},
        efforts=tuple(supports.get("reasoning_effort") or ()),
        sees_images=bool(supports.get("vision")),
        runtime_id=entry["id"] if entry["id"] in runtime_ids else ALIAS_PREFIX + entry["id"],
    )


async def list_copilot(pool: SessionPool, token: str) -> dict[str, Model] | None:
    """None when the list has changed under the runtime, which keeps its first copy for good."""
    from copilot.generated.rpc import ModelsListRequest

    gateway, asked_at = pool.runtime.gateway, time.monotonic()
    try:
        request = ModelsListRequest.from_dict({"gitHubToken": token})
        known: Any = await pool.runtime.client.rpc.models.list(request, timeout=LISTING_SECONDS * 2)
        listing = gateway.listings[token]
    except Exception as error:
        raise PipeError("copilot_listing", detail=redact(str(error), [token])) from None
    if listing.fetched_at < asked_at:
        fresh = await fetch_entries(gateway.http, listing.url, listing.headers, "GitHub Copilot")
        if fresh != listing.models:
            pool.runtime.is_stale = True
            return None
    runtime_ids = {model.id for model in known.models}
    models = (official_model(entry, runtime_ids) for entry in listing.models)
    return {model.id: model for model in models if model}


# ==================================================================================================
# Catalog: the cached model lists, the host's model menu, and resolving an id to a route.
# ==================================================================================================

MENU_SECONDS = 10
RETRY_LISTING_SECONDS = 30
MAX_CACHED_LISTS = 256
Models = dict[str, Model]


@dataclass
class CachedList:
    models: Models | None = None
    failure: PipeError | None = None
    fetched_at: float = float("-inf")
    fetching: asyncio.Task[None] | None = None

    async def refresh(self, fetch: Callable[[], Awaitable[Models]]) -> None:
        try:
            self.models, self.failure = await fetch(), None
        except PipeError as failure:
            log.warning("Could not list models: %s", failure)
            self.failure = failure
        self.fetched_at = time.monotonic()


def menu_entry(model_id: str, text: Text) -> Json:
    return {"id": model_id, "name": text.render("en")}


class Catalog:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._lists: dict[str, CachedList] = {}  # by credential, so that users share none

    async def _cached(self, key: str, ttl: int, fetch: Callable[[], Awaitable[Models]]) -> Models:
        """One fetch however many ask. After a failure the last good list stays."""
        cached = self._lists[key] = self._lists.pop(key, CachedList())
        if len(self._lists) > MAX_CACHED_LISTS:
            del self._lists[next(iter(self._lists))]
        lifetime = min(ttl, RETRY_LISTING_SECONDS) if cached.failure else ttl
        if time.monotonic() - cached.fetched_at >= lifetime:
            if not cached.fetching or cached.fetching.done():
                cached.fetching = asyncio.create_task(cached.refresh(fetch))
            await asyncio.shield(cached.fetching)
        if cached.models is None and cached.failure:
            raise cached.failure.with_traceback(None)
        return cached.models or {}

    async def fetch_official(self, settings: Settings) -> Models:
        while True:
            async with self._keeper.lease(settings) as pool:
                if (models := await list_copilot(pool, settings.github_token)) is not None:
                    return models

    async def _official(self, settings: Settings) -> Models:
        admin = settings.admin
        key = repr((settings.github_token, admin.COPILOT_CLI_PATH, admin.CUSTOM_ENV_VARS))
        return await self._cached(key, admin.MODEL_CACHE_TTL, lambda: self.fetch_official(settings))

    async def _byok(self, settings: Settings, endpoint: Endpoint) -> Models:
        return await self._cached(
            repr((endpoint.dialect, str(endpoint.root), endpoint.headers)),
            settings.admin.MODEL_CACHE_TTL,
            lambda: list_endpoint(self._keeper.http, endpoint),
        )

    async def resolve(
        self, settings: Settings, model_id: str, on_download: Callable[[], None]
    ) -> Route:
        if model_id in PLACEHOLDER_IDS:
            route = await self._resolve_placeholder(settings, model_id)
        elif is_byok_model(model_id):
            route = await self._resolve_byok(settings, *split_byok_id(model_id))
        else:
            route = await self._resolve_official(settings, official_name(model_id), on_download)
        if refusal := objection(settings, route.model):
            raise refusal
        return route

    async def _resolve_official(
        self, settings: Settings, name: str, on_download: Callable[[], None]
    ) -> Route:
        if not settings.github_token:
            raise PipeError("no_token")
        async with self._keeper.lease(settings, on_download):  # so that a download shows
            models = await self._official(settings)
        if not (model := models.get(name)):
            raise PipeError("unknown_model", model=name, source="GitHub Copilot")
        return Route(model, None, settings.has_own_github_token, settings.github_token)

    async def _resolve_byok(self, settings: Settings, endpoint_name: str, name: str) -> Route:
        if not (endpoint := settings.endpoint(endpoint_name)):
            raise PipeError("no_endpoint", model=name)
        if endpoint.models and name not in endpoint.models:
            raise PipeError("not_in_models", model=name, models=", ".join(endpoint.models))
        model = Model(name, window=endpoint.windows.get(name.lower()) or endpoint.windows.get(""))
        if not model.window and endpoint.dialect != "azure":
            try:
                model = (await self._byok(settings, endpoint)).get(name, model)
            except PipeError as failure:  # many endpoints chat without listing
                log.debug("No window is known for %s: %s", name, failure)
        return Route(replace(model, runtime_id=name), endpoint, endpoint.is_users_own)

    async def _resolve_placeholder(self, settings: Settings, model_id: str) -> Route:
        if model_id in ("warming_up", "none"):
            problems = [e["name"] for e in await self.menu(settings) if e["id"] in PLACEHOLDER_IDS]
            raise PipeError("not_a_model", detail=" ".join(problems))
        endpoint = settings.endpoint("")
        if endpoint and endpoint.is_users_own and (own := read_list(settings.user.BYOK_MODELS)):
            return await self._resolve_byok(settings, "", own[0])
        raise PipeError("no_own_model" if model_id == "own_model" else "no_credentials")

    async def menu(self, settings: Settings) -> list[Json]:
        """Each source on its own: one that fails or is slow hides no other."""
        names, problems = [""], []
        try:
            names += named_endpoint_fields(settings.admin)
        except PipeError as failure:
            problems.append(str(failure))
        sources = [self._official_menu(settings), *(self._byok_menu(settings, n) for n in names)]
        entries: list[Json] = []
        waits = (asyncio.wait_for(source, MENU_SECONDS) for source in sources)
        results = await asyncio.gather(*waits, return_exceptions=True)
        for result in results:
            if isinstance(result, list):
                entries += result
            elif not isinstance(result, TimeoutError):
                problems.append(str(result))
        if any(isinstance(result, TimeoutError) for result in results):
            entries.append(menu_entry("warming_up", Text("warming_up")))
        if problems:
            entries.append({"id": "none", "name": "⚠ " + " ".join(problems)})
        if settings.admin.LIST_OWN_MODEL:
            entries.append(menu_entry("own_model", Text("own_model")))
        if entries:
            return entries
        if settings.github_token or len(names) > 1 or settings.endpoint(""):
            return [menu_entry("none", Text("no_models"))]
        return [menu_entry("no_credentials", Text("no_credentials"))]

    async def _official_menu(self, settings: Settings) -> list[Json]:
        if not settings.github_token:
            return []
        listed = (await self._official(settings)).values()
        labels = {m.id: official_label(m) for m in listed if not objection(settings, m)}
        entries = [
            {"id": OFFICIAL_PREFIXES[0] + name, "name": text} for name, text in labels.items()
        ]
        # The host runs a workspace model only if its base is listed, under whatever prefix.
        for base in sorted(await host_base_model_ids()):
            if base.startswith(OFFICIAL_PREFIXES[1:]) and official_name(base) in labels:
                entries.append({"id": base, "name": f"{labels[official_name(base)]} [old id]"})
        return entries

    async def _byok_menu(self, settings: Settings, name: str) -> list[Json]:
        if not (endpoint := settings.endpoint(name)):
            return []
        models = (
            list(map(Model, endpoint.models)) or (await self._byok(settings, endpoint)).values()
        )
        return [
            {"id": byok_id(name, model.id), "name": f"{model.id} ({name})" if name else model.id}
            for model in models
            if not objection(settings, model)
        ]


# ==================================================================================================
# Turn: one run of the agent, from the runtime's events to the reply.
# ==================================================================================================

WATCH_SECONDS = 1.0
SUMMARY_PROMPT_TOKENS = 2_000  # what the runtime adds to a chat to have it summarised


class Turn:
    """Adds what the model says and does to `history`, which so stays equal to the session."""

    def __init__(self, session: Session, ticket: Ticket, history: History, timeout: int) -> None:
        self.session = session
        self.ticket = ticket
        self.reply = ticket.reply
        self.history = history
        self.timeout = timeout
        self.summary: Summary | None = None
        self.summarised_tokens = 0
        self.is_reusable = True
        self._summarising: int | None = None
        self._answered = False
        self._streamed: Counter[str] = Counter()  # characters shown of each unfinished message
        self._finished: set[str] = set()
        self._showed_thinking = False
        self._reconnects = 0
        self._used_tools = False
        self._manual = False

    async def answer(self, prompt: Message | None) -> None:
        """With no prompt, the agent carries on from the history that it has."""
        from copilot.generated.rpc import SendMessagesRequest

        handle = self.session.handle
        await self._run(
            lambda: (
                handle.send(prompt.text, attachments=image_attachments(prompt))
                if prompt
                else handle.rpc.send_messages(SendMessagesRequest(messages=[]))
            )
        )
        if self._used_tools and await self.session.running_tasks():
            self.is_reusable = False  # closing the session ends them

    async def summarise(self, focus: str) -> Summary:
        from copilot.generated.rpc import SessionHistoryCompactRequest

        request = SessionHistoryCompactRequest(custom_instructions=focus or None)
        self._manual = self._answered = True
        await self._run(lambda: self.session.handle.rpc.history.compact(request))
        if not self.summary:
            raise self.ticket.summary_failure or PipeError("no_summary")
        return self.summary

    async def _run(self, start: Callable[[], Awaitable[object]]) -> None:
        runtime, ticket = self.session.runtime, self.ticket
        runtime.gateway.tickets[self.session.id] = ticket
        unsubscribe = self.session.handle.on(self._on_event)
        starting = asyncio.ensure_future(start())
        starting.add_done_callback(self._on_started)
        closed = asyncio.create_task(ticket.closed.wait())
        try:
            while not (await asyncio.wait([closed], timeout=WATCH_SECONDS))[0]:
                silence = time.monotonic() - ticket.heard_at
                if silence > WATCH_SECONDS and not await runtime.is_alive():
                    ticket.close(PipeError("runtime_died"))
                elif self.reply.open_dialogs:
                    ticket.heard_at = time.monotonic()
                elif 0 < self.timeout < silence:
                    ticket.close(PipeError("silent", seconds=self.timeout))
        finally:
            ticket.close()
            unsubscribe()
            del runtime.gateway.tickets[self.session.id]
        if ticket.failure:
            raise ticket.failure

    def _on_started(self, starting: asyncio.Future[object]) -> None:
        if not starting.cancelled() and (error := starting.exception()):
            failure = PipeError("no_summary" if self._manual else "runtime_error", detail=error)
            self.ticket.close(self.ticket.summary_failure or failure)

    def _on_event(self, event: Any) -> None:
        if self.ticket.closed.is_set():
            return
        self.ticket.heard_at = max(self.ticket.heard_at, time.monotonic())
        # Handlers are named after events; the rest are of no interest. A sub-agent's work is
        # not part of the chat, only its cost is.
        prefix = "_on_subagent_" if event.agent_id else "_on_"
        if handler := getattr(self, prefix + event.type.value.replace(".", "_"), None):
            handler(event.data)

    def _on_assistant_message_delta(self, data: Any) -> None:
        if data.delta_content and data.message_id not in self._finished:
            self._streamed[data.message_id] += len(data.delta_content)
            self.reply.text(data.delta_content)

    def _on_assistant_reasoning_delta(self, data: Any) -> None:
        self._showed_thinking = self.reply.show_thinking
        self.reply.thinking(data.delta_content)

    def _on_assistant_message(self, data: Any) -> None:
        # Deltas travel apart from other events, and a provider may send none.
        self._finished.add(data.message_id)
        if rest := data.content[self._streamed.pop(data.message_id, 0) :]:
            self.reply.text(rest)
        requests = data.tool_requests or ()
        calls = tuple(
            Call(call.tool_call_id, call.name, call_arguments(call.arguments)) for call in requests
        )
        if calls or data.content.strip():
            self.history.extend([Message("assistant", data.content, calls=calls)])
        for call in calls:
            self._used_tools = True
            self.session.used_shell |= call.name in ("bash", "task")
            self.reply.open_card(call)
        self._showed_thinking = False

    def _on_tool_execution_complete(self, data: Any) -> None:
        result = data.result.content if data.result else data.error.message if data.error else ""
        self.is_reusable &= data.success  # the model is given other words for a failure than we are
        exit_code = data.shell_execution and data.shell_execution.exit_code
        self.history.extend([Message("tool", result, call_id=data.tool_call_id)])
        self.reply.close_card(data.tool_call_id, result, failed=not data.success or bool(exit_code))

    def _on_assistant_usage(self, data: Any) -> None:
        self._count("agent", data)
        if data.finish_reason == "length":  # the runtime would buy a continuation unasked
            self.reply.notice(Text("cut_at_limit"))
            self.reply.finish_reason = "length"
            self.is_reusable, self.ticket.is_spent = False, True

    def _on_subagent_assistant_usage(self, data: Any) -> None:
        self._count("subagents", data)

    def _count(self, kind: str, data: Any) -> None:
        self.reply.usage.add(kind, data)
        if not self.ticket.route.is_byok_model:
            self.reply.usage.add_premium(data.to_dict())

    def _on_subagent_tool_execution_start(self, data: Any) -> None:
        self.reply.progress(Text("subagent_working", tool=data.tool_name))

    def _on_assistant_turn_retry(self, _: Any) -> None:
        """The gateway retries refusals, so this is a stream that broke. It would start over."""
        self._reconnects += 1
        source, retries = self.ticket.route.label, self.ticket.retries
        if self._streamed or self._showed_thinking or self._reconnects > retries:
            self.ticket.close(PipeError("stream_cut", source=source))
        else:
            self.reply.progress(Text("retrying", source=source, n=self._reconnects, of=retries))

    def _on_session_error(self, data: Any) -> None:
        if self.ticket.is_spent:
            self.ticket.close()
        elif "prompt budget" in data.message:
            self.ticket.close(TooLongError(data.message))
        else:
            self.ticket.close(PipeError("runtime_error", detail=data.message))

    def _on_session_warning(self, data: Any) -> None:
        if data.warning_type == "compaction_static_context_blocked":
            self.ticket.close(PipeError("tools_fill_window"))

    def _on_session_truncation(self, data: Any) -> None:
        """The runtime has dropped messages to make room. The model must not answer without them."""
        size, limit = data.pre_truncation_tokens_in_messages, data.token_limit
        self.ticket.close(TooLongError(Text("over_limit", size=size, limit=limit)))

    def _on_subagent_session_truncation(self, data: Any) -> None:
        self.reply.notice(Text("subagent_truncated", count=data.messages_removed_during_truncation))

    def _on_session_compaction_start(self, data: Any) -> None:
        size = (data.conversation_tokens or 0) + (data.system_tokens or 0)
        size = max(size + (data.tool_definitions_tokens or 0), data.current_tokens or 0)
        if not self._manual and size + SUMMARY_PROMPT_TOKENS > (data.token_limit or size):
            # It would summarise only what fits. Once the chat overflows, we do it in stages.
            self.ticket.may_compact = False
        if self.ticket.may_compact:
            self._summarising = len(self.history.messages)
            self.ticket.summaries_due += 1

    def _on_subagent_session_compaction_start(self, _: Any) -> None:
        self.ticket.summaries_due += 1

    def _on_session_usage_info(self, data: Any) -> None:
        if not self._manual:
            self.reply.usage.overhead = (data.system_tokens or 0) + (
                data.tool_definitions_tokens or 0
            )

    def _on_session_compaction_complete(self, data: Any) -> None:
        self._on_subagent_session_compaction_complete(data)
        covers, self._summarising = self._summarising, None
        if data.success and data.summary_content and covers is not None:
            self.summary = Summary(covers, self.history.digests[covers], data.summary_content)
            self.summarised_tokens = data.pre_compaction_tokens or 0
            self.is_reusable = False  # a seeded session repeats fewer old messages beside it
        elif covers is not None and not self._manual:
            failure = self.ticket.summary_failure or PipeError("no_summary")
            self.reply.notice(Text("summary_failed", detail=failure.text))
            self.ticket.may_compact = False
        self._close_when_finished()

    def _on_subagent_session_compaction_complete(self, data: Any) -> None:
        if data.compaction_tokens_used:
            self.reply.usage.add("compaction", data.compaction_tokens_used)
        if data.success and not self._manual:
            before, after = data.pre_compaction_tokens or 0, data.post_compaction_tokens or 0
            self.reply.notice(Text("compacted", before=before, after=after))
            if self._answered:
                self.reply.usage.last_input, self.reply.usage.last_output = after, 0

    def _on_assistant_idle(self, _: Any) -> None:
        self._answered = True
        if self._summarising is not None:
            self.reply.progress(Text("compacting"))
        self._close_when_finished()

    def _close_when_finished(self) -> None:
        """A summary that is under way is waited for: it is paid, so it is kept and counted."""
        if self._answered and self._summarising is None:
            self.ticket.close()


# ==================================================================================================
# Summaries on demand: for `/compact`, and for a chat that is already past its window.
#
# The runtime's own compaction sends the whole chat, which then no longer fits. Here the oldest part
# that does fit is summarised, and the rest is kept word for word.
# ==================================================================================================

SMALLEST_BUDGET = 1_000
SHARE_OF_REFUSED = 0.7
REFUSAL_SECONDS = 86_400  # its cause may have been a passing one, such as too many tools


def estimate(messages: list[Message]) -> int:
    return sum(message.tokens for message in messages)


def refusal_note(chat: Chat) -> str:
    return f"refused-{short_digest(chat.route.label + chat.route.model.id)}"


async def remember_overflow(chat: Chat, error: TooLongError, refused: list[Message]) -> None:
    """A refusal is the best evidence of how much a summary request may hold."""
    limit = prompt_limit(error.window) if error.window else estimate(refused) * SHARE_OF_REFUSED
    note = {"limit": int(limit), "until": time.time() + REFUSAL_SECONDS}
    await asyncio.to_thread(chat.store.write, refusal_note(chat), note)


async def summary_budget(chat: Chat) -> int:
    refused = await asyncio.to_thread(chat.store.read, refusal_note(chat))
    limit = chat.policy.limit
    if refused and time.time() < refused["until"]:
        limit = min(limit, refused["limit"])
    return max(limit - SUMMARY_PROMPT_TOKENS, SMALLEST_BUDGET)


def choose_cut(messages: list[Message], start: int, end: int, budget: int) -> int:
    """The furthest place within the budget, or the nearest beyond it, that splits no tool call."""
    cut, size = start, 0
    for position in range(start + 1, end + 1):
        size += messages[position - 1].tokens
        if size > budget and cut > start:
            break
        if position == len(messages) or messages[position].role != "tool":
            cut = position
    return cut


def clip(messages: list[Message], budget: int) -> list[Message]:
    """Shorten the longest messages, for when a single one is more than the model can read."""
    share = budget // max(sum(m.tokens > budget // len(messages) for m in messages), 1)
    clipped = []
    for message in messages:
        if message.tokens > share:
            half = max(len(message.text) * share // message.tokens // 2, 1)
            text = f"{message.text[:half]}\n[…]\n{message.text[-half:]}"
            message = replace(message, text=text, images=())
        clipped.append(message)
    return clipped


async def summarise_oldest(chat: Chat, end: int, focus: str = "") -> tuple[int, int] | None:
    """One request. Gives the chat's tokens before and after; None if nothing is left to do."""
    budget = await summary_budget(chat)
    start = chat.summary.covers if chat.summary else 0
    carried = estimate(chat.context(start)[:1])
    cut = choose_cut(chat.history.messages, start, end, budget - carried)
    if cut == start:
        return None
    # Not `context(cut)`, which would repeat a question that the earlier summary covers.
    part = chat.context(start)[:1] + chat.context(cut)[start - cut :]
    if estimate(part) > budget:
        part = clip(part, budget)
        chat.reply.notice(Text("clipped"))

    if len(part) == 1:  # the runtime summarises nothing less than an exchange
        part.append(Message("assistant", "(No reply yet.)"))

    chat.reply.progress(Text("compacting"))
    unlimited = replace(chat, policy=replace(chat.policy, enabled=False))
    config = unlimited.config("You summarise conversations faithfully.", Equipment())
    session = await chat.pool.seed(config, part)
    ticket = chat.ticket(may_compact=True, retries=0)
    turn = Turn(session, ticket, History(), chat.settings.admin.TIMEOUT)
    try:
        text = (await turn.summarise(focus)).text
    except TooLongError as error:
        await remember_overflow(chat, TooLongError(error.detail), part)
        raise
    finally:
        chat.pool.discard(session)
    before = estimate(chat.context())
    await chat.adopt(Summary(cut, chat.history.digests[cut], text))
    scale = turn.summarised_tokens / estimate(part) or 1  # the runtime's count corrects our guess
    left = chat.context() if cut < len(chat.history.messages) else chat.context()[:1]
    overhead = await chat.overhead()
    return overhead + round(before * scale), overhead + round(estimate(left) * scale)


# ==================================================================================================
# Commands: `/context` and `/compact`. Neither they nor their answers reach the model.
# ==================================================================================================

BAR_CELLS = 20


def code_span(text: str) -> str:
    return f"`{' '.join(text.replace('`', ' ').split())}`"


async def show_context(chat: Chat) -> None:
    ledger = await asyncio.to_thread(chat.store.read_ledger)
    sizes = [entry["size"] for entry in ledger if entry["digest"] == chat.history.digests[-1]]
    size = (sizes and sizes[-1]) or estimate(chat.context()) + await chat.overhead()
    window = chat.route.model.window or ASSUMED_WINDOW
    filled = min(round(BAR_CELLS * size / window), BAR_CELLS)
    wanted = getattr(chat.settings.user, chat.policy.valve) == "on"
    report = Text(
        "context",
        model=code_span(chat.route.model.id),
        source=code_span(chat.route.label),
        payer=Text("payer_user" if chat.route.is_users_own else "payer_admin"),
        bar="█" * filled + "░" * (BAR_CELLS - filled),
        percent=round(100 * size / window),
        size=size,
        window=window,
        assumed=Text("window_assumed") if not chat.route.model.window else "",
        state=Text("on" if chat.policy.enabled else "off"),
        decided_by=chat.policy.decided_by,
        ignored=Text("needs_own_key") if wanted and not chat.policy.enabled else "",
        summary=Text("summary_covers", count=chat.summary.covers) if chat.summary else "",
    )
    totals: dict[str, Counter[str]] = defaultdict(Counter, agent=Counter())
    for entry in ledger:
        for kind, counts in entry["parts"].items():
            totals[kind].update(counts)
    lines = [chat.reply.render(report)]
    for kind, counts in (*totals.items(), ("total", sum(totals.values(), Counter()))):
        numbers = " | ".join(f"{counts[name]:,}" for name in ("requests", *USAGE_FIELDS))
        lines.append(f"| {chat.reply.render(Text(f'spent_{kind}'))} | {numbers} |")
    chat.reply.text("\n".join(lines))


async def compact(chat: Chat, focus: str) -> None:
    """The user asked for this summary, so the gate does not apply."""
    count = len(chat.history.messages)
    # The page keeps a bare "/compact" for the host's own feature, so we tell people to add a word.
    focus = "" if focus.lower() == "now" else focus
    try:
        sizes = await summarise_oldest(chat, count, focus)
        chat.reply.usage.last_input = sizes[1] if sizes else 0
    except TooLongError as error:
        raise PipeError("compact_too_long", detail=error.detail) from None
    finally:
        await chat.record_usage()
    if not sizes or not chat.summary:
        chat.reply.text(chat.reply.render(Text("nothing_to_compact")))
        return
    chat.reply.text(chat.reply.render(Text("compacted", before=sizes[0], after=sizes[1])))
    if kept := count - chat.summary.covers:
        chat.reply.text(" " + chat.reply.render(Text("kept_messages", count=kept)))


# ==================================================================================================
# Conversation: answering a message from a live or a seeded session, and the host's tasks.
# ==================================================================================================

# Several providers refuse a chat that ends with the assistant, or answer it from the start.
CONTINUE_PROMPT = "Continue your last reply from exactly where it stopped, without repeating it."
MAX_REFUSED_SUMMARIES = 3
SKIPPED_AFTER_COMMAND = (
    "title_generation",
    "tags_generation",
    "follow_up_generation",
    "query_generation",
)


def split_prompt(messages: list[Message]) -> tuple[list[Message], Message | None]:
    if not messages:
        raise PipeError("empty_message")
    return (messages[:-1], messages[-1]) if messages[-1].role == "user" else (messages, None)


async def converse(chat: Chat, config: SessionConfig, handlers: ToolHandlers) -> None:
    last = chat.history.messages[-1:]
    if last and last[0].role == "assistant" and not last[0].calls:
        chat.history.extend([Message("user", CONTINUE_PROMPT)])
    if last and last[0].images and not chat.route.model.sees_images:
        chat.reply.notice(Text("no_vision"))
    if chat.policy.enabled and not chat.route.model.window:
        await chat.say_once(Text("assumed_window", window=ASSUMED_WINDOW))
    try:
        while True:
            try:
                await run_turn(chat, config, handlers)
                break
            except TooLongError as error:
                await make_room(chat, error)
        await report_outlook(chat)
    finally:
        await chat.record_usage()


async def run_turn(chat: Chat, config: SessionConfig, handlers: ToolHandlers) -> None:
    earlier, prompt = split_prompt(chat.context())
    key = (chat.store.folder, chat.request.model_id)
    holds = chat.holds(len(chat.history.messages) - 1)
    session = await chat.pool.take(key, holds, config) if prompt else None
    chat.reused_session = session is not None
    session = session or await chat.pool.seed(config, earlier)
    session.handlers = handlers
    ticket = chat.ticket(may_compact=chat.policy.enabled)
    turn = Turn(session, ticket, chat.history, chat.settings.admin.TIMEOUT)
    try:
        await turn.answer(prompt)
    except BaseException:
        turn.is_reusable = False
        raise
    finally:
        chat.summary = turn.summary or chat.summary
        if turn.is_reusable:
            session.holds = chat.holds(len(chat.history.messages))
            chat.pool.keep(key, session)
        else:
            chat.pool.discard(session)
        if turn.summary:
            await chat.adopt(turn.summary)


async def make_room(chat: Chat, error: TooLongError) -> None:
    """Summarise the oldest messages if the policy allows it; otherwise name the ways forward."""
    limit = prompt_limit(error.window) if error.window else chat.policy.limit
    if chat.reply.usage.overhead > limit * chat.policy.start_at:
        raise PipeError("tools_fill_window")
    await remember_overflow(chat, error, chat.context())
    if not chat.policy.enabled:
        raise PipeError("too_long_off", detail=error.detail, valve=chat.policy.valve)
    messages = chat.history.messages
    end = len(messages) - (messages[-1].role == "user")
    if estimate(messages[chat.summary.covers if chat.summary else 0 : end]) < SMALLEST_BUDGET // 4:
        raise error  # a summary would cost a request and free nothing
    for attempts_left in reversed(range(MAX_REFUSED_SUMMARIES)):
        try:
            sizes = await summarise_oldest(chat, end)
        except TooLongError:
            if not attempts_left:
                raise
        else:
            if not sizes:
                raise error
            chat.reply.notice(Text("compacted", before=sizes[0], after=sizes[1]))
            return


async def report_outlook(chat: Chat) -> None:
    usage, policy = chat.reply.usage, chat.policy
    size = usage.chat_size or estimate(chat.context())
    if chat.route.limit and not policy.enabled and size >= policy.limit * policy.start_at:
        window = chat.route.model.window
        await chat.say_once(Text("near_window", size=size, window=window, valve=policy.valve))
    if policy.enabled and usage.overhead > policy.limit / 2:
        await chat.say_once(Text("tools_crowd_window", size=usage.overhead))
    if "left" in usage.premium:
        chat.reply.notice(Text("premium", **usage.premium))


async def answer_task(chat: Chat) -> None:
    """Titles, tags and the like: one request, in a session of its own with nothing added."""
    if chat.request.is_unasked_summary and not chat.policy.enabled:
        raise PipeError("host_summary_declined", valve=chat.policy.valve)
    if chat.request.task in SKIPPED_AFTER_COMMAND and match_command(chat.request.typed):
        return chat.reply.text("{}")  # commands are free
    earlier, prompt = split_prompt(chat.context())
    session = await chat.pool.seed(chat.config(chat.history.system, Equipment()), earlier)
    ticket = chat.ticket(may_compact=False, retries=0)
    ticket.max_requests = 1
    try:
        await Turn(session, ticket, chat.history, chat.settings.admin.TIMEOUT).answer(prompt)
    finally:
        chat.pool.discard(session)
        spent = Usage()
        spent.parts["tasks"] = Counter(chat.reply.usage.total)
        await asyncio.to_thread(chat.store.record_usage, spent)


# ==================================================================================================
# Doctor: an admin's check of runtime, credentials, endpoints and sandbox. It spends nothing.
# ==================================================================================================


class Doctor:
    def __init__(self, settings: Settings, keeper: Keeper, catalog: Catalog, reply: Reply) -> None:
        self.settings = settings
        self.keeper = keeper
        self.catalog = catalog
        self.reply = reply

    async def examine(self) -> None:
        if not self.reply.request.is_admin:
            raise PipeError("admins_only")
        has_runtime = await self._check("check_runtime", self._runtime())
        if has_runtime:
            await self._check("check_copilot", self._copilot())
        await self._check("check_endpoint", self._endpoint(""))
        try:
            names = list(named_endpoint_fields(self.settings.admin))
        except PipeError as failure:
            self._report("❌", "check_endpoint", failure.text)
            names = []
        for name in names:
            await self._check("check_endpoint", self._endpoint(name))
        await self._check("check_compaction", self._compaction())
        if has_runtime:
            await self._check("check_shell", self._shell())

    async def _check(self, title: str, check: Awaitable[Text | None]) -> bool:
        try:
            finding = await check
        except (PipeError, OSError) as error:
            failure = (
                error.text if isinstance(error, PipeError) else Text("disk_failed", detail=error)
            )
            self._report("❌", title, failure)
            return False
        self._report("✅" if finding else "⚪", title, finding or Text(f"{title}_unset"))
        return True

    def _report(self, mark: str, title: str, finding: Text) -> None:
        quoted = {
            k: code_span(str(v)) for k, v in finding.values.items() if k in ("words", "detail")
        }
        words = self.reply.render(Text(finding.key, **finding.values | quoted))
        self.reply.text(f"- {mark} **{self.reply.render(Text(title))}**: {words}\n")

    async def _runtime(self) -> Text:
        async with self.keeper.lease(self.settings, self.reply.downloading) as pool:
            version = (await pool.runtime.client.get_status()).version
            path = code_span(str(pool.runtime.executable))
            return Text("runtime_works", version=version, sdk=SDK_VERSION, path=path)

    async def _copilot(self) -> Text | None:
        if not self.settings.github_token:
            return None
        models = await self.catalog.fetch_official(self.settings)
        return Text("source_works", source="GitHub Copilot", count=len(models))

    async def _endpoint(self, name: str) -> Text | None:
        if not (endpoint := self.settings.endpoint(name)):
            return None
        self.reply.secrets += endpoint.secrets
        if endpoint.dialect == "azure" and endpoint.models:
            return Text("azure_unchecked", source=code_span(endpoint.label))
        models = await list_endpoint(self.keeper.http, endpoint)
        known = {"", *(model.lower() for model in (*models, *endpoint.models))}
        if unknown := endpoint.windows.keys() - known:
            raise PipeError(
                "unknown_window_model", model=code_span(min(unknown)), source=endpoint.label
            )
        return Text("source_works", source=code_span(endpoint.label), count=len(models))

    async def _compaction(self) -> Text:
        read_thresholds(self.settings)
        valves = (self.settings.admin.INFINITE_SESSION, self.settings.admin.INFINITE_SESSION_BYOK)
        official, byok = (Text("on" if enabled else "off") for enabled in valves)
        return Text("compaction_states", official=official, byok=byok)

    async def _shell(self) -> Text:
        access = self.settings.admin.SHELL_ACCESS
        if access in ("off", "unconfined_everyone"):
            return Text(f"shell_{access}")
        async with self.keeper.lease(self.settings) as pool:
            sandbox = await checked_sandbox(pool, again=True)
        if sandbox.problem:
            raise PipeError("no_sandbox", detail=sandbox.problem, who=Text(f"no_sandbox_{access}"))
        return Text(f"shell_{access}", state=Text("on" if sandbox.network else "off"))


# ==================================================================================================
# The pipe: what Open WebUI calls.
# ==================================================================================================


class Pipe:
    Valves = AdminValves
    UserValves = PersonalValves

    def __init__(self) -> None:
        self.valves = self.Valves()
        self._keeper = Keeper(lambda: host_unloaded(self))
        self._catalog = Catalog(self._keeper)

    async def pipes(self) -> list[Json]:
        try:
            require_recent_host()
            return await self._catalog.menu(Settings(self.valves))
        except PipeError as failure:
            return [{"id": "none", "name": f"⚠ {failure}"}]

    async def pipe(
        self,
        body: Json,
        __user__: Json | None = None,
        __metadata__: Json | None = None,
        __tools__: dict[str, Json] | None = None,
        __files__: list[Json] | None = None,
        __task__: str | None = None,
        __request__: Any = None,
        __event_emitter__: HostCallback | None = None,
        __event_call__: HostCallback | None = None,
    ) -> AsyncGenerator[Json, None] | Json:
        request = ChatRequest(
            body,
            user=__user__ or {},
            metadata=__metadata__ or {},
            tools=__tools__ or {},
            files=__files__ or [],
            task=__task__,
            http=__request__,
            emit=__event_emitter__,
            call=__event_call__,
        )
        reply = Reply(request)
        work = self._respond(self.valves, request, reply)
        return reply.stream(work) if body.get("stream") else await reply.whole(work)

    async def _respond(self, valves: AdminValves, request: ChatRequest, reply: Reply) -> None:
        """request -> settings -> route -> compaction policy -> SessionConfig -> session -> reply"""
        started = time.monotonic()
        require_recent_host()
        settings = await load_settings(valves, request)
        reply.show_thinking = settings.show_thinking and not request.task
        command, argument = read_command(request) or ("", "")
        if command == "help":
            return reply.text(reply.render(Text("help")))
        if command == "doctor":
            return await Doctor(settings, self._keeper, self._catalog, reply).examine()

        route = await self._catalog.resolve(settings, request.model_id, reply.downloading)
        reply.secrets += route.secrets
        policy = decide_compaction(settings, route)
        async with self._keeper.lease(settings, reply.downloading) as pool:
            stored = await asyncio.to_thread(read_chat, settings, request)
            chat = Chat(request, reply, settings, route, policy, pool, *stored)
            ready = time.monotonic()
            try:
                if request.task:
                    await answer_task(chat)
                elif command == "context":
                    await show_context(chat)
                elif command == "compact":
                    await compact(chat, argument)
                else:
                    config, toolbox = await prepare_agent(chat)
                    await converse(chat, config, toolbox)
            finally:
                if settings.debug:
                    log_message(chat, started, ready)

    async def aclose(self) -> None:
        """Stop the runtime. For use as a library; Open WebUI needs no call."""
        await self._keeper.close()


def log_message(chat: Chat, started: float, ready: float) -> None:
    first_text = chat.reply.first_text_at
    log.info(
        "model=%r via=%r byok=%s payer=%s task=%s compaction=%s (%s) limit=%d session=%s "
        "requests=%d ready=%.0fms first_text=%s total=%.0fms",
        *(chat.route.model.id, chat.route.label, chat.route.is_byok_model),
        *("user" if chat.route.is_users_own else "admin", chat.request.task),
        *("on" if chat.policy.enabled else "off", chat.policy.decided_by.render("en")),
        *(chat.policy.limit, "reused" if chat.reused_session else "seeded"),
        *(chat.reply.usage.total["requests"], (ready - started) * 1000),
        f"{(first_text - started) * 1000:.0f}ms" if first_text else "none",
        (time.monotonic() - started) * 1000,
    )
