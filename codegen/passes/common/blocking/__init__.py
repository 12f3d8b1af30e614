"""What blocking is made of on every target: a survey of a kernel, `distribute` and `roll`.

These steps name axes by their names, which `name_axes` makes distinct and each step keeps.
"""
