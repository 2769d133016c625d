"""These are benchmarks of Paretoboard itself. docs/performance.md has their figures."""
