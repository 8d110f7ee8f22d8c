"""The fault campaign, which docs/faults.md describes."""
