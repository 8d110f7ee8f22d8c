"""Puts one broker under strain, and watches its memory. docs/limits.md has the method."""
