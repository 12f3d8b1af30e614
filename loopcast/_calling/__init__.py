"""The call path: finds the program for a call, binds its arguments, and makes its results."""
