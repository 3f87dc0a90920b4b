"""
title: GitHub Copilot SDK Pipe
description: The GitHub Copilot agent for every user, on Copilot models or your own key.
version: 3.0.0
license: MIT
required_open_webui_version: 0.12.0
requirements: github-copilot-sdk==1.0.25, genai-prices~=0.4, matplotlib~=3.9, mammoth~=1.11, pypdfium2~=5.0, openpyxl, xlrd, pypdf, python-docx, python-pptx, chardet>=7.4

What it executes. Each worker runs one Copilot runtime, which is downloaded once from GitHub's
releases unless COPILOT_CLI_PATH names one. The agent's commands run with bash, as SHELL_ACCESS
allows. The launcher below starts them, and confines them with Landlock and the broker below, or
with bwrap, unshare and mount; a trial command finds out which works. The document program below
runs in the sandbox where there is one, and may start LibreOffice and pandoc. A worker that lacks
the requirements above has Open WebUI install them. Outside the sandbox, pip and npm are asked for
their indexes, and pip fetches wheels, whose code runs only inside it. git clones and pushes outside
the sandbox, and never runs there on a workspace's .git. The system's sh, grep and cut end a command
if the server dies, its chown, chmod, diff, find and rm work on the pipe's own files, and fc-list
finds fonts. Two programs below add up a command's unnamed files and give commits their public
address. The pipe also runs a chat's Open WebUI tools and the admin's request filters. Scripts in
the user's tab style dialogs, tell whether the chat is open and what its theme is, and show the
pages that the agent publishes and report their errors.

What it contacts. It contacts GitHub and GitHub's MCP server if a GH_TOKEN is set or a user signs
in, and GitHub or GIT_HOSTS to clone. It calls the endpoints in the admin's and the users' valves,
and with HOST_MODELS those of Open WebUI's own connections. A user's address must be public or in
USER_ENDPOINT_HOSTS. It asks the admin's endpoints whether they refuse a made-up key. It reaches a
chat's terminal, an address from which an admin installs a skill, and the indexes of the server's
pip and npm as PACKAGE_INSTALLS allows. It downloads public addresses that a user wrote or
confirmed, and lets commands through to SANDBOX_HOSTS or, with SANDBOX_NETWORK, to any public host.
It contacts nothing else, but a chat's tools can, and so can unconfined commands.

A job is a command that goes on after its reply. If the model has asked for that, its end sends one
message in its chat, and otherwise it notifies the user through Open WebUI.

What it stores. Each chat's workspace lies under DATA_DIR/copilot_workspace. The runtime, versions,
summaries, models' reasoning, tools' images, usage, what is known of models, records of pushes and
of saves to folders, jobs' output, running replies, document libraries and each user's packages lie
under DATA_DIR/.copilot/pipe. Some short-lived files lie in the system's temporary folder. Open
WebUI gets replies, titles, published files, files saved to a folder, task lists, skills and the
price in a shared model's name. Three tables in its database, copilot_pipe_*, hold spending and the
spenders' names. With AUDIT_LOG, its log gets each tool call. A terminal gets attachments, and for
one reply the files of a folder, a knowledge base or a referenced chat. No key is stored, except the
GitHub token of a user who signs in, encrypted with the server's secret.

What it deletes. A chat's state and workspace go a day after the chat was deleted or, if it is
unsaved, at most a day after its last use. A job's record goes after seven days. Old versions of
files go at a storage limit. A deleted user's sign-in, packages and published files go, and /logout
removes a sign-in. The agent can delete its workspace's files, its user's packages, and skills that
its user may delete. When it replaces a folder's file, the old entry goes and the file itself stays.
Packages of an earlier Python go once they are installed again. The pipe clears its own caches and
temporary copies, and deletes nothing else that was there before it.

It keeps the interface of the Copilot SDK pipe in Fu-Jie/openwebui-extensions.
"""
