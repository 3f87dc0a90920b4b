"""Languages: one module for each."""
