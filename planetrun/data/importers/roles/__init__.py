"""Step 2: says which array of a `Log` is the action, the reward, a flag or an observation."""
