"""The parts of a CPU matrix product: its plan, the packing of operands, and the micro-kernel."""
