"""Benchmarks on simulated inputs. docs/benchmarks.md has their figures and methods."""
