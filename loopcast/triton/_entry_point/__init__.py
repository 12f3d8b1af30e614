"""The entry point through which Triton finds loopcast.

Every `import triton` imports these modules and the packages above them. So they import the
compiler only once this back end has been chosen.
"""
