"""The entry point through which Triton finds loopcast. The work is in `loopcast.triton`.

Every `import triton` imports these modules, so they stand outside `loopcast`, and import it only
once this back end has been chosen.
"""
