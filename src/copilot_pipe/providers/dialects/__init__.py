"""One module for each kind of server: its address, sign-in, model list and preflight."""
