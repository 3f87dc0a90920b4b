"""Open WebUI: the request, the reply, and every use of the host's own code."""
