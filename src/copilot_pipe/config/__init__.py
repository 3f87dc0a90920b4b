"""Config: the valves, reading what people typed into them, and the merged settings."""
