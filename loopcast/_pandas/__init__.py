"""`lc.jit` as the `engine` of pandas' `Series.map` and `DataFrame.apply`."""
