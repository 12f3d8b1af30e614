"""The tensor graph, and its fusion and lowering to the loop IR."""
