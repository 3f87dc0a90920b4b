"""Everything that the pipe says to people, in English. Other languages translate these."""

from __future__ import annotations

from enum import Enum, unique


class Phrase(Enum):
    """Its value is the English text."""


@unique
class Say(Phrase):
    # Setting up
    no_credentials = (
        "No source of models is set. In Admin Panel > Functions, open this function's valves and "
        "set GH_CLIENT_ID, GH_TOKEN, BYOK_BASE_URL or HOST_MODELS."
    )
    no_models = "MAX_MULTIPLIER or filters hide all"
    warming_up = "Copilot is loading; reload the page"
    own_model = "My own model"
    no_own_model = (
        'Send "/login" to use your own Copilot seat, or set your BYOK_BASE_URL or key, and '
        'BYOK_MODELS, under Controls > Valves. If "/models" chose a model in this chat, '
        '"/models default" goes back.'
    )
    not_a_model = "This entry is a notice. Reload the page and choose a model. {detail}"
    host_changed = (
        "This Open WebUI lacks {name}, which the function needs. An admin must update the function."
    )
    host_part_off = (
        "This Open WebUI lacks {name}, so the agent's {part} are off until an admin updates the "
        "function."
    )
    check_host = "Open WebUI"
    old_host = "This pipe needs Open WebUI {needed} or newer; this is {found}. Please upgrade it."
    no_sdk = (
        "The Copilot SDK did not load ({detail}). Install github-copilot-sdk=={needed} in Open "
        "WebUI's Python and restart Open WebUI."
    )
    wrong_sdk = (
        "Copilot SDK {found} is loaded, but {needed} is needed. Restart Open WebUI. If this stays, "
        "remove other functions that require another version."
    )
    downloading = "Downloading the Copilot runtime. This happens once."
    download_failed = (
        "The Copilot runtime could not be downloaded ({detail}). Offline, get the npm package "
        "@github/copilot-<platform>@{version} and set COPILOT_CLI_PATH to its executable."
    )
    no_executable = "COPILOT_CLI_PATH names no executable file: {path}"
    start_failed = "The Copilot runtime at {path} did not start ({detail}). Check COPILOT_CLI_PATH."

    # Valves
    bad_choice = '{name} cannot be "{value}". Use one of: {choices}.'
    bad_window = (
        '{name} cannot use "{value}". Write one size of 1,000 tokens or more, such as 32k, or '
        "pairs such as my-model=32k, other=128000."
    )
    bad_json = (
        "{name} is not valid JSON: see line {line}, column {column}. Use straight double quotes."
    )
    bad_pairs = (
        '{name} must be a JSON object of names and one-line values, such as {{"NAME": "value"}}.'
    )
    given_twice = '{name} gives "{field}" two values. Remove one, or check the braces between them.'
    no_exceptions = '{name} cannot use "{value}": it takes no exceptions. List what is allowed.'
    no_patterns = (
        '{name} cannot use "{value}": it takes no patterns. Write plain words, comma-separated.'
    )
    bad_packages = (
        '{name} cannot use "{value}". Write only * for all, only off, or the names of packages '
        "without versions, comma-separated."
    )
    installs_are_off = "The agent cannot install packages. {cause}"
    bad_hosts = (
        '{name} cannot use "{value}". Write hosts without a path, such as data.example.com or '
        "*.example.org, comma-separated."
    )
    hosts_are_closed = "The agent reaches none of the listed hosts. {cause}"
    host_not_listed = (
        "A command was not let through to {host}. An admin can add it to SANDBOX_HOSTS."
    )
    host_not_public = (
        "A command was not let through to {host}, which has no public address. An admin can add "
        "it to SANDBOX_HOSTS."
    )
    confirm_download = "Download from {host}?"
    download_sends = "You did not write this address. The site learns all that it holds."
    downloading_file = "Downloading from {host}…"
    bad_secret = "{name} holds a line break or a character that no key has. Paste it again."
    bad_url = (
        "{name} must be an address that starts with http:// or https://, with no password in it."
    )
    bad_endpoint_name = (
        'Entry {number} of BYOK_ENDPOINTS needs its own "name", of letters, digits and dashes.'
    )
    bad_thresholds = (
        "COMPACTION_THRESHOLD ({start}) must be above 0 and below BUFFER_THRESHOLD ({wait}), which "
        "is at most 1. An admin can correct them; the defaults are 0.8 and 0.95."
    )
    user_endpoints_off = (
        "The admin has turned off ALLOW_USER_ENDPOINTS. Clear your own BYOK_BASE_URL."
    )
    private_endpoint = (
        "Your BYOK_BASE_URL names {source}, which has no public address, so nothing was sent. "
        "Check it, or ask an admin to add that host to USER_ENDPOINT_HOSTS."
    )
    admins_server = (
        "{source} is one of the admin's own servers, and no key of yours pays there. Clear your "
        "BYOK_BASE_URL and choose its model in the menu."
    )
    key_not_counted = (
        "No key of yours pays at {source}, so the admin's budgets and models apply. To end this "
        "notice, clear your key and BYOK_BASE_URL under Controls > Valves."
    )
    filter_refused = "A filter on this server stopped the request to the model: {detail}"
    filter_too_late = (
        'Nothing was sent, because a filter of the model behind this entry changes "{field}". '
        "Choose that model itself, or have an admin attach the filter to this entry too."
    )
    bad_field = '{name} has no field "{value}". Use: {choices}.'
    valve_too_long = "Your valve {name} has more than {limit:,} characters. Shorten it."

    # Valves that a model or a chat sets
    of_model = "the parameters of the model {model}"
    of_chat = "this chat's parameters"
    of_user = "your own valves"
    server_wide = "{name} can be set only in the function's valves. Remove it from {origin}."
    bad_override = "{name} in {origin} cannot be {value}. Expected: {expected}."
    bad_parameter = "{cause} It is set in {origin}."
    nearly_a_valve = (
        "{typed} in {origin} is nearly the name of the valve {name}. Nothing was sent. Whoever set "
        "it can correct or remove it."
    )
    a_switch = "on or off"
    a_text = "a text of at most {length:,} characters"
    a_count = "a whole number from 0 to {limit}"
    a_number = "a number such as 0.5, from 0 to {limit}"
    setting_from = "{setting} comes from {origin}."
    setting_ignored = "{setting} in {origin} is ignored: only an admin's own model can set that."
    setting_without_effect = "{setting} in {origin} has no effect in this chat."

    # Models
    no_token = (
        'Official models need a GitHub account. Send "/login", or set your GH_TOKEN under Controls '
        "> Valves."
    )
    no_endpoint = "No endpoint is set for {model}. Check BYOK_BASE_URL and BYOK_ENDPOINTS."
    unknown_model = "{source} does not offer {model} to this account. Choose another model."
    not_in_models = "{model} is not in BYOK_MODELS ({models}). Choose one of those."
    too_costly = "{model} costs {cost}x, more than MAX_MULTIPLIER ({ceiling}) allows."
    excluded = '{model} is excluded by "{keyword}" in EXCLUDE_KEYWORDS.'
    substituted = (
        "The runtime tried to use {other} instead of {model}. Nothing was sent; choose another."
    )
    copilot_listing = (
        "GitHub Copilot listed no models ({detail}). Check that GH_TOKEN has Copilot access and "
        "that this server reaches GitHub. If GitHub is down, try again later."
    )
    bad_listing = (
        "{source} did not answer with a list of at most {limit:,} models. Check that the base URL "
        "is complete (often it ends in /v1), or name the models in BYOK_MODELS."
    )
    no_list_yet = "{source} has not listed its models yet. It is slow, or it does not answer."
    azure_needs_models = "Name the Azure deployments of {source} in BYOK_MODELS."
    bad_token = (
        "GitHub refused GH_TOKEN. It must be a fine-grained personal access token (github_pat_…) "
        'with the "Copilot Requests" permission, of an account that has Copilot. Classic tokens '
        "(ghp_…) do not work. For GitHub Enterprise, also set GH_HOST."
    )
    auto_chose = '"auto" chose {model} ({price}).'
    auto_failed = 'GitHub gave no usable model for "auto". Try again, or choose another model.'
    not_in_own_models = (
        '{model} is not among your own models ({models}). Send "/models" and one of '
        "those names to use it in this chat."
    )
    no_model_access = (
        "You have no access to {model}. An admin can grant it under Admin Panel > Settings > "
        "Models."
    )
    no_host_model = (
        "Open WebUI's connections offer no {model} that HOST_MODELS allows. Choose another model."
    )
    hidden_prompt = (
        "This model has a system prompt that you may not read, so it cannot run on your own "
        "endpoint. Choose another model, or clear your BYOK_BASE_URL."
    )

    # Signing in to GitHub
    own_copilot = "My Copilot account"
    no_app = (
        "Signing in needs GH_CLIENT_ID, which an admin can set. Instead, [create a fine-grained "
        'token]({url}) with the account permission "Copilot Requests", paste it into GH_TOKEN '
        "under Controls > Valves, and send `/models`."
    )
    token_in_chat = (
        "A token does not belong in a chat, so it was not used. Delete that message and revoke the "
        "token. Send `/login` alone, or put [a new one]({url}) into GH_TOKEN under Controls > "
        "Valves."
    )
    sign_in_needs_chat = 'Send "/login" in a chat of your own in Open WebUI.'
    enter_code = (
        "Open <{url}> and enter this code within {minutes} minutes. Stop cancels the sign-in.\n\n"
        "## `{code}`\n\n"
    )
    waiting_for_code = "Waiting for you to enter {code} at {url}"
    signed_out = "Your sign-in is deleted here. You can also [revoke it on GitHub]({url})."
    not_signed_in = "You are not signed in. A GH_TOKEN of your own is under Controls > Valves."
    sign_in_first = "Sign in to GitHub, and your own Copilot seat will answer this message."
    sign_in_asked = "Sign in to GitHub."
    sign_in_for_workflows = (
        "This change touches a workflow file, for which GitHub wants your permission once."
    )
    signed_in_as = "You are signed in as {login}."
    signed_in = "Your seat now pays for official models. `/models` lists those of your account."
    code_unused = "The sign-in was not completed."
    sign_in_busy = (
        "GitHub gives an app only 50 sign-in codes an hour, and they are used up. Try again later."
    )
    sign_in_ended = (
        'GitHub does not accept your sign-in: it has expired or was revoked. Send "/login" to'
        ' sign in again, or "/logout".'
    )
    github_refused = "{source} refused ({status}): {words} — {advice}"
    mend_policy = (
        "Signing in again will not help. The account needs a Copilot plan, and an owner of "
        'its organisation must allow the "Copilot CLI" policy and this model.'
    )
    mend_sso = (
        "The account's owner must sign in to the organisation's SSO on GitHub, and then "
        "authorise this app or token for it."
    )
    mend_app = (
        "An owner of the organisation must approve or install the app, or allow this server's"
        " address."
    )
    mend_scope = (
        'The token lacks a permission. Its owner can send "/login workflow" or "/login '
        'read:org", or edit the token on GitHub. For a GitHub App, its owner adds the '
        "permission."
    )
    mend_address = (
        "The commits must use the user's noreply address, which the shell sets by itself."
    )
    mend_rule = "A rule of the repository forbids this. Its admin can say what it allows."
    mend_client = (
        "GitHub no longer accepts this version of its client. An admin of Open WebUI must "
        "update the function."
    )
    not_in_plan = (
        "Your Copilot plan lacks {model}, or your organisation has turned it off. Choose "
        'another model; "/models" lists yours.'
    )
    model_notice = "GitHub on {model}: {words}"
    long_context = (
        "{model} has its long window of {window:,} tokens (LONG_CONTEXT). Beyond the usual "
        "window it costs {price}."
    )
    auto_moved_on = (
        '"auto" now chooses {model}, so the agent has paused. Send "continue" to go on with that.'
    )
    seat_left = "**Your Copilot seat**: {left:,.10g} of {whole:,.10g} {unit} left."
    seat_unlimited = "**Your Copilot seat** has no limit."
    seat_unknown = "**Your Copilot seat**: GitHub did not say what is left. {detail}"
    seat_resets = "It resets on {day}."
    seat_overage = "Beyond that, GitHub bills further use."
    unit_credits = "credits"
    unit_premium = "premium requests"
    unit_chat = "chat messages"
    confirm_first_push = "Publish the first commits of {head}?"
    will_fork = "You cannot push to this repository, so a fork of it is made in your account."
    will_rewrite = "**This rewrites the branch.** These commits are replaced:"
    will_open = "A new pull request is opened."
    will_open_draft = "A new pull request is opened as a draft."
    will_update = "Pull request {number} is updated, and then has this title and description."
    whole_change = "**The whole change against the base**"
    each_commit = "**Each commit that is pushed**"
    finish_on_github = (
        "The branch is pushed, but GitHub refused the pull request. [Finish it on GitHub]({url})."
    )
    choice_withdrawn = (
        'Your last choice, {model}, can no longer be used, so "auto" answers. "/models" '
        "chooses another."
    )
    sign_in_expired = 'The code has expired. Send "/login" for a new one.'
    sign_in_refused = 'The sign-in was cancelled on GitHub. Send "/login" to try again.'
    sign_in_failed = (
        "The sign-in failed ({detail}). An admin should check GH_CLIENT_ID and GH_HOST, and that "
        "the app has the device flow enabled."
    )
    payer_seat = "you, with the Copilot seat of {login}"
    confirm_github = "Run {tool} on GitHub, in your name?"
    confirm_pull_request = "Push to {head}, for a pull request into {base}?"
    diff_cut = (
        "**Only the first {length:,} characters of the diff are shown. All of it is pushed.**"
    )

    # Providers
    unreachable = (
        "{source} could not be reached ({detail}). Check the address, proxy and certificates."
    )
    no_answer_in_time = "no answer in time"
    refused_key = "{source} refused the credentials ({status}): {words} — Check the key or token."
    refused_quota = (
        "{source} reports that the quota or credit is used up ({status}): {words} — Top up, or "
        "choose another model."
    )
    refused_address = (
        "{source} answered {status}: {words} — Check the model's name, BYOK_WIRE_API and the base "
        "URL (often it ends in /v1)."
    )
    refused_rate = (
        "{source} is limiting requests ({status}): {words} — Wait a little, then regenerate."
    )
    refused_other = "{source} answered {status}: {words} — Regenerate to try again."
    retrying = "The request to {source} failed. Retry {n} of {of}…"
    stream_cut = "The reply of {source} broke off. Continue it, or regenerate."
    silent = "Nothing happened for {seconds} seconds (TIMEOUT), so the reply was ended. Try again."
    cut_at_limit = "The reply reached its token limit; Continue gets more."
    no_vision = "This model cannot see images."
    premium = "Premium requests: {this_reply:g} for this reply, {used} used, {left} left."
    refused_request = (
        "{source} refused the request ({status}): {words} — Check the chat's parameters and "
        "attachments, or choose another model."
    )
    refused_output = (
        "{source} has no room for so long an answer ({status}): {words} — Lower max_tokens."
    )
    reply_too_large = "The reply of {source} is beyond the pipe's limits for size, so it was ended."
    filtered = "The provider's content filter ended the reply."
    empty_answer = "The model gave an empty answer."
    no_tools = "This model cannot call tools, so it answers without tools."
    tools_left_out = (
        "The provider refuses the definitions of these tools, so they are off: {names}."
    )
    parameters_left_out = "The model does not take {names} here, so that was left out."
    parameters_refused = "This model cannot take {names} as sent. Remove that from the request."
    always_thinks = "This model cannot stop thinking, so it thinks as little as it can."
    ollama_window = (
        "Ollama would read only part of it. To give it more room, raise OLLAMA_CONTEXT_LENGTH on "
        "its server and restart it."
    )
    ollama_num_ctx = (
        "Ollama would read only part of it. To give it more room, raise the model's num_ctx, or "
        "OLLAMA_CONTEXT_LENGTH on its server."
    )

    # Faults and limits
    stopped = "Stopped."
    tell_admin = "Only an admin can change that, so please tell one."
    runtime_died = (
        "The Copilot runtime stopped. The chat is safe; your next message starts it again."
    )
    runtime_error = "The Copilot runtime reports: {detail} — Regenerate to try again."
    disk_failed = (
        "The pipe could not use its files ({detail}). An admin should check that DATA_DIR and "
        "COPILOTSDK_CONFIG_DIR are writable and not full."
    )
    unexpected = (
        "The pipe failed ({detail}). Try again; an admin can send /doctor and read the log."
    )
    too_many_requests = (
        "The agent was paused after {limit} model requests (MAX_REQUESTS_PER_TURN). Send "
        '"continue" to let it go on.'
    )
    too_many_messages = "This chat has more than {limit:,} messages. Please start a new one."
    too_many_tools = "{count:,} tools are selected; the limit is {limit:,}. Deselect some."
    empty_message = "There is no message to answer."
    bad_messages = '"messages" must be a list of objects with a role and content.'
    bad_part = 'Messages can hold text and images, but not "{kind}". Attach it as a file instead.'
    upload_missing = "{name} is gone or is not yours to read, so the agent does not have it."
    upload_too_large = "{name} is over {limit} MB, so it was not copied to the workspace."
    switched_off = (
        "An admin has switched this function off. Reload the page and choose another model."
    )
    account_changed = "An admin has changed or removed your account, so this reply was ended."
    signed_out_meanwhile = "This reply was ended, because your sign-in to GitHub was removed."
    key_changed = (
        "This reply was ended, because the key or the models for {source} were changed. Send "
        '"continue" to go on with what is set now.'
    )
    right_narrowed = (
        'This reply was ended, because {valves} was changed. Send "continue" to go on with what is '
        "set now."
    )
    too_many_replies = "Too many replies are being written at once. Try again in a moment."
    message_too_large = (
        "Message {number} has more than {limit:,} characters. Edit it, and send the text as a file."
    )
    bad_tools = 'Each of "tools" must be a function with a name.'

    # Compaction
    over_image_limit = "GitHub Copilot limits this model to {limit} image(s) in a chat."
    over_limit = "That is more than {source} takes for this model."
    too_long = "This is too long for the model. ({detail})"
    too_long_off = (
        "This chat is too long for the model, at about {size:,} tokens. Nothing was summarised, "
        'because {valve} is off, as decided by {decided_by}. Send "/compact now" to shorten '
        "it, which may cost a summary. Or choose a model with a larger window, or start a new "
        "chat. ({detail})"
    )
    tools_fill_window = (
        "The tools and system prompt alone are too long for this model's window. Choose a model "
        "with a larger window, shorten the system prompt, or offer fewer tools: deselect some, "
        "or turn off ENABLE_OPENWEBUI_TOOLS or ENABLE_AGENT_TOOLS under Controls > Valves. "
        "({detail})"
    )
    tools_crowd_window = (
        "Tools take {size:,} tokens, so summaries will be frequent; see ENABLE_OPENWEBUI_TOOLS."
    )
    compact_too_long = (
        "Even small parts of the chat were refused as too long. Check BYOK_CONTEXT_WINDOW and "
        "COMPACTION_MODEL. ({detail})"
    )
    near_window = 'Nearly full: {size:,} of {window:,} tokens. Send "/compact now" to make room.'
    near_window_by_tools = (
        "Nearly full: {size:,} of {window:,} tokens, and no summary would make room. Choose a "
        "model with a larger window, fewer tools or a shorter system prompt."
    )
    turn_on_summaries = "For automatic summaries, turn on {valve} under Controls > Valves."
    summaries_are_off = "Automatic summaries are off, as decided by {decided_by}."
    assumed_window = (
        "Assuming a window of {window:,} tokens; BYOK_CONTEXT_WINDOW sets the real one."
    )
    compacting = "Summarising earlier messages…"
    compacted = "Chat summarised: {before:,} → {after:,} tokens. /summary shows it."
    results_cleared = (
        "Old tool results were cleared at no cost: {before:,} → {after:,} tokens. The agent can "
        "get each back."
    )
    results_are_cleared = "{count} old tool results are cleared; the agent can get each back."
    repeats_itself = (
        "The agent was paused, because its last {count} steps repeated earlier calls with the same "
        'results. Tell it what to change, or send "continue".'
    )
    kept_messages = "Recent messages kept word for word: {count}."
    question_waits = 'Send "continue" to get the answer to your last message.'
    question_shortened = (
        "That message is too long to stay whole, so the model reads its beginning, its end and "
        "the summary."
    )
    clipped = "A message was too long to summarise whole; its middle was left out."
    nothing_to_compact = (
        "There is nothing new to summarise that would free room, so nothing was spent."
    )
    nothing_to_refocus = (
        'The chat has a summary already, so nothing was spent. To replace it, send "/summary drop" '
        "and then this command again."
    )
    summary_cut = "The summary was too long, and was cut. /summary shows what is left."
    compact_paused = (
        "Summarising was paused after {limit} requests (MAX_REQUESTS_PER_TURN). Send "
        '"/compact now" to go on.'
    )
    no_summary = "The model gave no summary, so the chat is unchanged. Try again."
    summary_failed = "A summary failed: {detail}"
    host_summary_declined = "Open WebUI's own summary was declined, because {valve} is off."
    by_admin = "the admin's valve {valve}"
    by_endpoint = "this endpoint's entry in BYOK_ENDPOINTS"
    by_workspace = "the workspace model's {parameter}"
    by_chat = "this chat's parameter {parameter}"
    by_user = "your own valve {valve}"
    too_long_message = (
        "Your last message is too long for the model, and no summary can help: the chat has about "
        "{size:,} tokens. Edit it to have less text or fewer images, or choose a model with a "
        "larger window. A new message would not help, as this one stays in the chat. ({detail})"
    )
    too_long_unsummarised = (
        "This chat is too long for the model, at about {size:,} tokens, and its summary failed. "
        'Send "/compact now" to try again. ({detail})'
    )
    other_parameter = " (the parameter {given} has no effect here; this model's is `{parameter}`)"
    summary_model = "Summaries are made by {model}."
    summary_other_payer = (
        "Summaries are made by the chat's model, because COMPACTION_MODEL {model} would change who "
        "pays."
    )
    summary_model_failed = (
        "Summaries are made by the chat's model, because COMPACTION_MODEL {model} cannot be used: "
        "{detail}"
    )
    no_summary_in_use = "No summary is in use: the model reads the whole chat."
    only_cleared = (
        "No summary is in use. The model reads the whole chat, with stubs in place of old tool "
        "results."
    )
    note_needs_summary = "No summary is in use, so the note was not kept."
    summary_dropped = "The model reads the whole chat again: about {size:,} of {window:,} tokens."
    compacted_again = "Compaction is on, so the next message may shorten it again."
    bad_note = (
        'Write the note after "/summary add". All notes together can have {limit:,} characters.'
    )
    summary_shown = (
        "The model reads this in place of the first {count} messages, from {first} to {last}:\n\n"
        "{text}\n\n"
        "`/summary add <note>` adds to it. `/summary drop` goes back to the full chat."
    )
    summary_overview = "Overview"
    summary_facts = "Facts"
    summary_next_steps = "Next steps"
    too_long_reply = (
        "This reply is too long to be continued, with the chat at about {size:,} tokens. Send a "
        "new message instead. ({detail})"
    )
    too_long_notes = (
        "The summary and your notes make this chat too long, at about {size:,} tokens. Send "
        '"/summary drop", then "/compact now". ({detail})'
    )

    # Tools
    subagent_working = "{name} is using {tool}…"
    question = "The agent asks"
    confirm_tool = "Run {tool}?"
    confirm_write = "Change this file?"
    allow_once = "Allow this once"
    allow_rest = "Allow all for the rest of this reply"
    confirm_sandboxed = "Run this command in the sandbox?"
    confirm_command = "Run this command on the server, with no sandbox?"
    subagent_compacted = "A sub-agent's own work was summarised."
    subagent_thinking = "{name} is at work…"
    subagent_cost = "{name}: {cost}, requests: {count}."
    team_incomplete = (
        "Of the models that AGENT_TEAM_TAG or AGENT_TEAM_MODEL_IDS names, {count} can be used here."
    )
    no_such_leader = "AGENT_TEAM_LEADER names no member of the team, so {name} leads it."
    tool_running = "{tool} has been running for {time}…"
    fetching_packages = "Fetching {names}…"
    installing_packages = "Installing {names}…"
    confirm_plan = "Carry out this plan?"
    what_to_change = "What should change in the plan?"
    still_planning = "Nothing is changed until you approve a plan or send /plan off."
    plan_off = "Planning is off. The agent can change things again."
    plan_stays = "The agent still has to plan first, because SESSION_MODE is `plan`."
    awaiting_user = "The agent is waiting for you. Send a message to go on."
    upload_not_on_terminal = "{name} could not be put on the terminal ({detail})."
    waiting_for_answer = "Waiting for your answer…"
    click_to_download = "Click the name above to download this file."

    # A chat's files
    interrupted = (
        "This reply was interrupted, because the server stopped. Continue goes on from here."
    )
    commands_ended = "Still running, and so ended with this reply: {commands}."
    chat_deleted = "The chat was deleted."
    job_running = "is running"
    job_finished = "has finished"
    job_failed = "has failed with exit code {code}"
    job_stopped = "was stopped"
    job_elsewhere = "It began in [another chat]({url}) {minutes} min ago."
    jobs_advice = "`/jobs stop <id>` stops one, and `/jobs stop all` stops them all."
    no_jobs = "You have no jobs. Ask the agent to run a long command as one."
    which_job = 'That names none of your running jobs. "/jobs" lists them with their ids.'
    job_line = "**Job** {id} {state}: {command}"
    job_lost = "has ended, because the server stopped, and its files are kept"
    job_ended = "has ended (it {detail})"
    job_here = "It began here {minutes} min ago."
    job_files = "In its chat, `/files <path>` downloads what it wrote: {names}"
    job_wakes = "The job {id} {state}."
    job_conflicts = "A job and the chat both changed some files. The job's are here: {names}."
    files_recovered = (
        'Files of an interrupted reply were recovered: {names}. See "/files recovered".'
    )
    recovered_advice = "\n\n`/files recovered <path>` or `/files recovered all` gives a download."
    version_removed = (
        "This message's files were removed to make room for newer ones. The workspace has those of "
        "an earlier message, or none."
    )
    own_unversioned = (
        "Some files do not fit and have no version: {names}. They do not follow branches or copies "
        "of this chat. Delete files, branches or chats to make room."
    )
    rebuildable_unversioned = "Left out of the versions, since they can be rebuilt: {names}."
    workspace_full = "This chat's files have reached their limit of {workspace:,} MB. Delete some."
    storage_full = "Your files have reached your limit of {user:,} MB. Delete files or chats."
    disk_full = "The server's disk has no room for this. Delete files or chats, or tell an admin."
    upload_no_room = "{name} does not fit, so the agent does not have it."
    upload_mangled = (
        "A temporary chat passes on only UTF-8 text, so {name} arrived damaged. Use a normal chat."
    )
    zip_left_out = "{name} lacks {names}, which a zip cannot hold."

    # Commands
    help = (
        "- `/context`: the model, who pays, the window's use and this chat's totals.\n"
        "- `/compact now` or `/compact <what to keep>`: shorten the chat. A summary is paid for.\n"
        "- `/summary`: show the summary in use. Also `/summary add <note>` and `/summary drop`.\n"
        "- `/usage`: what you have spent, and what is left. Admins: `/usage all`, `/usage all last "
        "month`.\n"
        "- `/files`: list the workspace. `/files <path>` or `/files all` gives a download.\n"
        "- `/diff`: show the latest change to the files. `/diff <path>` shows one file.\n"
        "- `/jobs`: your jobs and their latest output. `/jobs stop <id>` stops one.\n"
        "- `/storage`: your chats by the size of their files. Admins: `/storage all`.\n"
        "- `/plan <task>`: the agent plans, and changes nothing until you approve or send "
        "`/plan off`. This is a "
        "normal, paid message.\n"
        "- `/login`, `/logout`: sign in to GitHub to use your own Copilot seat, or sign out.\n"
        "- `/models`: list your own models. `/models <name>` uses one in this chat.\n"
        "- `/doctor`: check the installation (admins). `/doctor deep` pays for a tiny request to "
        "each source.\n"
        "- `/help`: this list.\n\n"
        "The others are free. The model sees neither these commands nor their answers."
    )
    mistyped_command = 'There is no such command. Did you mean "/{name}"? Nothing was spent.'
    nothing_to_continue = "A command's answer cannot be continued. Send a message instead."
    commands_not_run = (
        "Not run: {names}. A command has to be a message of its own, and Open WebUI joins what is "
        "sent during a reply. Send it again by itself."
    )
    context = (
        "- **Model**: {model} at {source}\n"
        "- **Who pays**: {payer}\n"
        "- **Window**: `{bar}` {percent}%, about {size:,} of {window:,} tokens{assumed}\n"
        "- **Compaction**: {state}, decided by {decided_by}{ignored}{summary}"
    )
    payer_user = "you, with your own key"
    payer_own_seat = "you, with your own Copilot seat"
    payer_admin = "this server, with the admin's key"
    window_assumed = " (assumed; see BYOK_CONTEXT_WINDOW)"
    summary_covers = "A summary stands for the first {count} messages; `/summary` shows it."
    overhead_share = "Of the window, the tools and the system prompt take {size:,} tokens."
    overhead_unknown = "The tools could not be counted now, so the window may be fuller. {detail}"
    needs_own_key = " (your own “on” counts only on your own key)"
    check_retrieval = "Attachments"
    retrieval_off = "The agent reads them as files, and Open WebUI does not search them first."
    retrieval_on = (
        "The agent reads them as files, but Open WebUI still searches them first, which can cost "
        "a request for each message. To stop that, untick File Context among this model's "
        "capabilities under Admin Panel > Settings > Models, or for a workspace model under "
        "Workspace > Models."
    )
    check_compaction = "Compaction"
    compaction_states = "{official} for official models, {byok} for BYOK."
    compaction_at_endpoint = "At {source} it is {state}, by its entry in BYOK_ENDPOINTS."
    on = "on"
    off = "off"
    spent_agent = "Replies"
    spent_subagents = "Sub-agents"
    spent_compaction = "Summaries"
    spent_tasks = "Titles, tags and other tasks"
    spent_total = "**Total**"
    admins_only = "Only an admin can use /doctor."
    check_runtime = "Runtime"
    check_copilot = "Official models"
    check_endpoint = "BYOK"
    check_shell = "Shell"
    check_of_models = "{subject} on {models}"
    check_parameters = "Parameters"
    models_differ = "That holds except on the models below."
    check_copilot_unset = "none is shared; set GH_TOKEN to add them, or GH_CLIENT_ID for own seats."
    check_own_seats = "users bring their own seats. Send `/login` to try GH_CLIENT_ID."
    check_libraries = "Documents and charts"
    libraries_present = "the function's requirements are installed."
    libraries_missing = (
        "some libraries are missing, and with them only their own formats or charts. Run "
        "{command} on the server. For a read-only or offline image, add that to its Dockerfile."
    )
    check_renderers = "Images and values of Office files"
    drawn_by_libreoffice = "LibreOffice draws them."
    drawn_by_renderers = "the pinned renderers draw them approximately; LibreOffice would be exact."
    renderers_present = "All the document libraries are there."
    renderers_fetched = "Libraries are fetched on first use. To have them beforehand, run {command}"
    check_programs = "Programs"
    programs_present = "git, pandoc, node and pip are there."
    for_git = "Without git, the agent cannot clone or open pull requests."
    for_pandoc = "Without pandoc, it cannot read e-books."
    for_node = "JavaScript projects need node and npm."
    add_as_root = "Run this as root, or add it to the image: {command}"
    no_pip = "Python has no pip, so nothing can be installed. Run {command}"
    uploads_indexed = (
        "It also indexes each upload before the message can go, which takes minutes for a "
        "large table. If you use no knowledge bases, turn on Bypass Embedding and Retrieval "
        "under Admin Panel > Settings > Documents."
    )
    renderers_missing = (
        "Some libraries that compute formulas, check slides or read rare formats are missing, and "
        "cannot be fetched ({cause}). Run this, or add it to the image: {command}"
    )
    check_endpoint_unset = "BYOK_BASE_URL is not set."
    runtime_works = "{version} with SDK {sdk}, at {path}."
    source_works = "{source} lists its models and accepts the settings. Models offered: {count}."
    shell_off = "nobody has one ({valve} is off)."
    shell_only_on_models = "only the models below give one, as {valve} is off elsewhere."
    shell_auto = "everyone has a sandboxed one."
    shell_unconfined_admins = "unconfined for admins, and sandboxed for others."
    shell_unconfined_everyone = (
        "**unconfined for everyone**: any user can read all of this server's data."
    )
    no_sandbox = (
        "no sandbox works here, so {who} It takes a kernel with Landlock, or bubblewrap and user "
        "namespaces; or connect Open Terminal. Then send /doctor again. The test command said: "
        "{detail}"
    )
    no_sandbox_auto = "users have no shell and admins confirm each command."
    no_sandbox_unconfined_admins = "users have no shell; admins have an unconfined one."
    own_models = "{source} offers {models}. Send `/models <name>` to use one in this chat."
    own_model_unlisted = (
        "{source} does not list {model}, so messages may fail until you choose again. It offers "
        "{models}."
    )
    own_model_chosen = (
        "From here on, this chat uses {model} at {source}. `/models default` goes back, and "
        "picking another entry in the menu ends it too."
    )
    own_model_holds = 'Model: {model} at {source}, chosen with "/models". Paid by {payer}.'
    own_model_failed = (
        'This chat uses {model}, chosen with "/models". "/models default" goes back to the menu.'
    )
    own_model_ended = 'Your choice of {model} with "/models" has ended, so the menu decides.'
    own_model_left = "From here on, this chat uses the model that is chosen in the menu."
    check_host_models = "Open WebUI's connections"
    source_unlisted = (
        "{source} has no model list, so its address, key and model names could not be checked."
    )
    key_unchecked = (
        "{source} lists its models to anyone, so the key could not be checked. Models offered: "
        "{count}."
    )
    key_not_given = (
        "{source} is given no key. Only a request shows whether it needs one. Models offered: "
        "{count}."
    )
    nothing_offered = "none of the models of {source} is offered."
    unknown_named_model = "{valve} names {model}, which {source} does not list. Check its spelling."
    unknown_host_pattern = "{pattern} in HOST_MODELS matches no model."
    host_models_offered = "HOST_MODELS offers {count}."
    proved = "{model} at {source} answered and called a tool."
    proved_chat_only = "{model} at {source} answered, but called no tool."
    doctor_shallow = (
        "These are the shared settings, and nothing was spent, so no chat was tried. `/doctor "
        "deep` sends one tiny request to each source."
    )
    no_files = "The workspace is empty."
    files_listed = "**Files in the workspace: {count:,}**{names}"
    more_files = "and {count:,} more"
    files_changed = "\n\n**The last change**{names}"
    files_on_terminal = "**In {folder} on the terminal: {count:,}**{names}"
    files_in_browser = "Only your browser reaches this terminal. Its files are in the Files panel."
    terminal_unlisted = "The terminal's files cannot be listed. {detail}"
    files_borrowed = "\n\n**From the folder, attached chats and knowledge: {count:,}**{names}"
    changes_counted = 'Files changed: {count:,}. "/diff" shows the change.'
    diff_empty = "No reply on this branch has left a change to show."
    diff_removed = "The version before this change was removed to make room."
    diff_maybe_removed = (
        "No such change is among the versions that are left. Others were removed to make room."
    )
    diff_not_text = " (not compared: it is not text)"
    diff_too_large = " (not compared: it is too large, or differs too much)"
    diff_not_kept = " (not compared: its earlier content was not kept)"
    diff_failed = " (the comparison failed)"
    diff_no_line = " (no line differs)"
    diff_left_out = " (left out here: `/diff <path>` shows it)"
    diff_more_lines = "{count:,} more lines are left out."
    instructions_unreadable = "The folder's {name} is not text, so it does not apply."
    saved_to_project = '"{name}" was saved to the folder.'
    not_saved_to_project = '"{name}" was not saved, because that would undo other work in it.'
    confirm_replace = 'Replace "{name}" in the folder, and undo other work in it?'
    save_choices = (
        "Confirm replaces the file for everyone. Cancel keeps it, and the agent can merge."
    )
    save_drops = "**Rows that would be lost: {count:,}**"
    save_revives = "**Rows that were removed, and would come back: {count:,}**"
    only_copies_gone = (
        "{names}: only this chat's copy was removed or moved. To remove the file itself, "
        "edit the folder, knowledge base or chat that holds it."
    )
    copies_left = "Copies of borrowed files are still on the terminal. {detail}"
    file_added = "added"
    file_changed = "changed"
    file_deleted = "deleted"
    folder_cloned = "a repository was cloned here"
    files_not_zipped = (
        "\n\n**Not in the download: {count:,}**{names}\n\n"
        "`/files <path>` fetches one of these files, if the workspace has room for it."
    )
    files_advice = "\n\n`/files <path>` downloads a file or folder, and `/files all` everything."
    no_values = (
        'The formulas in "{name}" could not be computed here, so they have no values until '
        "Excel opens it."
    )
    no_download = '"{name}" cannot be downloaded ({detail}). "/files" lists what there is.'
    sandbox_bubblewrap = (
        "It is bubblewrap: a command sees only its workspace, the system's programs and Python."
    )
    sandbox_landlock = (
        "It is Landlock with seccomp and a user id of its own. A command can tell whether a path "
        "exists and how large it is, but cannot open it."
    )
    sandbox_landlock_shared = (
        "It is Landlock with seccomp, under the server's own user id. A command can tell whether a "
        "path exists and how large it is, but cannot open it; chmod has no effect."
    )
    reaches_nothing = "Commands have a private localhost, and reach no other host."
    reaches_listed = "Commands have a private localhost, and reach {hosts}."
    reaches_public = "Commands have a private localhost, and reach every public host."
    no_localhost = (
        "Commands have no localhost, so they reach no package index and no host, whatever "
        "SANDBOX_HOSTS and SANDBOX_NETWORK say. It takes Linux 5.14, and `kernel.yama.ptrace_scope`"
        " below 2 or the right to make network namespaces. The test command said: {detail}"
    )
    nothing_listed = "{source} lists no chat model."
    unknown_summary_model = (
        "COMPACTION_MODEL names {model}, which is not offered. Check its spelling."
    )
    download_link = "[Download]({url}) {name}"

    # The menu, where a name has about 35 characters
    menu_unset = "Not set up yet: ask me how"
    menu_unreachable = "unreachable"
    menu_waiting = "no answer yet"
    menu_key = "key refused"
    menu_token = "token refused"
    menu_list = "has no model list"
    menu_other = "send /doctor"
    nothing_left = (
        "No model is left. Check MAX_MULTIPLIER, MAX_PRICE, EXCLUDE_KEYWORDS, BYOK_MODELS and "
        "HOST_MODELS."
    )
    menu_empty = "No model is offered: send /doctor"

    # Spending
    bad_budget = (
        '{name} cannot use "{value}". Write a budget such as 5 USD/day, $20/month, 10k tokens/day '
        "or 500 credits/month."
    )
    bad_group_budget = 'GROUP_BUDGETS cannot use "{value}". Write it as Research=50 USD/month.'
    unknown_group = (
        'GROUP_BUDGETS names the group "{group}", which Open WebUI does not have. An admin can '
        "correct it."
    )
    bad_prices = (
        'BYOK_PRICES cannot use "{value}". Write US dollars per million tokens, such as '
        "my-model=2.5/10, or my-model=2.5/10/0.25/3 with the prices for reading and writing the "
        "cache."
    )
    bad_period = (
        '"{value}" is not a period. Write today, last month, 30 days, 2030-01, or 2030-01-01 to '
        "2030-01-15."
    )
    not_free = "{model} is paid for by the token, and MAX_MULTIPLIER (0) allows only free models."
    too_dear = (
        "{model} costs {price:g} USD per million tokens, more than MAX_PRICE ({ceiling:g}) allows."
    )
    budget_used_up = (
        "The budget {valve} of {budget} is used up, so the agent has paused; its work is kept."
    )
    budget_too_small = (
        "The next request needs about {needed}, but only {left} is left of the budget {valve} of "
        "{budget}. It was not sent, and the work so far is kept."
    )
    budget_resets = "The budget resets on {resets}."
    budget_never_enough = (
        "Waiting does not help, as the whole budget is too small for this request."
    )
    shorten_chat = "To need less, edit a long message or start a new chat."
    also_shorten_chat = "You also have to edit a long message or start a new chat."
    turn_off_tools = (
        "To need less, deselect the chat's tools, and turn off ENABLE_AGENT_TOOLS and "
        "ENABLE_OPENWEBUI_TOOLS under Controls > Valves."
    )
    send_fewer_tools = 'To need less, send fewer "tools".'
    budget_pause = '{cause} Then send "{resume}".'
    compact_command = "/compact now"
    continue_word = "continue"
    own_key_would_work = (
        "Your own key for {source} would work now: set BYOK_API_KEY under Controls > Valves."
    )
    sign_in_to_go_on = 'If you have a Copilot seat of your own, send "/login" in a chat to use it.'
    token_to_go_on = (
        "If you have a Copilot seat of your own, set its token as GH_TOKEN under Controls > Valves."
    )
    raise_own_budget = "You can raise it under Controls > Valves."
    raise_shared_budget = (
        "You can raise it in the function's valves, under Admin Panel > Functions."
    )
    ask_for_budget = "An admin can raise it."
    budget_needs_price = (
        "{valve} is a budget in money, and the price of {model} is not known. Add it to "
        "BYOK_PRICES, such as {model}=2.5/10 (0/0 if it is free), or write the budget in tokens."
    )
    budget_needs_admins_price = (
        "Your budget is in money, and the price of {model} is not known. Choose another model, or "
        "ask an admin to add its price."
    )
    budget_warning = "{used} of {budget} is used ({valve})."
    budget_left = "**{valve}**: {left} left of {budget}. It resets on {resets}."
    no_budget = "No budget limits you. Days are counted in UTC."
    ledger_busy = (
        "The record of spending cannot be read, because the database is busy or down. Try again in "
        "a moment."
    )
    cannot_count = (
        "The request was not sent, because the server could not record it ({detail}). An admin "
        "should check that the server's disk is writable and not full."
    )
    per_day = "{amount} a day"
    per_week = "{amount} a week"
    per_month = "{amount} a month"
    in_tokens = "{amount} tokens"
    in_credits = "{amount} credits"
    cost_unknown = "unknown"
    cost_known = "{cost}"
    cost_with_credits = "{cost} ({credits:,.12g} credits)"
    cost_including_credits = "{cost}, including {credits:,.12g} credits"
    cost_partly_unknown = "{cost} + {count:,} unknown"
    summary_cost = "Cost: {cost}."
    summary_paid_before = "It had been paid for already."
    two_sentences = "{first} {second}"
    spending_head = (
        "| {subject} | Requests | Cost | Input | Output | Cached | Reasoning |\n|-|-|-|-|-|-|-|"
    )
    spent_others = "{count:,} others"
    tokens_estimated = (
        "Not reported by the provider, and so estimated: the tokens of {count:,} of these requests."
    )
    cached_share = "{percent}% of the input came from the provider's cache."
    this_chat = "This chat"
    today = "Today"
    this_month = "This month"
    span_of_days = "{first} to {last}"
    on_own_key = "(own key)"
    by_person = "User"
    stored_in_chat = "Chat"
    storage_head = "| {subject} | Size |\n|-|-:|\n"
    stored_packages = "Installed packages"
    stored_unsaved = "Temporary chats and files"
    stored_deleted = "Deleted chats, and other people's"
    stored_by_deleted = "Deleted users"
    storage_left = "You can store {size} more. To make room, delete files or chats."
    disk_left = "The server's disk has {size} free."
    storage_for_admins = 'Only an admin can see everyone\'s storage. "/storage" shows your own.'
    by_model = "Model"
    by_kind = "Kind"
    usage_for_admins = 'Only an admin can see everyone\'s usage. "/usage" shows your own.'
    usage_of_everyone = "**Spent on this server's keys, {span} (UTC)**"
    usage_csv = "\n\n[{name}]({url}) has every row, and those of users' own keys."
    check_budgets = "Budgets"
    budgets_read = "they are understood, and the ledger can be read."
    budgets_unset = "none is set. The ledger can be read."
