"""Plain learners to measure planetrun against. None of them uses planetrun."""
