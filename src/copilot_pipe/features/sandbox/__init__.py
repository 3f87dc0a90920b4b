"""Sandbox: the agent's shell, what confines it, and its packages."""
