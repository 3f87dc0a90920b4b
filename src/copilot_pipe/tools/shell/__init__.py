"""The shell: who gets one, what confines it, and its commands."""
