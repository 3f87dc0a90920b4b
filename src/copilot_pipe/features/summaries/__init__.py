"""Summaries: /compact, /summary and the tool that searches behind a summary."""
