"""Step 4: compares the new episodes with each other and with those that the store holds."""
