"""Attachments: the user's uploads on the agent's computer."""
