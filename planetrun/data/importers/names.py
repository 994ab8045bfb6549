"""What the names that people give their arrays and columns stand for."""

import re
from collections.abc import Mapping, Sequence

TERMINAL, TIMEOUT, DONE, FIRST = FLAGS = ("is_terminal", "is_timeout", "done", "is_first")
GENERIC = ("obs", "observation", "observations")

_ALIASES = {
    "action": "action actions",
    "reward": "reward rewards",
    TERMINAL: "is_terminal terminal terminals terminated terminateds termination terminations",
    TIMEOUT: "is_timeout timeout timeouts time_out time_outs truncated truncateds truncation "
    "truncations timelimit.truncated",
    DONE: "done dones is_last",
    FIRST: "is_first",
}
# These count only where no array has one of the names above.
_RARER = {
    "action": "act acts",
    "reward": "rew rews",
    TERMINAL: "is_terminals is_terminated term",
    TIMEOUT: "is_truncated trunc",
    DONE: "is_done dones_float not_done not_dones finished episode_done episode_end end_of_episode",
    FIRST: "first episode_start episode_starts new_episode step_type",
}
USUAL, RARER = (
    {alias: role for role, aliases in table.items() for alias in aliases.split()}
    for table in (_ALIASES, _RARER)
)
ACTIONS = tuple(name for name, role in (USUAL | RARER).items() if role == "action")
INVERTED = ("not_done", "not_dones", "step_type")  # Flags that are set where they are zero.
SUCCESS, INTERVENTION, TASK = "log_success", "log_intervention", "meta_task"
_MARKS = {
    SUCCESS: re.compile(r"(log_|is_?)?(success|successes|successful|succeeded)"),
    INTERVENTION: re.compile(r"(log_|is_|human_)?(intervention|interventions|intervened)"),
}
TASKS = ("task", "instruction", "language_instruction", TASK)  # If they hold text.
LENGTHS = ("ep_len", "ep_lens", "episode_lengths", "traj_lengths", "lengths")

_NUMBERED = r"(_?(id|ids|idx|index|indices|num|number|no|nr))?"
_IDENTIFIER = re.compile(
    rf"(episodes?|ep|eps|traj|trajectory|trial|rollout|demo|run){_NUMBERED}|(env|worker){_NUMBERED}"
)
# In the order in which they are trusted to put rows in sequence.
_CLOCKS = (
    re.compile(rf"(episode_|ep_)?(time_?)?steps?{_NUMBERED}|frame{_NUMBERED}|tick"),
    re.compile(r"t|(sim_|wall_|elapsed_)?(time|times|time_?stamps?|stamp)(_(s|sec|ms|us|ns))?"),
    re.compile(r"index|idx|row|seq|__index_level_0__|unnamed:_0"),
)
_STAMP = re.compile(r"(.*[_.])?(time_?stamps?|stamps?|datetime)([_.].*)?")
_RECORD = re.compile(
    r"(.*[_.])?(time|secs?|nsecs?|nanosec|seconds|millis|micros|clock|counter|seq|idx|index|id|"
    r"steps?|success|successes|successful|succeeded|seed)|dt|ts|t_(s|ms|us|ns)|time_.*|elapsed.*|"
    r"date|epoch|iter|iteration|fail|failure|failed|resets?|masks?|valids?|discounts|returns?|"
    r"rtg|advantages?|values|(action_)?(log_?probs?|logp)|rewards?[_./].*|.*_(reward|return)|"
    r"(episode|ep)_.*|.*_done|issuccess|.*_is_pad"
)
_METADATA = ("info", "infos", "metadata", "env_infos", "agent_infos", "env_states", "sim_state")
_FOLLOWING = re.compile(r"(?:next[_./]?|new_)(.+)|([^/]+)(?:_next|_tp1|_prime)(/.+)?|(obs)2")


def plain(name: str) -> str:
    """A name without its capitals, spaces or unit: `Time (s)` is `time`."""
    return re.sub(r"[\s-]+", "_", re.sub(r"\s*[(\[]\D*[)\]]$", "", name.strip())).lower()


def is_metadata(name: str) -> bool:
    return re.split(r"[/.]", plain(name))[0] in _METADATA


def is_identifier(name: str) -> bool:
    """Whether a column numbers the episodes, or the envs that ran side by side."""
    return bool(_IDENTIFIER.fullmatch(plain(name)))


def clock_rank(name: str) -> int | None:
    """0 for a count of steps, 1 for a time, 2 for a row's number, and None for anything else."""
    if name.strip() == "T":  # A temperature, as often as not.
        return None
    return next((i for i, clock in enumerate(_CLOCKS) if clock.fullmatch(plain(name))), None)


def is_record(name: str, width: int) -> bool:
    """Whether an array records something about a step that the agent does not observe."""
    leaf = plain(name).rpartition("/")[2]
    if _STAMP.fullmatch(leaf):
        return True
    usual = clock_rank(name.rpartition("/")[2]) is not None or is_identifier(leaf)
    return width == 1 and (usual or leaf in USUAL or leaf in RARER or bool(_RECORD.fullmatch(leaf)))


def mark(name: str) -> str | None:
    """`SUCCESS` or `INTERVENTION`, for a column of flags that is named like one."""
    leaf = re.split(r"[/.]", plain(name))[-1]
    return next((ours for ours, pattern in _MARKS.items() if pattern.fullmatch(leaf)), None)


def unit(name: str) -> str | None:
    """The unit that a name ends with: `s` for `Time (s)`."""
    match = re.search(r"[(\[](\D*)[)\]]$", name.strip())
    return match[1].strip().lower() if match else None


def is_other_action(name: str) -> bool:
    """Whether an array is the action in another form, which would give the future away."""
    words = re.split(r"[_./]", plain(name))
    return words[0] in ("action", "actions") and "mask" not in words


def precedes(name: str) -> str | None:
    """`obs` for `next_obs` and its other spellings."""
    match = _FOLLOWING.fullmatch(name)
    return "".join(filter(None, match.groups())) if match else None


def of_columns(widths: Mapping[str, int], stated: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """The names of the columns of arrays side by side: the format's, or else the arrays' own."""
    parts = {}
    for key, width in widths.items():
        if len(stated.get(key, ())) == width:
            parts[key] = [str(name) for name in stated.get(key, ())]
        elif len(widths) > 1:
            parts[key] = [key] if width == 1 else [f"{key}[{i}]" for i in range(width)]
    found = tuple(name for part in parts.values() for name in part)
    if len(widths) > 1 and len(set(found)) < len(found):  # Two arms, with the same joints.
        return tuple(f"{key}.{name}" for key, part in parts.items() for name in part)
    return found


def safe(name: str) -> str:
    """A name that can be a member of an npz."""
    return re.sub(r"[/\\]", ".", name)
