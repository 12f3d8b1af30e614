"""The NumPy front end: runs a function on stand-ins for its arrays, and records a tensor graph."""
