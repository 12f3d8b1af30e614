"""The CPU's vector math and conversions, written once in the IR. docs/math.md has the methods."""
