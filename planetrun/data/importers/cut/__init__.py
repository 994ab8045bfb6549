"""Step 3: cuts a `Table` into episodes, in planetrun's alignment and at one rate."""
