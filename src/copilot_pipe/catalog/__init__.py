"""Catalog: the model menu, the lists behind it, and the route to a chosen model."""
