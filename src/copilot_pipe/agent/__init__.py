"""Agent: what a tool is, how a call is approved and run, and what a feature adds to a reply."""
