"""Clients: a reply's connections to models, with the host's filters in between."""
