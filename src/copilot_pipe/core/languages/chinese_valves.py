"""The valves' groups and descriptions in Simplified Chinese."""

from __future__ import annotations

CHINESE_GROUPS = {
    "Start here": "从这里开始",
    "Models": "模型",
    "Endpoints": "端点",
    "Spending": "费用",
    "Summaries": "摘要",
    "Agent": "智能体",
    "Shell": "Shell",
    "Server": "服务器",
}
CHINESE_ADMIN_VALVES = {
    "GH_CLIENT_ID": "你的 GitHub 应用的 Client ID。用户发送 `/login` 即可使用自己的 Copilot 席位。",
    "GH_TOKEN": "具有 Copilot 权限的 GitHub 令牌，用于官方模型。",
    "BYOK_BASE_URL": "你自己的端点，例如 `https://api.openai.com/v1`。",
    "BYOK_API_KEY": "该端点的密钥。无需密钥的服务（Ollama、vLLM）请留空。",
    "HOST_MODELS": (
        "在 Open WebUI 已有连接的哪些模型上提供智能体：ID 或通配符，用逗号分隔。`*` 表示全部。"
    ),
    "BYOK_MODELS": "要提供的模型 ID，用逗号分隔。留空则提供端点列出的全部模型。",
    "EXCLUDE_KEYWORDS": "隐藏并拒绝 ID 或名称含有这些词的模型，用逗号分隔。",
    "REASONING_EFFORT": "支持此功能的官方模型的思考深度。",
    "SHOW_THINKING": "显示模型的推理过程，除非用户另有选择。",
    "GH_HOST": "仅限 GitHub Enterprise：你的主机名，例如 `example.ghe.com`。",
    "MODEL_CACHE_TTL": "模型列表的缓存秒数。0 表示每次都重新获取。",
    "BYOK_TYPE": "你自己的端点所使用的协议。",
    "BYOK_WIRE_API": "使用 OpenAI 或 Azure 的哪个接口。",
    "BYOK_BEARER_TOKEN": "Bearer 令牌，将代替密钥发送。",
    "BYOK_HEADERS": '额外的请求头（JSON）：`{"X-Team": "docs", "X-User": "{{USER_EMAIL}}"}`。',
    "BYOK_AZURE_API_VERSION": "仅限 Azure：带日期的 `api-version`。留空则使用 Azure 的 v1 接口。",
    "BYOK_ENDPOINTS": (
        "更多端点（JSON 列表）。每项包含 `name`、`base_url`，可选 `type`、`api_key`、`bearer_token`"
        "、`models`、`wire_api`、`context_window`、`headers`、`azure_api_version`、"
        "`infinite_session`。"
    ),
    "ALLOW_USER_ENDPOINTS": "允许用户设置自己的基础地址，但必须是公网地址。",
    "USER_ENDPOINT_HOSTS": "用户的基础地址还可以使用的内网主机：`gpu.lan:8000, 10.1.0.0/16`。",
    "LIST_OWN_MODEL": "列出一个条目，用于运行每位用户自己的 `BYOK_MODELS` 中的第一个模型。",
    "USER_BUDGET": "每位用户可使用你的密钥花费多少：`5 USD/day`、`10k tokens/day`，可填多个。",
    "GROUP_BUDGETS": "改为按用户组的成员设置：`Research=50 USD/month`。取最宽松的一项。",
    "TOTAL_BUDGET": "所有用户合计可使用你的密钥花费多少：`$500/month`。",
    "BYOK_PRICES": (
        "每百万 token 的美元价格：`模型=输入/输出` 或 `模型=输入/输出/缓存读/缓存写`，用逗号分隔。"
    ),
    "MAX_MULTIPLIER": "隐藏并拒绝倍率更高的官方模型。0 表示只保留免费模型。",
    "LONG_CONTEXT": "使用官方模型的长上下文档位。窗口更大，超出常规窗口的提示价格更高。",
    "MAX_PRICE": "隐藏并拒绝高于此价格的模型，单位为每百万 token（输入或输出）的美元数。",
    "MAX_REQUESTS_PER_TURN": "一条消息最多可触发多少次模型请求，之后智能体暂停。0 表示不限。",
    "INFINITE_SESSION": "压缩官方模型上的长对话。",
    "INFINITE_SESSION_BYOK": "压缩 BYOK 模型上的长对话。每次摘要都是使用该密钥的一次请求。",
    "COMPACTION_MODEL": "用于生成摘要的较便宜模型，付费方须相同。留空则使用对话的模型。",
    "BYOK_CONTEXT_WINDOW": "窗口大小（token）：`32k` 或 `模型=大小`。留空则从模型列表读取。",
    "COMPACTION_THRESHOLD": "窗口占用达到此比例时开始生成摘要。",
    "BUFFER_THRESHOLD": "窗口占用达到此比例时，智能体等待摘要完成。",
    "SESSION_MODE": (
        "`interactive` 会确认每项更改。`plan` 模式下，计划获批之前智能体只能读取和提问。"
    ),
    "ENABLE_AGENT_TOOLS": "提供工作区、Shell、子智能体和技能。关闭后为普通对话。",
    "ENABLE_OPENWEBUI_TOOLS": "提供 Open WebUI 的 Python 工具和内置工具。",
    "ENABLE_OPENAPI_SERVER": "提供对话的 OpenAPI 工具服务器。",
    "ENABLE_MCP_SERVER": "提供对话的 MCP 服务器。",
    "ENABLE_GITHUB_TOOLS": "提供 GitHub 工具。它们只使用各用户自己的令牌，绝不使用你的令牌。",
    "GIT_HOSTS": "允许克隆其公开仓库的其他主机，例如 `gitlab.com`。",
    "ENABLE_OPENWEBUI_SKILLS": "提供 Open WebUI 的技能和 `manage_skills`。",
    "DISABLED_SKILLS": "不提供的技能名称，用逗号分隔。",
    "AGENT_TEAM_TAG": "带有此标签的工作空间模型会成为具名子智能体。",
    "AGENT_TEAM_MODEL_IDS": "未设置标签时：这些模型的 ID，用逗号分隔。",
    "AGENT_TEAM_LEADER": "负责协调的成员。留空则为第一个。",
    "SHELL_ACCESS": (
        "`auto`：所有人都使用沙箱 Shell；沙箱不可用时，仅管理员有 Shell，且需逐条确认命令。在对话中"
        "发送 `/doctor` 可查看当前情况。"
    ),
    "SANDBOX_HOSTS": (
        "沙箱中的命令可以访问、`download` 无需确认即可访问的主机，用逗号分隔："
        "`data.example.com`、`*.example.org`、`git.lan:3000`。"
    ),
    "SANDBOX_NETWORK": "允许沙箱中的命令通过 HTTP 和 HTTPS 访问所有公网主机。",
    "PACKAGE_INSTALLS": (
        "智能体可从本服务器的软件源安装的 Python 和 npm 包：`*` 表示全部，`off` 表示关闭，"
        "或填写包名（用逗号分隔）。OFFLINE_MODE 下不会安装。"
    ),
    "ENABLE_DOWNLOADS": "提供 `download`。非用户写出的地址需经其确认。OFFLINE_MODE 下关闭。",
    "ENABLE_JOBS": "允许命令在回复结束后作为后台任务继续运行，限制不变。",
    "ENABLE_JOB_WAKING": "若模型事先要求，任务结束时唤醒模型。这些请求计入启动任务的那条消息。",
    "COMMAND_MEMORY_MB": "单条命令可使用的内存。0 表示不限。",
    "WORKSPACE_MB": "一个对话的文件可占用的大小。其版本最多再占用两倍。0：不限制。",
    "USER_STORAGE_MB": "一个用户的全部文件、版本和软件包合计可占用的大小。0：不限制。",
    "TOOL_TIMEOUT": "单次工具调用或命令最多可运行的秒数。0 表示不限。",
    "CUSTOM_ENV_VARS": "运行时的环境变量（JSON 对象）。**智能体的 Shell 可以读取它们。**",
    "TIMEOUT": "模型无响应多少秒后放弃回复。0 表示永不放弃。",
    "AUDIT_LOG": "以 JSON 记录每次工具调用和命令，包括结果和批准人。",
    "DEBUG": "记录每条消息的路由、压缩决定和耗时。",
    "LOG_LEVEL": "运行时自身的日志级别：none、error、warning、info、debug 或 all。",
    "COPILOT_CLI_PATH": "运行时的可执行文件。留空则使用同名环境变量，否则自动下载。",
    "COPILOTSDK_CONFIG_DIR": "状态文件夹。留空则为 `DATA_DIR/.copilot`。",
    "OPENWEBUI_SKILLS_SHARED_DIR": (
        "磁盘上的技能，位于 `shared/` 下。留空则为 `DATA_DIR/cache/copilot-openwebui-skills`。"
    ),
}
CHINESE_USER_VALVES = {
    "GH_TOKEN": "你的 GitHub 令牌：官方模型将使用你自己的额度。",
    "BYOK_BASE_URL": "你自己的端点。它不会收到管理员的密钥。",
    "BYOK_API_KEY": "你自己的密钥。",
    "BYOK_TYPE": "你的端点所使用的协议。",
    "BYOK_BEARER_TOKEN": "你的 Bearer 令牌，将代替密钥发送。",
    "BYOK_MODELS": "使用自己的密钥时允许的模型。“我自己的模型”条目会运行第一个。",
    "BYOK_WIRE_API": "你的 OpenAI 接口。",
    "BYOK_CONTEXT_WINDOW": "使用自己的密钥时：`32k` 或 `模型=大小`。",
    "BYOK_HEADERS": "使用自己的密钥时：额外的请求头（JSON）。",
    "BYOK_AZURE_API_VERSION": "使用自己的 Azure 密钥时：带日期的 `api-version`。",
    "INFINITE_SESSION": "压缩官方模型上的长对话。`on` 需要你自己的令牌。",
    "INFINITE_SESSION_BYOK": "压缩 BYOK 模型上的长对话。`on` 需要你自己的密钥。",
    "COMPACTION_MODEL": "为你生成摘要的模型。留空则由管理员决定。",
    "BUDGET": "你自己的密钥可花费多少：`5 USD/day`、`1M tokens/month`。",
    "BYOK_PRICES": "使用自己的密钥时，每百万 token 的美元价格：`模型=输入/输出`。",
    "MAX_MULTIPLIER": "你的倍率上限。使用管理员的令牌时，以较低者为准。",
    "MAX_PRICE": "你的价格上限。除非使用你自己的 Copilot 席位，管理员的上限同样有效。",
    "EXCLUDE_KEYWORDS": "更多要拒绝的模型关键词。",
    "REASONING_EFFORT": "官方模型的思考深度。",
    "SHOW_THINKING": "显示模型的推理过程。未设置时由管理员决定。",
    "SESSION_MODE": "智能体的自主程度。你的设置与管理员的设置同时生效。",
    "AGENT_TEAM_TAG": "你自己的团队：带有此标签的工作空间模型。",
    "AGENT_TEAM_MODEL_IDS": "你自己的团队：工作空间模型的 ID，用逗号分隔。",
    "AGENT_TEAM_LEADER": "负责协调你的团队的成员。留空则为第一个。",
    "ENABLE_AGENT_TOOLS": "关闭后不提供智能体自己的工具。",
    "ENABLE_OPENWEBUI_TOOLS": "关闭后不提供 Python 工具和内置工具。",
    "ENABLE_OPENAPI_SERVER": "关闭后不提供 OpenAPI 工具服务器。",
    "ENABLE_MCP_SERVER": "关闭后不提供 MCP 服务器。",
    "ENABLE_GITHUB_TOOLS": "关闭后不提供 GitHub 工具。",
    "ENABLE_OPENWEBUI_SKILLS": "关闭后不提供 Open WebUI 的技能。",
    "DISABLED_SKILLS": "更多不提供的技能。",
    "DEBUG": "记录你的消息的路由、压缩决定和耗时。",
}
