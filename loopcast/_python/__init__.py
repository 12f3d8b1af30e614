"""The Python front end: interprets a function on stand-ins for its arrays and numbers.

Operations on arrays are those of `_numpy`. This package adds the loops and branches that run in the
compiled program, and follows what the function does to the Python state around it.
"""
