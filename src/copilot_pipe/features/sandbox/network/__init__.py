"""The network of a sandbox: its private localhost, and the proxy and the mirror there."""
