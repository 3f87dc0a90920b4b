"""Runtime: the Copilot runtime's process and sessions, and the gateway to the models."""
