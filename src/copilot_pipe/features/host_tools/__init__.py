"""Host tools: those that Open WebUI chose for the chat."""
