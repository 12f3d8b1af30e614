"""The passes that only a CPU needs: threads, registers and instructions."""
