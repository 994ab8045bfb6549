"""What acts: the actor and critic, the planner, and seeking goals."""
