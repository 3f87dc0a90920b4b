"""Chat: one reply, from its admission to its last turn of the loop."""
