"""The kernel front end: reads a function's source, and interprets it on stand-ins.

Operations on arrays are those of `_trace`. This package adds the loops and branches that run in the
compiled program. Outside loops, statements build a tensor graph as under `jit`.
"""
