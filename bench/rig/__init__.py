"""What the benchmarks share: the servers under test, and reports."""
