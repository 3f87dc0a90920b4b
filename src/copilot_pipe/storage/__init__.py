"""Storage: what the pipe keeps, and when it is removed."""
