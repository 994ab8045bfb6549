"""The imitation policy: a network learns features, and plays the logged actions nearest in them."""
