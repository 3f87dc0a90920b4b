"""Core: errors, messages, token counts and texts. No I/O."""
