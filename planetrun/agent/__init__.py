"""The agent behind one interface, and all that needs only that interface."""
