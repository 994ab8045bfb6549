"""Tells, while a policy acts, when an observation is unlike the episodes that it learned from."""
