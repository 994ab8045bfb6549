"""Step 5: writes the episodes to a hidden folder, and moves them into the store at the end."""
