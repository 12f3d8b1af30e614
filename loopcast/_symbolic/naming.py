"""What a user's callable is called in messages and in generated code."""


def name_of(function: object) -> str:
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)
