"""Reports: /help, /context, /usage and /storage."""
