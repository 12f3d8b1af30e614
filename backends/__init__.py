"""Back ends: each prints the loop IR, builds it and launches it, behind `protocol.Backend`."""
