"""An example ROS 2 node that runs a LiteRT export. docs/robot.md says how to use it."""

import argparse
import functools
import sys
import time
from typing import Any

import numpy as np
import rclpy
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.utilities import remove_ros_args
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Float64MultiArray

_SILENT_STEPS = 3  # After so many, a topic's last message is too old to act on.
_COLOURS = {"rgb8": [0, 1, 2], "bgr8": [2, 1, 0]}


class PolicyNode(Node):
    """A key whose columns have names is read from a `JointState`, and any other from an `Image`."""

    def __init__(self, policy: Any, topics: dict[str, str], action: str, task: str | None) -> None:
        super().__init__("planetrun")
        if set(topics) != set(policy.keys) or not policy.fps:
            raise SystemExit(f"Give a --key for each of {policy.keys}, and logs with a rate.")
        self._policy, self._task, self._held = policy, task, False
        self._period = policy.action_repeat / policy.fps
        self._latest: dict[str, tuple[float, Any]] = {}
        policy.reset(task)
        for key, topic in topics.items():
            kind, keep = JointState if key in policy.names else Image, self._keep
            self.create_subscription(
                kind, topic, functools.partial(keep, key), qos_profile_sensor_data
            )
        self._commands = self.create_publisher(Float64MultiArray, action, 1)
        self.create_timer(self._period, self._decide)

    def _keep(self, key: str, message: Any) -> None:
        if set(self._policy.names.get(key, ())) <= set(getattr(message, "name", ())):
            self._latest[key] = time.monotonic(), message

    def _decide(self) -> None:
        oldest = time.monotonic() - _SILENT_STEPS * self._period
        fresh = {key: message for key, (came, message) in self._latest.items() if came >= oldest}
        if silent := set(self._policy.keys) - fresh.keys():
            return self._hold(f"nothing comes for {sorted(silent)}")
        observation = {key: self._read(key, message) for key, message in fresh.items()}
        action = self._policy.act(observation)
        if (self._policy.uncertainty or 0) > 1:
            return self._hold("the observation is unlike the logs")
        if self._held:  # Its last actions were never sent.
            self._policy.reset(self._task)
            action, self._held = self._policy.act(observation), False
        self._commands.publish(Float64MultiArray(data=np.ravel(action).astype(float).tolist()))

    def _hold(self, reason: str) -> None:
        self.get_logger().warning(f"Holding, because {reason}.", throttle_duration_sec=1.0)
        self._held = True

    def _read(self, key: str, message: Any) -> Any:
        if key in self._policy.names:
            positions = dict(zip(message.name, message.position, strict=True))
            return [positions[name] for name in self._policy.names[key]]
        if message.encoding not in _COLOURS:
            raise SystemExit(f"{key} is {message.encoding}, and only rgb8 and bgr8 are read.")
        rows = np.frombuffer(message.data, np.uint8).reshape(message.height, message.step)
        pixels = rows[:, : 3 * message.width].reshape(message.height, message.width, 3)
        return pixels[..., _COLOURS[message.encoding]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export")
    parser.add_argument("--action", required=True, metavar="TOPIC")
    parser.add_argument("--key", action="append", required=True, metavar="KEY=TOPIC")
    parser.add_argument("--task")
    args = parser.parse_args(remove_ros_args()[1:])
    sys.path.insert(0, args.export)
    from policy import Policy

    rclpy.init()
    topics = dict(pair.split("=", 1) for pair in args.key)
    rclpy.spin(PolicyNode(Policy(args.export), topics, args.action, args.task))


if __name__ == "__main__":
    main()
