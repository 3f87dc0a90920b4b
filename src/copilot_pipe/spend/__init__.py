"""Spend: what may be spent, and what was."""
