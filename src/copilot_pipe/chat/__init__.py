"""Chat: turns, summaries, commands and the model menu."""
