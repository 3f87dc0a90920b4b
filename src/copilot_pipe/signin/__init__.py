"""Sign-in: GitHub's addresses, and users' tokens for it."""
