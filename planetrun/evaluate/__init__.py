"""Scores and shows trained runs: visualize, judge, compare, sweep and their reports."""
