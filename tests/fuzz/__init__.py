"""Differential testing: generated programs, compiled and held against NumPy."""
