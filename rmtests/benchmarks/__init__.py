"""The benchmarks, which read rows, ask questions and add outcomes up."""
