"""Step 1: finds the sources and reads each as `Log`s.

`containers/` opens a kind of file as arrays, and `formats/` knows what a tool writes into them.
"""
