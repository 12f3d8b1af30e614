"""Stand-ins for arrays and numbers, and the trace that records what is done to them."""
