"""
title: GitHub Copilot SDK Pipe
description: The GitHub Copilot agent for every user, on Copilot models or your own key.
version: 1.0.0
license: MIT
required_open_webui_version: 0.10.2
requirements: github-copilot-sdk==1.0.25
"""
