"""How wide the axes of a GPU kernel are."""
