"""Jobs: commands that outlive their reply, and those that a correction takes over."""
