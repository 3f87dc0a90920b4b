"""Features: a folder for each thing that the agent or a command can do."""
