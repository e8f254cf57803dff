"""Benchmarks, and the model generator that they share with the tests."""
