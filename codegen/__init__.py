"""The compiler proper. It reads and writes nothing, and imports no other part of loopcast."""
