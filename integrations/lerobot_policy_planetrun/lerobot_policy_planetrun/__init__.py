"""Registers the policy type `planetrun` with LeRobot, which finds the other modules by name."""

from lerobot_policy_planetrun.configuration_planetrun import PlanetrunConfig

__all__ = ["PlanetrunConfig"]
