"""The optimizer, and its whitening of gradients."""
