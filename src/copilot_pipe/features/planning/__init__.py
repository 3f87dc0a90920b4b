"""Planning: questions, the task list and plan mode."""
