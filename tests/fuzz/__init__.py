"""The seeds of the fuzzers."""
