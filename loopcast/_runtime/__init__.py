"""What running a compiled program takes: a back end, the build cache, threads and memory."""
