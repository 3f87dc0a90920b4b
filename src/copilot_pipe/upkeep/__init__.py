"""Upkeep: ending replies that lost a right, and removing what is no longer needed."""
