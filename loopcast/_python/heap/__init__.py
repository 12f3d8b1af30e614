"""What a program keeps on a heap, which only a CPU has: see docs/internals/heap.md."""
