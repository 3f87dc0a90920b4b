"""GitHub: /login, and the tools that act on the user's own account."""
