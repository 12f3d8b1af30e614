"""The parts of the graph pass `differentiate`. docs/internals/gradients.md explains them."""
