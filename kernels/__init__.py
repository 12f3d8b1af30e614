"""The home of kernels that are written in loopcast itself."""
