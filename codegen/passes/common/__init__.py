"""The passes that serve every target, and those that the front end runs."""
