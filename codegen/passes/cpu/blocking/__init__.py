"""The steps of blocking that only a CPU needs."""
