"""Team: sub-agents, and workspace models as a team."""
