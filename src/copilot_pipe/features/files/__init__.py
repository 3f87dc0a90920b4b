"""Files: the file tools, /files and /diff."""
