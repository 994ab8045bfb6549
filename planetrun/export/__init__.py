"""Writes an agent in forms that run without planetrun."""
