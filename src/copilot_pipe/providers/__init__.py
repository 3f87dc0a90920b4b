"""Providers: who pays, where a request goes, and how each provider wants to be spoken to."""
