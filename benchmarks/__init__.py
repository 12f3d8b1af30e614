"""loopcast against NumPy, PyTorch, JAX and Numba. docs/benchmarks.md gives the method."""
