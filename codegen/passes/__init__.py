"""Passes: each a function from program to program, in a file of its own."""
