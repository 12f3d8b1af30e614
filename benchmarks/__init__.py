"""loopcast against NumPy, PyTorch, JAX and Numba. docs/reference/benchmarks.md gives the method."""
