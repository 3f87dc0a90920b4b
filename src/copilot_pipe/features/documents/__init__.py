"""Documents: reading PDF, Office and zip files."""
