"""Choice: /models, which picks one of a user's own models for a chat."""
