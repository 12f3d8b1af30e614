"""What the C++ and LLVM back ends share: the passes, the processor and the way to be called."""
