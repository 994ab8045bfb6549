"""What a run measures, draws and writes down as it goes."""
