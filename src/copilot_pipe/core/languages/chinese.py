"""The texts in Simplified Chinese."""

from __future__ import annotations

from copilot_pipe.core.languages.english import Say

SIMPLIFIED_CHINESE: dict[Say, str] = {
    Say.no_credentials: (
        "尚未设置模型来源。请在“管理员面板 > 函数”中打开此函数的配置项，"
        "设置 GH_CLIENT_ID、GH_TOKEN、BYOK_BASE_URL 或 HOST_MODELS。"
    ),
    Say.no_models: "模型均被 MAX_MULTIPLIER 等过滤",
    Say.warming_up: "Copilot：仍在加载，请刷新页面",
    Say.own_model: "我自己的模型",
    Say.no_own_model: (
        "发送“/login”可使用你自己的 Copilot 席位；或者，"
        "请在“对话高级设置 > 配置项”中设置你的 BYOK_BASE_URL 或密钥，以及 BYOK_MODELS。若本对话曾用"
        "“/models”选择模型，发送“/models default”即可恢复。"
    ),
    Say.not_a_model: "此条目只是提示。请刷新页面并选择一个模型。{detail}",
    Say.host_changed: "此 Open WebUI 缺少本函数所需的 {name}。请管理员更新本函数。",
    Say.host_part_off: "此 Open WebUI 缺少 {name}，在管理员更新本函数之前，{part} 功能已关闭。",
    Say.check_host: "Open WebUI",
    Say.old_host: "此管道需要 Open WebUI {needed} 或更新版本，当前为 {found}。请先升级。",
    Say.no_sdk: (
        "无法加载 Copilot SDK（{detail}）。请在 Open WebUI 的 Python 环境中安装 "
        "github-copilot-sdk=={needed}，然后重启 Open WebUI。"
    ),
    Say.wrong_sdk: (
        "已加载 Copilot SDK {found}，但需要 {needed}。请重启 Open WebUI；若问题仍在，请移除依赖其他"
        "版本的函数。"
    ),
    Say.downloading: "正在下载 Copilot 运行时，仅需一次。",
    Say.download_failed: (
        "无法下载 Copilot 运行时（{detail}）。离线环境请获取 npm 包 @github/copilot-<平台>@"
        "{version}，并将 COPILOT_CLI_PATH 设为其可执行文件。"
    ),
    Say.no_executable: "COPILOT_CLI_PATH 指向的不是可执行文件：{path}",
    Say.start_failed: (
        "位于 {path} 的 Copilot 运行时未能启动（{detail}）。请检查 COPILOT_CLI_PATH。"
    ),
    Say.bad_choice: "{name} 不能是“{value}”。可选值：{choices}。",
    Say.bad_window: (
        "{name} 无法使用“{value}”。请填写一个不小于 1,000 的大小（如 32k），或成对填写（如 "
        "my-model=32k, other=128000）。"
    ),
    Say.bad_json: "{name} 不是有效的 JSON：见第 {line} 行第 {column} 列。请使用半角双引号。",
    Say.bad_pairs: '{name} 必须是由名称和单行值组成的 JSON 对象，例如 {{"NAME": "value"}}。',
    Say.given_twice: "{name} 为“{field}”给出了两个值。请删除一个，或检查两者之间的花括号。",
    Say.no_exceptions: "{name} 无法使用“{value}”：不支持排除项。请列出允许的内容。",
    Say.no_patterns: "{name} 无法使用“{value}”：不支持通配模式。请填写普通词语，用逗号分隔。",
    Say.bad_packages: (
        "{name} 无法使用“{value}”。请只填 * 表示全部、只填 off，或填写不带版本的包名（逗号分隔）。"
    ),
    Say.installs_are_off: "智能体无法安装软件包。{cause}",
    Say.bad_secret: "{name} 含有换行或密钥中不应出现的字符，请重新粘贴。",
    Say.bad_url: "{name} 必须是以 http:// 或 https:// 开头且不含密码的地址。",
    Say.bad_endpoint_name: (
        'BYOK_ENDPOINTS 的第 {number} 项需要唯一的 "name"，由字母、数字和短横线组成。'
    ),
    Say.bad_thresholds: (
        "COMPACTION_THRESHOLD（{start}）必须大于 0 且小于 BUFFER_THRESHOLD（{wait}），后者最大为 1"
        "。请管理员修改，默认值为 0.8 和 0.95。"
    ),
    Say.user_endpoints_off: "管理员已关闭 ALLOW_USER_ENDPOINTS。请清空你自己的 BYOK_BASE_URL。",
    Say.private_endpoint: (
        "你的 BYOK_BASE_URL 指向 {source}，它没有公网地址，因此未发送任何内容。"
        "请检查地址，或请管理员把该主机加入 USER_ENDPOINT_HOSTS。"
    ),
    Say.admins_server: (
        "{source} 是管理员自己的服务器，在那里不会由你的密钥付费。"
        "请清空你的 BYOK_BASE_URL，并在菜单中选择它的模型。"
    ),
    Say.key_not_counted: (
        "在 {source} 不会由你的密钥付费，因此适用管理员的预算和模型。"
        "在“对话高级设置 > 配置项”中清空你的密钥和 BYOK_BASE_URL 后，此提示不再出现。"
    ),
    Say.filter_refused: "本服务器的过滤器拦截了发往模型的请求：{detail}",
    Say.filter_too_late: (
        '未发送任何内容，因为此条目背后模型的过滤器会修改 "{field}"。'
        "请直接选择该模型，或请管理员把该过滤器也添加到此条目。"
    ),
    Say.bad_field: "{name} 没有“{value}”字段。可用字段：{choices}。",
    Say.valve_too_long: "你的 {name} 超过 {limit:,} 个字符，请缩短。",
    Say.of_model: "模型 {model} 的参数",
    Say.of_chat: "此对话的参数",
    Say.of_user: "你自己的设置",
    Say.server_wide: "{name} 只能在函数的设置中填写。请将它从{origin}中删除。",
    Say.bad_override: "{origin}中的 {name} 不能是 {value}。应为：{expected}。",
    Say.bad_parameter: "{cause}该值来自{origin}。",
    Say.nearly_a_valve: (
        "{origin}中的 {typed} 与配置项 {name} 的名称相近。未发送任何内容。请设置者更正或删除。"
    ),
    Say.a_switch: "on 或 off",
    Say.a_text: "不超过 {length:,} 个字符的文本",
    Say.a_count: "0 到 {limit} 之间的整数",
    Say.a_number: "0 到 {limit} 之间的数，例如 0.5",
    Say.setting_from: "{setting} 来自{origin}。",
    Say.setting_ignored: "{origin}中的 {setting} 已被忽略：只有管理员自己的模型才能这样设置。",
    Say.setting_without_effect: "{origin}中的 {setting} 在此对话中不起作用。",
    Say.own_copilot: "我的 Copilot 账号",
    Say.no_app: (
        "登录需要管理员设置 GH_CLIENT_ID。你也可以[创建细粒度令牌]({url})并授予账号权限"
        "“Copilot Requests”，把它填入“对话高级设置 > 配置项”中的 GH_TOKEN，然后发送 `/models`。"
    ),
    Say.token_in_chat: (
        "令牌不应出现在对话中，因此未被使用。请删除该消息并撤销该令牌。请单独发送 `/login`，"
        "或把[新令牌]({url})填入“对话高级设置 > 配置项”中的 GH_TOKEN。"
    ),
    Say.sign_in_needs_chat: "请在 Open WebUI 中你自己的对话里发送“/login”。",
    Say.enter_code: "请在 {minutes} 分钟内在 <{url}> 输入此代码。停止即取消。\n\n## `{code}`\n\n",
    Say.waiting_for_code: "正在等待你在 {url} 输入 {code}",
    Say.signed_out: "你的登录信息已从此处删除。你还可以[在 GitHub 上撤销授权]({url})。",
    Say.not_signed_in: "你尚未登录。你自己的 GH_TOKEN 位于“对话高级设置 > 配置项”中。",
    Say.sign_in_first: "请登录 GitHub，随后将由你自己的 Copilot 席位回答这条消息。",
    Say.sign_in_asked: "请登录 GitHub。",
    Say.sign_in_for_workflows: "此更改涉及工作流文件，GitHub 需要你额外授权一次。",
    Say.signed_in_as: "你已登录为 {login}。",
    Say.signed_in: "官方模型现在由你的席位付费。`/models` 可列出你账户的模型。",
    Say.code_unused: "登录未完成。",
    Say.sign_in_busy: "GitHub 每小时只向一个应用发放 50 个登录码，现已用完。请稍后再试。",
    Say.sign_in_ended: (
        "GitHub 不再接受你的登录：已过期或被撤销。请发送“/login”重新登录，或发送“/logout”。"
    ),
    Say.github_refused: "{source} 拒绝了请求（{status}）：{words} — {advice}",
    Say.mend_policy: (
        "重新登录无济于事。该账户需要有 Copilot 计划，且组织所有者须启用“Copilot"
        " CLI”策略并允许此模型。"
    ),
    Say.mend_sso: "账户所有者须先在 GitHub 上通过组织的 SSO 登录，再为该组织授权此应用或令牌。",
    Say.mend_app: "组织所有者须批准或安装此应用，或允许此服务器的地址。",
    Say.mend_scope: (
        "令牌缺少权限。其所有者可发送“/login workflow”或“/login read"
        ":org”，或在 GitHub 上编辑令牌。若是 GitHub App，则由其所有者添加"
        "权限。"
    ),
    Say.mend_address: "提交须使用用户的 noreply 地址，Shell 会自动设置该地址。",
    Say.mend_rule: "仓库规则不允许此操作。仓库管理员可说明允许的做法。",
    Say.mend_client: "GitHub 不再接受此版本的客户端。Open WebUI 管理员须更新此函数。",
    Say.not_in_plan: (
        "你的 Copilot 计划不含 {model}，或组织已将其关闭。请选择其他模型；“/models”可列出你的模型。"
    ),
    Say.model_notice: "GitHub 关于 {model} 的通知：{words}",
    Say.long_context: (
        "{model} 正使用 {window:,} token 的长窗口（LONG_CONTEXT）。超出常规窗口后价格为 {price}。"
    ),
    Say.auto_moved_on: "“auto”现在选择了 {model}，智能体已暂停。发送“继续”即可用它继续。",
    Say.seat_left: ("**你的 Copilot 席位**：{whole:,.10g} {unit}中剩余 {left:,.10g}。"),
    Say.seat_unlimited: "**你的 Copilot 席位**没有限额。",
    Say.seat_unknown: "**你的 Copilot 席位**：GitHub 未告知剩余额度。{detail}",
    Say.seat_resets: "将于 {day} 重置。",
    Say.seat_overage: "超出部分由 GitHub 另行计费。",
    Say.unit_credits: "积分",
    Say.unit_premium: "次高级请求",
    Say.unit_chat: "条聊天消息",
    Say.confirm_first_push: "发布 {head} 的首批提交？",
    Say.will_fork: "你无权推送到此仓库，因此会在你的账户下创建一个复刻。",
    Say.will_rewrite: "**这会改写该分支。**以下提交将被替换：",
    Say.will_open: "将新建一个拉取请求。",
    Say.will_open_draft: "将以草稿形式新建一个拉取请求。",
    Say.will_update: "将更新拉取请求 {number}，其标题与描述如下。",
    Say.whole_change: "**相对于基础分支的全部更改**",
    Say.each_commit: "**将推送的每个提交**",
    Say.finish_on_github: ("分支已推送，但 GitHub 拒绝了拉取请求。[前往 GitHub 完成]({url})。"),
    Say.choice_withdrawn: ("你上次选择的 {model} 已不可用，因此由“auto”回答。可用“/models”另选。"),
    Say.sign_in_expired: "代码已过期。请发送“/login”获取新代码。",
    Say.sign_in_refused: "登录已在 GitHub 上被取消。发送“/login”可重试。",
    Say.sign_in_failed: "登录失败（{detail}）。请管理员检查 GH_CLIENT_ID、GH_HOST 及设备流设置。",
    Say.payer_seat: "你，使用 {login} 的 Copilot 席位",
    Say.confirm_github: "以你的名义在 GitHub 上运行 {tool}？",
    Say.confirm_pull_request: "推送到 {head}，并向 {base} 发起拉取请求？",
    Say.diff_cut: "**此处只显示差异的前 {length:,} 个字符，但全部内容都会被推送。**",
    Say.no_token: (
        "官方模型需要 GitHub 账号。请发送“/login”，或在“对话高级设置 > 配置项”中设置 GH_TOKEN。"
    ),
    Say.no_endpoint: "未为 {model} 设置端点。请检查 BYOK_BASE_URL 和 BYOK_ENDPOINTS。",
    Say.unknown_model: "{source} 未向此账户提供 {model}。请选择其他模型。",
    Say.not_in_models: "{model} 不在 BYOK_MODELS（{models}）中。请从中选择。",
    Say.too_costly: "{model} 的倍率为 {cost}x，超过了 MAX_MULTIPLIER（{ceiling}）。",
    Say.excluded: "{model} 被 EXCLUDE_KEYWORDS 中的“{keyword}”排除。",
    Say.substituted: "运行时试图用 {other} 代替 {model}。未发送任何请求，请选择其他模型。",
    Say.copilot_listing: (
        "无法获取 GitHub Copilot 的模型列表（{detail}）。请确认 GH_TOKEN 具有 Copilot 权限，且服务"
        "器可以访问 GitHub。如果 GitHub 出现故障，请稍后再试。"
    ),
    Say.bad_listing: (
        "{source} 未返回模型列表（上限 {limit:,} 个）。请确认基础地址完整（通常以 /v1 结尾），或在 "
        "BYOK_MODELS 中填写模型。"
    ),
    Say.no_list_yet: "{source} 尚未返回模型列表。它可能较慢，或没有响应。",
    Say.azure_needs_models: "请在 BYOK_MODELS 中填写 {source} 的 Azure 部署名称。",
    Say.bad_token: (
        "GitHub 拒绝了 GH_TOKEN。它必须是具有“Copilot Requests”权限的细粒度个人访问令牌（"
        "github_pat_…），且账户已开通 Copilot。经典令牌（ghp_…）不可用。GitHub Enterprise 还需设置 "
        "GH_HOST。"
    ),
    Say.auto_chose: "“auto”选择了 {model}（{price}）。",
    Say.auto_failed: "GitHub 没有为“auto”提供可用的模型。请重试，或选择其他模型。",
    Say.not_in_own_models: (
        "{model} 不在你自己的模型（{models}）中。发送“/models”加上其中一个名称，即可在本"
        "对话中使用。"
    ),
    Say.no_model_access: "你无权使用 {model}。管理员可在“管理员面板 > 设置 > 模型”中授权。",
    Say.no_host_model: "Open WebUI 的外部连接中没有 HOST_MODELS 允许的 {model}。请选择其他模型。",
    Say.hidden_prompt: (
        "此模型带有你无权查看的系统提示词，因此不能在你自己的端点上运行。请选择其他模型，或清空你的"
        " BYOK_BASE_URL。"
    ),
    Say.unreachable: "无法连接 {source}（{detail}）。请检查地址、代理和证书。",
    Say.refused_key: "{source} 拒绝了凭据（{status}）：{words} — 请检查密钥或令牌。",
    Say.no_answer_in_time: "等待响应超时",
    Say.refused_quota: "{source} 提示额度已用完（{status}）：{words} — 请充值或选择其他模型。",
    Say.refused_address: (
        "{source} 返回 {status}：{words} — 请检查模型名称、BYOK_WIRE_API 和基础地址（通常以 /v1 结"
        "尾）。"
    ),
    Say.refused_rate: "{source} 正在限流（{status}）：{words} — 请稍候再重新生成。",
    Say.refused_other: "{source} 返回 {status}：{words} — 可重新生成以再次尝试。",
    Say.retrying: "请求 {source} 失败，正在重试（{n}/{of}）…",
    Say.stream_cut: "{source} 的回复中断了。请继续回答或重新生成。",
    Say.silent: "{seconds} 秒内没有任何响应（TIMEOUT），回复已结束。请重试。",
    Say.cut_at_limit: "回复已达到 token 上限，可点击“继续回答”。",
    Say.no_vision: "此模型无法识别图片。",
    Say.premium: "高级请求：本次 {this_reply:g}，已用 {used}，剩余 {left}。",
    Say.refused_request: (
        "{source} 拒绝了请求（{status}）：{words} — 请检查对话的参数和附件，或选择其他模型。"
    ),
    Say.refused_output: "{source} 无法容纳这么长的回答（{status}）：{words} — 请调低 max_tokens。",
    Say.reply_too_large: "{source} 的回复超出了管道的大小上限，已被终止。",
    Say.filtered: "服务商的内容过滤器终止了回复。",
    Say.empty_answer: "模型返回了空回答。",
    Say.no_tools: "此模型无法调用工具，将在没有工具的情况下回答。",
    Say.tools_left_out: "服务商拒绝了这些工具的定义，因此未启用：{names}。",
    Say.parameters_left_out: "此模型在当前情况下不接受 {names}，已略去。",
    Say.parameters_refused: "此模型无法按原样接受 {names}。请将其从请求中移除。",
    Say.always_thinks: "此模型无法关闭思考，因此会尽量少思考。",
    Say.ollama_window: (
        "Ollama 只会读取其中一部分。如需更大的窗口，请在其服务器上调高 OLLAMA_CONTEXT_LENGTH 并重启"
        "。"
    ),
    Say.ollama_num_ctx: (
        "Ollama 只会读取其中一部分。如需更大的窗口，请调高模型的 num_ctx 或其服务器的 "
        "OLLAMA_CONTEXT_LENGTH。"
    ),
    Say.stopped: "已停止。",
    Say.tell_admin: "只有管理员能更改此项，请告知管理员。",
    Say.runtime_died: "Copilot 运行时已停止。对话不受影响，发送下一条消息即可重新启动。",
    Say.runtime_error: "Copilot 运行时报告：{detail} — 可重新生成以再次尝试。",
    Say.disk_failed: (
        "管道无法读写文件（{detail}）。请管理员确认 DATA_DIR 和 COPILOTSDK_CONFIG_DIR 可写且未满。"
    ),
    Say.unexpected: "管道出错（{detail}）。请重试；管理员可发送 /doctor 并查看日志。",
    Say.too_many_requests: (
        "智能体在 {limit} 次模型请求后已暂停（MAX_REQUESTS_PER_TURN）。发送“继续”即可接着执行。"
    ),
    Say.too_many_messages: "此对话已超过 {limit:,} 条消息，请新建对话。",
    Say.too_many_tools: "已选择 {count:,} 个工具，上限为 {limit:,}。请减少一些。",
    Say.empty_message: "没有可回复的消息。",
    Say.bad_messages: '"messages" 必须是包含 role 和 content 的对象列表。',
    Say.bad_part: "消息只能包含文本和图片，不支持“{kind}”。请改为以文件形式上传。",
    Say.upload_missing: "{name} 已不存在或你无权读取，智能体无法使用它。",
    Say.upload_too_large: "{name} 超过 {limit} MB，未复制到工作区。",
    Say.switched_off: "管理员已停用此函数。请刷新页面并选择其他模型。",
    Say.account_changed: "管理员已更改或删除你的账号，此回复已结束。",
    Say.signed_out_meanwhile: "你的 GitHub 登录已被移除，此回复已结束。",
    Say.key_changed: "{source} 的密钥或模型已更改，此回复已结束。发送“继续”即可按当前设置继续。",
    Say.right_narrowed: "{valves} 已更改，此回复已结束。发送“继续”即可按当前设置继续。",
    Say.too_many_replies: "同时生成的回复过多，请稍后重试。",
    Say.message_too_large: (
        "第 {number} 条消息超过 {limit:,} 个字符。请编辑它，并以文件形式发送文本。"
    ),
    Say.bad_tools: '"tools" 中的每一项都必须是带名称的函数。',
    Say.over_image_limit: "GitHub Copilot 限制此模型在一个对话中最多使用 {limit} 张图片。",
    Say.over_limit: "这超过了 {source} 对此模型的上限。",
    Say.too_long: "内容对此模型来说太长。（{detail}）",
    Say.too_long_off: (
        "此对话约有 {size:,} 个 token，对模型来说太长。由于 {valve} 已关闭（由{decided_by} 决定），"
        "未进行任何压缩。你可以发送“/compact now”缩短对话（可能需付费生成摘要）、"
        "改用窗口更大的模型，或新建对话。（"
        "{detail}）"
    ),
    Say.tools_fill_window: (
        "仅工具和系统提示词就已占满此模型的窗口。请改用窗口更大的模型、缩短系统提示词或减少工具："
        "取消选择一些，或在“对话高级设置 > 配置项”中关闭 ENABLE_OPENWEBUI_TOOLS 或 "
        "ENABLE_AGENT_TOOLS。（{detail}）"
    ),
    Say.tools_crowd_window: (
        "工具占用 {size:,} token，压缩会比较频繁；可关闭 ENABLE_OPENWEBUI_TOOLS。"
    ),
    Say.compact_too_long: (
        "即使只发送对话的一小部分，也因过长被拒绝。请检查 BYOK_CONTEXT_WINDOW 和 COMPACTION_MODEL。"
        "（{detail}）"
    ),
    Say.near_window: "窗口将满：{size:,} / {window:,} token。请发送“/compact now”腾出空间。",
    Say.near_window_by_tools: (
        "窗口将满：{size:,} / {window:,} token，压缩也无法腾出空间。请改用窗口更大的模型、减少工"
        "具或缩短系统提示词。"
    ),
    Say.turn_on_summaries: "如需自动压缩，请在“对话高级设置 > 配置项”中开启 {valve}。",
    Say.summaries_are_off: "自动压缩已关闭，由{decided_by}决定。",
    Say.assumed_window: "暂按 {window:,} token 的窗口处理；可用 BYOK_CONTEXT_WINDOW 设置实际大小。",
    Say.compacting: "正在压缩较早的消息…",
    Say.compacted: "对话已压缩：{before:,} → {after:,} token。发送 /summary 可查看。",
    Say.results_cleared: "已免费清除旧的工具结果：{before:,} → {after:,} tokens。可随时取回。",
    Say.results_are_cleared: "已清除 {count} 条较早的工具结果；智能体可随时取回。",
    Say.repeats_itself: (
        "智能体已暂停：最近 {count} 步重复了先前的调用，结果也相同。"
        "请告诉它如何调整，或发送“继续”。"
    ),
    Say.kept_messages: "最后 {count} 条消息已原样保留。",
    Say.question_waits: "发送“继续”即可获得对你上一条消息的回答。",
    Say.question_shortened: "该消息过长，无法完整保留，模型将读取其开头、结尾和摘要。",
    Say.clipped: "有一条消息过长，无法完整压缩，已略去其中间部分。",
    Say.nothing_to_compact: "没有可通过压缩腾出空间的新内容，未产生费用。",
    Say.nothing_to_refocus: (
        "此对话已有摘要，未产生费用。如需替换，请先发送“/summary drop”，再重新发送此命令。"
    ),
    Say.summary_cut: "摘要过长，已被截断。/summary 可查看保留的内容。",
    Say.compact_paused: (
        "压缩在 {limit} 次请求后已暂停（MAX_REQUESTS_PER_TURN）。发送“/compact now”即可继续。"
    ),
    Say.no_summary: "模型未返回摘要，对话保持不变。请重试。",
    Say.summary_failed: "压缩失败：{detail}",
    Say.host_summary_declined: "由于 {valve} 已关闭，已拒绝 Open WebUI 自带的压缩。",
    Say.by_admin: "管理员的 {valve}",
    Say.by_endpoint: "BYOK_ENDPOINTS 中此端点的设置",
    Say.by_workspace: "工作空间模型的 {parameter}",
    Say.by_chat: "此对话的参数 {parameter}",
    Say.by_user: "你自己的 {valve}",
    Say.too_long_message: (
        "你的最后一条消息对此模型来说太长，压缩也无济于事：对话约有 {size:,} 个 token。请编辑该消息"
        "以减少文字或图片，或改用窗口更大的模型。另发新消息无效，因为它仍在对话中。（{detail}）"
    ),
    Say.too_long_unsummarised: (
        "此对话约有 {size:,} 个 token，对模型来说太长，且压缩失败。请发送“/compact now”重试。（"
        "{detail}）"
    ),
    Say.other_parameter: "（参数 {given} 在此无效；此模型应使用 `{parameter}`）",
    Say.summary_model: "摘要由 {model} 生成。",
    Say.summary_other_payer: (
        "摘要由本对话的模型生成，因为使用 COMPACTION_MODEL {model} 会改变付费方。"
    ),
    Say.summary_model_failed: (
        "摘要由本对话的模型生成，因为 COMPACTION_MODEL {model} 不可用：{detail}"
    ),
    Say.no_summary_in_use: "当前没有使用摘要：模型读取的是完整对话。",
    Say.only_cleared: "当前没有使用摘要。模型读取的是完整对话，但较早的工具结果已被清理。",
    Say.note_needs_summary: "当前没有使用摘要，因此未保存这条备注。",
    Say.compacted_again: "压缩已开启，因此下一条消息可能会再次缩短对话。",
    Say.summary_dropped: "模型将重新读取完整对话：约 {size:,} / {window:,} token。",
    Say.bad_note: "请在“/summary add”之后写上备注。所有备注合计不得超过 {limit:,} 个字符。",
    Say.summary_shown: (
        "模型读取的是以下内容，它代替了前 {count} 条消息（从 {first} 到 {last}）：\n\n"
        "{text}\n\n"
        "`/summary add <备注>` 可补充内容，`/summary drop` 可恢复完整对话。"
    ),
    Say.summary_overview: "概述",
    Say.summary_facts: "事实",
    Say.summary_next_steps: "后续步骤",
    Say.too_long_reply: (
        "此回复太长，无法继续：对话约有 {size:,} 个 token。请改为发送新消息。（{detail}）"
    ),
    Say.too_long_notes: (
        "摘要和你的备注使对话过长，约有 {size:,} 个 token。请先发送“/summary drop”，再发送“"
        "/compact now”。（{detail}）"
    ),
    Say.subagent_working: "{name} 正在使用 {tool}…",
    Say.question: "智能体提问",
    Say.confirm_tool: "运行 {tool}？",
    Say.confirm_write: "修改此文件？",
    Say.allow_once: "仅允许这一次",
    Say.allow_rest: "本条回复中的后续操作全部允许",
    Say.confirm_sandboxed: "在沙箱中运行此命令？",
    Say.confirm_command: "在服务器上（无沙箱）运行此命令？",
    Say.subagent_compacted: "子智能体自己的工作记录已被压缩。",
    Say.subagent_thinking: "{name} 正在工作…",
    Say.subagent_cost: "{name}：费用 {cost}，{count} 次请求。",
    Say.team_incomplete: (
        "AGENT_TEAM_TAG 或 AGENT_TEAM_MODEL_IDS 指定的模型中，有 {count} 个可在此使用。"
    ),
    Say.no_such_leader: "AGENT_TEAM_LEADER 指定的不是团队成员，因此由 {name} 担任负责人。",
    Say.tool_running: "{tool} 已运行 {time}…",
    Say.fetching_packages: "正在获取 {names}…",
    Say.installing_packages: "正在安装 {names}…",
    Say.confirm_plan: "执行此计划？",
    Say.what_to_change: "计划需要怎样修改？",
    Say.still_planning: "在你批准计划或发送 /plan off 之前，不会做任何更改。",
    Say.plan_off: "已退出计划模式，智能体可以再次进行更改。",
    Say.plan_stays: "由于 SESSION_MODE 为 `plan`，智能体仍须先制定计划。",
    Say.awaiting_user: "智能体正在等待你的答复。发送消息即可继续。",
    Say.upload_not_on_terminal: "无法将 {name} 传到终端（{detail}）。",
    Say.interrupted: "服务器停止，此回复被中断。点击“继续”可从此处接着进行。",
    Say.commands_ended: "以下命令仍在运行，已随本回复结束：{commands}。",
    Say.chat_deleted: "对话已被删除。",
    Say.job_running: "正在运行",
    Say.job_finished: "已完成",
    Say.job_failed: "失败，退出码 {code}",
    Say.job_stopped: "已被停止",
    Say.job_elsewhere: "{minutes} 分钟前在[另一个对话]({url})中开始。",
    Say.jobs_advice: ("`/jobs stop <id>` 停止一个任务，`/jobs stop all` 停止全部。"),
    Say.no_jobs: "你没有任务。可以让智能体把耗时的命令作为任务运行。",
    Say.which_job: "这不是你正在运行的任务。“/jobs”可列出任务及其 ID。",
    Say.job_line: "**任务** {id} {state}：{command}",
    Say.job_lost: "因服务器停止而结束，其文件已保留",
    Say.job_ended: "已结束（{detail}）",
    Say.job_here: "{minutes} 分钟前在本对话中开始。",
    Say.job_files: "在它所在的对话中，可用 `/files <路径>` 下载它写入的文件：{names}",
    Say.job_wakes: "任务 {id} {state}。",
    Say.job_conflicts: "任务与对话都更改了某些文件。任务的版本位于：{names}。",
    Say.files_recovered: "已恢复一条被中断的回复的文件：{names}。用“/files recovered”查看。",
    Say.recovered_advice: "\n\n用 `/files recovered <路径>` 或 `/files recovered all` 下载。",
    Say.version_removed: "为腾出空间，这条消息的文件已被移除。工作区现为更早的文件，或为空。",
    Say.own_unversioned: (
        "空间不足，部分文件没有保存版本：{names}。它们不会跟随分支或此对话的副本。"
        "请删除文件、分支或对话以腾出空间。"
    ),
    Say.rebuildable_unversioned: "以下内容可以重新生成，未保存版本：{names}。",
    Say.workspace_full: "此对话的文件已达到 {workspace:,} MB 的上限。请删除一些。",
    Say.storage_full: "你的文件已达到 {user:,} MB 的上限。请删除文件或对话。",
    Say.disk_full: "服务器磁盘空间不足。请删除文件或对话，或告知管理员。",
    Say.upload_no_room: "空间不足，智能体没有收到 {name}。",
    Say.upload_mangled: "临时对话只传递 UTF-8 文本，{name} 已损坏。请使用普通对话。",
    Say.zip_left_out: "{name} 不包含 {names}，因为压缩包无法容纳。",
    Say.waiting_for_answer: "正在等待你的答复…",
    Say.click_to_download: "点击上方的文件名即可下载。",
    Say.help: (
        "- `/context`：模型、付费方、窗口用量及本对话的累计用量。\n"
        "- `/compact now` 或 `/compact <要保留的重点>`：压缩对话，会产生费用。\n"
        "- `/summary`：查看正在使用的摘要。另有 `/summary add <备注>` 和 `/summary drop`。\n"
        "- `/usage`：你的用量和剩余预算。管理员：`/usage all`、`/usage all last month`。\n"
        "- `/files`：列出工作区文件。`/files <路径>` 或 `/files all` 可下载。\n"
        "- `/diff`：显示文件最近一次的改动。`/diff <路径>` 只显示一个文件。\n"
        "- `/jobs`：你的任务及其最新输出。`/jobs stop <id>` 可停止任务。\n"
        "- `/storage`：按文件大小列出你的对话。管理员：`/storage all`。\n"
        "- `/plan <任务>`：智能体先制定计划，经你批准或发送 `/plan off` 后才做更改。"
        "这是一条正常计费的消息。\n"
        "- `/login`、`/logout`：登录 GitHub 以使用你自己的 Copilot 席位，或退出登录。\n"
        "- `/models`：列出你自己的模型。`/models <名称>` 在本对话中使用该模型。\n"
        "- `/doctor`：检查安装情况（管理员）。`/doctor deep` 会向每个来源发送一次很小的付费请求。\n"
        "- `/help`：显示此列表。\n\n"
        "其余命令均免费。模型看不到这些命令及其回复。"
    ),
    Say.mistyped_command: "没有这个命令。您是想发送“/{name}”吗？未产生任何费用。",
    Say.nothing_to_continue: "命令的回答无法继续。请改为发送消息。",
    Say.commands_not_run: (
        "未执行：{names}。命令必须单独成为一条消息，而 Open WebUI 会合并回复期间发送的内容。请单独"
        "再发送一次。"
    ),
    Say.context: (
        "- **模型**：{model}（{source}）\n"
        "- **付费方**：{payer}\n"
        "- **窗口**：`{bar}` {percent}%，约 {size:,} / {window:,} token{assumed}\n"
        "- **压缩**：{state}，由{decided_by} 决定{ignored}{summary}"
    ),
    Say.payer_user: "你（使用自己的密钥）",
    Say.payer_own_seat: "你（使用自己的 Copilot 席位）",
    Say.payer_admin: "本服务器（使用管理员的密钥）",
    Say.window_assumed: "（假定值，见 BYOK_CONTEXT_WINDOW）",
    Say.summary_covers: "前 {count} 条消息已由摘要代替，发送 `/summary` 可查看。",
    Say.overhead_share: "窗口中，工具和系统提示词占 {size:,} token。",
    Say.overhead_unknown: "目前无法统计工具的用量，窗口可能更满。{detail}",
    Say.needs_own_key: "（仅在使用自己的密钥时才能开启）",
    Say.check_retrieval: "附件",
    Say.retrieval_off: "智能体将附件作为文件读取，Open WebUI 不会事先检索。",
    Say.retrieval_on: (
        "智能体将附件作为文件读取，但 Open WebUI 仍会事先检索，每条消息可能因此多一次请求。如需关"
        "闭，请在“管理员设置 > 模型”（工作空间模型则在“工作空间 > 模型”）中取消此模型的“文件上下"
        "文”能力。"
    ),
    Say.check_compaction: "压缩",
    Say.compaction_states: "官方模型：{official}；BYOK：{byok}。",
    Say.compaction_at_endpoint: "在 {source} 上为{state}，由其在 BYOK_ENDPOINTS 中的条目决定。",
    Say.on: "开启",
    Say.off: "关闭",
    Say.spent_agent: "回复",
    Say.spent_subagents: "子智能体",
    Say.spent_compaction: "摘要",
    Say.spent_tasks: "标题、标签等任务",
    Say.spent_total: "**合计**",
    Say.admins_only: "只有管理员可以使用 /doctor。",
    Say.check_runtime: "运行时",
    Say.check_copilot: "官方模型",
    Say.check_endpoint: "BYOK",
    Say.check_shell: "Shell",
    Say.check_of_models: "{models} 的{subject}",
    Say.check_parameters: "参数",
    Say.models_differ: "下列模型除外。",
    Say.check_copilot_unset: "未共享；可设置 GH_TOKEN，或设置 GH_CLIENT_ID 让用户自带席位。",
    Say.check_own_seats: "用户使用自己的席位。发送 `/login` 可试用 GH_CLIENT_ID。",
    Say.check_libraries: "文档与图表",
    Say.libraries_present: "所需的库均已安装。",
    Say.libraries_missing: (
        "缺少一些库，仅影响对应的格式或图表。请在服务器上运行 {command}。"
        "如果镜像只读或离线，请把该命令写入其 Dockerfile。"
    ),
    Say.check_renderers: "Office 文件的图像与公式值",
    Say.drawn_by_libreoffice: "由 LibreOffice 绘制。",
    Say.drawn_by_renderers: "由固定版本的渲染器近似绘制；LibreOffice 会更准确。",
    Say.renderers_present: "所有文档库均已就绪。",
    Say.renderers_fetched: "所需的库会在首次使用时获取。如需预先安装，请运行 {command}",
    Say.check_programs: "程序",
    Say.programs_present: "git、pandoc、node 和 pip 均已就绪。",
    Say.for_git: "缺少 git，智能体无法克隆仓库或创建拉取请求。",
    Say.for_pandoc: "缺少 pandoc，无法读取电子书。",
    Say.for_node: "JavaScript 项目需要 node 和 npm。",
    Say.add_as_root: "请以 root 身份运行，或加入镜像：{command}",
    Say.no_pip: "Python 没有 pip，无法安装任何内容。请运行 {command}",
    Say.uploads_indexed: (
        "它还会在消息发送前为每个上传文件建立索引，大型表格需要数分钟。若不使用知识库，请在“管理"
        "员面板 > 设置 > 文档”中开启“绕过嵌入和检索”。"
    ),
    Say.renderers_missing: (
        "缺少部分用于计算公式、检查幻灯片或读取少见格式的库，且无法获取（{cause}）。"
        "请运行此命令，或将其加入镜像：{command}"
    ),
    Say.check_endpoint_unset: "未设置 BYOK_BASE_URL。",
    Say.runtime_works: "{version}（SDK {sdk}），位于 {path}。",
    Say.source_works: "{source} 可列出模型并接受当前设置。可用模型：{count} 个。",
    Say.shell_off: "已对所有人关闭（{valve} 为 off）。",
    Say.shell_only_on_models: "仅下列模型提供；其他模型的 {valve} 为 off。",
    Say.shell_auto: "所有人都使用沙箱 Shell。",
    Say.shell_unconfined_admins: "管理员不受限制，其他人使用沙箱。",
    Say.shell_unconfined_everyone: "**所有人均不受限制**：任何用户都能读取本服务器的全部数据。",
    Say.no_sandbox: (
        "此处没有可用的沙箱，因此{who}沙箱需要支持 Landlock 的内核，或 bubblewrap 加用户命名空间；"
        "也可以连接 Open Terminal。之后再次发送 /doctor。测试命令的输出：{detail}"
    ),
    Say.no_sandbox_auto: "普通用户没有 Shell，管理员需逐条确认命令。",
    Say.no_sandbox_unconfined_admins: "普通用户没有 Shell，管理员的 Shell 不受限制。",
    Say.own_models: "{source} 提供 {models}。发送 `/models <名称>` 即可在本对话中使用。",
    Say.own_model_unlisted: (
        "{source} 未列出 {model}，在重新选择之前消息可能会失败。可用模型：{models}。"
    ),
    Say.own_model_chosen: (
        "从现在起，本对话使用 {source} 的 {model}。发送 `/models default` 可恢复，"
        "在菜单中改选其他条目也会结束此选择。"
    ),
    Say.own_model_holds: "模型：{source} 的 {model}，通过“/models”选择。付费方：{payer}。",
    Say.own_model_failed: "本对话使用通过“/models”选择的 {model}。发送“/models default”可恢复。",
    Say.own_model_ended: "通过“/models”对 {model} 的选择已结束，现以菜单为准。",
    Say.own_model_left: "从现在起，本对话使用菜单中选择的模型。",
    Say.check_host_models: "Open WebUI 的外部连接",
    Say.source_unlisted: "{source} 没有模型列表，因此无法检查其地址、密钥和模型名称。",
    Say.key_unchecked: "{source} 向任何人列出模型，因此无法检查密钥。可用模型：{count} 个。",
    Say.key_not_given: "{source} 未设置密钥，只有发出请求才能知道是否需要。可用模型：{count} 个。",
    Say.nothing_offered: "{source} 的模型均未提供。",
    Say.unknown_named_model: "{valve} 中的 {model} 不在 {source} 的列表中，请检查拼写。",
    Say.unknown_host_pattern: "HOST_MODELS 中的 {pattern} 未匹配任何模型。",
    Say.host_models_offered: "HOST_MODELS 提供 {count} 个模型。",
    Say.proved: "{source} 的 {model} 已回答并调用了工具。",
    Say.proved_chat_only: "{source} 的 {model} 已回答，但未调用工具。",
    Say.doctor_shallow: (
        "以上检查的是共享设置，未产生费用，因此没有实际对话。`/doctor deep` 会向每个来源发送一次很"
        "小的请求。"
    ),
    Say.no_files: "工作区为空。",
    Say.files_listed: "**工作区文件：{count:,} 个**{names}",
    Say.more_files: "另有 {count:,} 个",
    Say.files_changed: "\n\n**最近一次更改**{names}",
    Say.files_on_terminal: "**终端的 {folder} 中：{count:,}**{names}",
    Say.files_in_browser: "只有你的浏览器能访问此终端，其文件见“文件”面板。",
    Say.terminal_unlisted: "无法列出终端的文件。{detail}",
    Say.files_borrowed: "\n\n**来自文件夹、引用的对话和知识库：{count:,}**{names}",
    Say.changes_counted: "改动的文件：{count:,} 个。发送“/diff”可查看改动。",
    Say.diff_empty: "此分支上没有回复对工作区做过这样的改动。",
    Say.diff_removed: "为腾出空间，此改动之前的版本已被删除。",
    Say.diff_maybe_removed: "现存的版本中没有这样的改动。其他版本已为腾出空间而删除。",
    Say.diff_not_text: "（未比较：不是文本）",
    Say.diff_too_large: "（未比较：文件过大或差异过多）",
    Say.diff_not_kept: "（未比较：未保留原内容）",
    Say.diff_failed: "（比较失败）",
    Say.diff_no_line: "（没有改动的行）",
    Say.diff_left_out: "（此处未显示，可用 `/diff <路径>` 查看）",
    Say.diff_more_lines: "另有 {count:,} 行未显示。",
    Say.instructions_unreadable: "文件夹中的 {name} 不是文本，因此未生效。",
    Say.saved_to_project: "“{name}”已保存到文件夹。",
    Say.not_saved_to_project: "“{name}”未保存，因为这会撤销其中的其他改动。",
    Say.confirm_replace: "替换文件夹中的“{name}”并撤销其中的其他改动？",
    Say.save_choices: "确认后将为所有人替换该文件。取消则保留该文件，智能体可以进行合并。",
    Say.save_drops: "**将丢失的行：{count:,}**",
    Say.save_revives: "**已被删除、将重新出现的行：{count:,}**",
    Say.only_copies_gone: (
        "{names}：仅删除或移动了本对话中的副本。要删除文件本身，请编辑它所在的文件夹、知识库或对话。"
    ),
    Say.copies_left: "借用文件的副本仍留在终端上。{detail}",
    Say.file_added: "新增",
    Say.file_changed: "已修改",
    Say.file_deleted: "已删除",
    Say.folder_cloned: "已在此克隆仓库",
    Say.files_not_zipped: (
        "\n\n**未包含在下载中：{count:,} 个**{names}\n\n"
        "工作区空间足够时，可用 `/files <路径>` 获取其中的单个文件。"
    ),
    Say.files_advice: "\n\n`/files <路径>` 可下载文件或文件夹，`/files all` 可下载全部。",
    Say.no_values: "无法在此计算“{name}”中的公式，用 Excel 打开后才会有值。",
    Say.no_download: "无法下载“{name}”（{detail}）。发送“/files”可查看现有文件。",
    Say.sandbox_bubblewrap: "沙箱为 bubblewrap：命令只能看到自己的工作区、系统程序和 Python。",
    Say.sandbox_landlock: (
        "沙箱为 Landlock 加 seccomp，并使用独立的用户 ID。命令可得知某路径是否存在及其大小，但无法"
        "打开。"
    ),
    Say.sandbox_landlock_shared: (
        "沙箱为 Landlock 加 seccomp，使用服务器自身的用户 ID。命令可得知某路径是否存在及其大小，但"
        "无法打开；chmod 不生效。"
    ),
    Say.reaches_nothing: "命令拥有独立的 localhost，无法访问其他主机。",
    Say.reaches_listed: "命令拥有独立的 localhost，并可访问 {hosts}。",
    Say.reaches_public: "命令拥有独立的 localhost，并可访问所有公网主机。",
    Say.bad_hosts: "{name} 无法使用“{value}”。请填写不带路径的主机名，用逗号分隔。",
    Say.hosts_are_closed: "智能体无法访问所列的任何主机。{cause}",
    Say.host_not_listed: "一条命令访问 {host} 时被拒绝。管理员可将其加入 SANDBOX_HOSTS。",
    Say.host_not_public: "命令无法访问 {host}：它没有公网地址，且不在 SANDBOX_HOSTS 中。",
    Say.confirm_download: "从 {host} 下载？",
    Say.download_sends: "这个地址不是你写的。该网站会得知地址中的全部内容。",
    Say.downloading_file: "正在从 {host} 下载…",
    Say.no_localhost: (
        "命令没有 localhost，因此无论 SANDBOX_HOSTS 和 SANDBOX_NETWORK 如何设置，都无法访问软件源或"
        "任何主机。这需要 Linux 5.14，且 `kernel.yama.ptrace_scope` 小于 2 或有权创建网络命名空间。"
        "测试命令的输出：{detail}"
    ),
    Say.nothing_listed: "{source} 没有列出任何对话模型。",
    Say.unknown_summary_model: "COMPACTION_MODEL 中的 {model} 未被提供，请检查拼写。",
    Say.download_link: "[下载]({url}) {name}",
    Say.menu_unset: "尚未设置：发消息查看方法",
    Say.menu_unreachable: "无法连接",
    Say.menu_waiting: "尚未响应",
    Say.menu_key: "密钥被拒绝",
    Say.menu_token: "令牌被拒绝",
    Say.menu_list: "没有模型列表",
    Say.menu_other: "请发送 /doctor",
    Say.nothing_left: (
        "没有可用的模型。请检查 MAX_MULTIPLIER、MAX_PRICE、EXCLUDE_KEYWORDS、BYOK_MODELS 和 "
        "HOST_MODELS。"
    ),
    Say.menu_empty: "没有可用的模型：请发送 /doctor",
    Say.bad_budget: (
        "{name} 无法使用“{value}”。请按 5 USD/day、$20/month、10k tokens/day 或 500 credits/month "
        "的格式填写。"
    ),
    Say.bad_group_budget: (
        "GROUP_BUDGETS 无法使用“{value}”。请按 Research=50 USD/month 的格式填写。"
    ),
    Say.unknown_group: "GROUP_BUDGETS 中的用户组“{group}”在 Open WebUI 中不存在。请管理员修改。",
    Say.bad_prices: (
        "BYOK_PRICES 无法使用“{value}”。请填写每百万 token 的美元价格，如 my-model=2.5/10，或带缓存"
        "读写价格的 my-model=2.5/10/0.25/3。"
    ),
    Say.bad_period: (
        "“{value}”不是有效的时间段。请填写 today、last month、30 days、2030-01 或 2030-01-01 to "
        "2030-01-15。"
    ),
    Say.not_free: "{model} 按 token 计费，而 MAX_MULTIPLIER（0）只允许免费模型。",
    Say.too_dear: "{model} 每百万 token 需 {price:g} 美元，超过了 MAX_PRICE（{ceiling:g}）。",
    Say.budget_used_up: "预算 {valve}（{budget}）已用完，智能体已暂停，已完成的工作会保留。",
    Say.budget_too_small: (
        "下一次请求约需 {needed}，但预算 {valve}（{budget}）只剩 {left}。请求未发送，已完成的工作"
        "会保留。"
    ),
    Say.budget_resets: "预算将于 {resets} 重置。",
    Say.budget_never_enough: "整个预算都不足以支付此请求，等待重置也无济于事。",
    Say.shorten_chat: "编辑较长的消息或新建对话可减少用量。",
    Say.also_shorten_chat: "此外还需编辑较长的消息或新建对话。",
    Say.turn_off_tools: (
        "取消选择对话的工具，并在“对话高级设置 > 配置项”中关闭 ENABLE_AGENT_TOOLS 和 "
        "ENABLE_OPENWEBUI_TOOLS，可减少用量。"
    ),
    Say.send_fewer_tools: "减少请求中的“tools”可减少用量。",
    Say.budget_pause: "{cause}之后发送“{resume}”即可。",
    Say.compact_command: "/compact now",
    Say.continue_word: "继续",
    Say.own_key_would_work: (
        "在“对话高级设置 > 配置项”中将 BYOK_API_KEY 设为你自己的 {source} 密钥即可立即使用。"
    ),
    Say.sign_in_to_go_on: "如果你有自己的 Copilot 席位，可在对话中发送“/login”来使用。",
    Say.token_to_go_on: (
        "如果你有自己的 Copilot 席位，可在“对话高级设置 > 配置项”中将其令牌填入 GH_TOKEN。"
    ),
    Say.raise_own_budget: "你可以在“对话高级设置 > 配置项”中调高它。",
    Say.raise_shared_budget: "你可以在“管理员面板 > 函数”中此函数的配置项里调高它。",
    Say.ask_for_budget: "管理员可以调高它。",
    Say.budget_needs_price: (
        "{valve} 是金额预算，但 {model} 的价格未知。请将其加入 BYOK_PRICES，如 {model}=2.5/10（免费"
        "则填 0/0），或改用 token 预算。"
    ),
    Say.budget_needs_admins_price: (
        "你的预算按金额计算，但 {model} 的价格未知。请选择其他模型，或请管理员添加其价格。"
    ),
    Say.budget_warning: "{valve} 已用 {used}（{budget}）。",
    Say.budget_left: "**{valve}**：{budget}，剩余 {left}。将于 {resets} 重置。",
    Say.no_budget: "你没有预算限制。日期按 UTC 计算。",
    Say.ledger_busy: "数据库繁忙或不可用，无法读取用量记录。请稍后重试。",
    Say.cannot_count: (
        "服务器无法记录该请求（{detail}），因此未发送。请管理员确认服务器磁盘可写且未满。"
    ),
    Say.per_day: "每天 {amount}",
    Say.per_week: "每周 {amount}",
    Say.per_month: "每月 {amount}",
    Say.in_tokens: "{amount} token",
    Say.in_credits: "{amount} 积分",
    Say.cost_unknown: "未知",
    Say.cost_known: "{cost}",
    Say.cost_with_credits: "{cost}（{credits:,.12g} 积分）",
    Say.cost_including_credits: "{cost}，其中含 {credits:,.12g} 积分",
    Say.cost_partly_unknown: "{cost} + {count:,} 次未知",
    Say.summary_cost: "费用：{cost}。",
    Say.summary_paid_before: "此摘要之前已付费。",
    Say.two_sentences: "{first}{second}",
    Say.spending_head: "| {subject} | 请求 | 费用 | 输入 | 输出 | 缓存 | 推理 |\n|-|-|-|-|-|-|-|",
    Say.spent_others: "其他 {count:,} 项",
    Say.tokens_estimated: "其中 {count:,} 次请求的 token 数服务商未报告，为估算值。",
    Say.cached_share: "输入中有 {percent}% 来自服务商的缓存。",
    Say.this_chat: "本对话",
    Say.today: "今天",
    Say.this_month: "本月",
    Say.span_of_days: "{first} 至 {last}",
    Say.on_own_key: "（自己的密钥）",
    Say.by_person: "用户",
    Say.stored_in_chat: "对话",
    Say.storage_head: "| {subject} | 大小 |\n|-|-:|\n",
    Say.stored_packages: "已安装的软件包",
    Say.stored_unsaved: "临时对话和临时文件",
    Say.stored_deleted: "已删除的对话和他人的对话",
    Say.stored_by_deleted: "已删除的用户",
    Say.storage_left: "你还可以存储 {size}。删除文件或对话可腾出空间。",
    Say.disk_left: "服务器磁盘剩余 {size}。",
    Say.storage_for_admins: "只有管理员可以查看所有人的存储用量。发送“/storage”可查看你自己的。",
    Say.by_model: "模型",
    Say.by_kind: "类型",
    Say.usage_for_admins: "只有管理员可以查看所有人的用量。发送“/usage”可查看你自己的用量。",
    Say.usage_of_everyone: "**本服务器密钥的用量，{span}（UTC）**",
    Say.usage_csv: "\n\n[{name}]({url}) 包含所有明细，以及用户自己密钥的用量。",
    Say.check_budgets: "预算",
    Say.budgets_read: "设置有效，用量记录可读取。",
    Say.budgets_unset: "未设置。用量记录可读取。",
}
