"""The passes that only a GPU needs: blocks, launches and the limits of Triton."""
