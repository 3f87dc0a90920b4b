"""Wire formats: one class for each builds the request and reads the reply."""
