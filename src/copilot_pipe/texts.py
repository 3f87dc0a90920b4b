"""Texts: everything that the pipe says to people, in English and Simplified Chinese."""

from __future__ import annotations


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
