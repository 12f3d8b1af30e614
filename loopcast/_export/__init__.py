"""Turns a function into a C library that needs neither Python nor loopcast (docs/guide/export.md).

`search` traces it once for each way that its sizes and scalars can lead it, `generate`
prints those cases behind one entry point, and `files` builds and writes them.
"""
