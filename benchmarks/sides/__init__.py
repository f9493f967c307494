"""One module per library. Each function sets up a workload, and returns a `Case`."""
