"""The typed loop IR: its nodes, how to build and rewrite them, their text and their rules."""
