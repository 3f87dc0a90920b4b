"""Skills: loading and managing them."""
