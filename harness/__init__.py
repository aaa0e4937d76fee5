"""What the tests and the benchmarks share: real servers, child cgroups and processes."""
