"""The CPU's vector math and conversions, written once in the IR. See docs/reference/math.md."""
