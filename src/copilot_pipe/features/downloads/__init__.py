"""Downloads: bringing a public address into the workspace."""
