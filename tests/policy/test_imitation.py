"""The parts of the imitation policy, on numbers that can be checked by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from planetrun.actions import ActionSpec
from planetrun.config.settings import Settings
from planetrun.demonstration import CHUNK
from planetrun.model.layers import Maker
from planetrun.observations import ObservationSpec
from planetrun.policy import critic_losses
from planetrun.policy.imitation import memory, profile
from planetrun.policy.imitation.keypoints import Keypoints
from planetrun.policy.imitation.learner import Imitation

RNG, NONE_TRIED = np.random.default_rng(0), tf.constant([[memory.UNTRIED]])


def chunks_of(actions):
    return np.lib.stride_tricks.sliding_window_view(actions, CHUNK, axis=0).swapaxes(1, 2)


def test_a_target_is_matched_to_its_own_joint_and_a_velocity_to_none():
    poses = RNG.normal(size=(500, 3)) * [1, 50, 50] + [0, 100, 100]
    ahead = poses[:, 2] + RNG.normal(0, 5, 500)
    actions = np.stack([ahead, RNG.normal(size=500), np.zeros(500)], 1)
    assert profile.target_columns(actions, poses).tolist() == [2, -1, -1]


@pytest.mark.parametrize(("period", "played"), [(400, 8), (35, 3), (8, 1)])
def test_the_faster_actions_change_the_less_of_a_chunk_is_played(period, played):
    wave = np.sin(2 * np.pi * np.arange(2000) / period)
    assert profile.played_steps(chunks_of(np.stack([wave, 0 * wave], 1))) == played


def test_the_largest_jump_keeps_a_grippers_and_ignores_glitches():
    runs = [np.stack([np.arange(300) / 100, np.arange(300) > 150], 1) for _ in range(10)]
    for run in runs[:2]:
        run[40, 0] = 9
    runs[5][200:, 0] += 5  # Rows were lost.
    np.testing.assert_allclose(profile.largest_jumps(runs), [0.01, 1])


def test_a_column_can_reach_what_the_logs_never_show_it_moving_to():
    runs = [np.full((9, 1), value) for value in (-1.0, 0.5)]
    assert profile.largest_jumps(runs).tolist() == [1.5]


def test_a_target_starts_from_the_pose_and_a_velocity_from_anywhere():
    spec = ActionSpec(discrete=False, shape=(2,), low=(0, -1), high=(200, 1))
    pose = np.arange(180, dtype="f")[:, None]
    actions = spec.encode(np.c_[pose + 2, np.sin(pose / 10)])
    fitted = profile.ActionProfile(spec)
    fitted.fit(chunks_of(actions), pose[: 1 - CHUNK])
    fitted.measure_changes([actions], pose[:1])
    wish, last = spec.encode(np.float32([[150, 1]] * 2)), spec.encode(np.float32([[90, 0]] * 2))
    limited = fitted.limit(wish, last, np.float32([[50]] * 2), tf.constant([True, False]))
    np.testing.assert_allclose(spec.decode(limited.numpy()), [[52, 1], [92, 0.1]], atol=2e-3)


def consensus(*chunks, farthest=np.inf):
    joined = tf.constant(np.stack(chunks)[None, :, :, None], tf.float32)
    neighbours = memory.Neighbours(joined, tf.ones([1, len(chunks)]), None, None, None)
    return neighbours.consensus(farthest)[0, :, 0].numpy()


def test_noise_is_averaged_and_two_ways_are_not():
    ones, shaking = np.ones(CHUNK), 0.4 * (-1.0) ** np.arange(CHUNK)
    np.testing.assert_allclose(
        consensus(ones + shaking, ones - shaking, -ones, -ones), 1, atol=0.01
    )
    there_and_back = np.repeat([1.5, -1.5], CHUNK // 2)
    np.testing.assert_allclose(
        consensus(there_and_back, -there_and_back), there_and_back, atol=1e-3
    )


def test_an_angle_that_wraps_a_step_later_is_not_averaged_to_zero():
    early, late = (np.where(np.arange(CHUNK) < n, 1.0, -1.0) for n in (14, 15))
    np.testing.assert_allclose(consensus(early, late, farthest=1.0), early, atol=1e-6)


def test_a_wait_counts_as_further_away_and_the_final_rest_does_not():
    keys = np.r_[np.zeros(5), np.arange(1, 6), np.full(4, 5)][:, None]
    assert np.flatnonzero(memory.waiting_penalties([keys], 2)).tolist() == [0, 1, 2]


def test_the_memory_answers_for_the_task_and_says_when_it_has_none():
    kept, features = memory.Memory(64, 4, 1), RNG.normal(size=(20, 4)).astype("f")
    chunks = np.arange(20, dtype="f")[:, None, None].repeat(CHUNK, 1)
    kept.fill(
        [
            memory.Entries(features, chunks + 100 * task, chunks[:, 0] + task, task)
            for task in (0, 1)
        ],
        1,
    )
    found = kept.look_up(tf.constant(3 * features[[7, 7, 7]]), tf.constant([0, 1, 2]), NONE_TRIED)
    assert found.chunks[:2, 0, 0, 0].numpy().tolist() == [7, 107]
    assert found.found.numpy().sum(axis=1).tolist() == [16, 16, 0]
    assert np.c_[found.low, found.high][:2].tolist() == [[0, 19], [1, 20]]


def test_a_moment_that_was_played_lately_gives_way_to_one_nearly_as_near():
    features = np.zeros((40, 2), "f") + np.float32([-1, 0])
    features[5], features[30] = [1, 0.10], [1, -0.13]
    kept = memory.Memory(64, 2, 1)
    kept.fill([memory.Entries(features, np.zeros((40, CHUNK, 1)), np.zeros((40, 1)), 0)], 0)
    queries = tf.constant([[1, 0.0], [1, 0.0], [1, 0.1]])
    found = kept.look_up(queries, tf.zeros(3, tf.int32), tf.constant([[20], [6], [5]]))
    assert found.index[:, 0].numpy().tolist() == [5, 30, 5]


@pytest.mark.parametrize(("lengths", "stride"), [([30, 34], 1), ([30, 35], 2), ([3] * 40, 3)])
def test_larger_logs_are_thinned_until_they_fit(lengths, stride):
    assert memory.Memory(64, 4, 1).stride(lengths) == stride


def test_a_window_tells_a_small_object_from_a_large_one_of_its_colour():
    spec = ObservationSpec(kind="image", shape=(48, 48, 1), dtype="uint8", raw_shape=(48, 48, 1))
    camera, frames = Keypoints(Maker(RNG), spec, 1, "camera"), np.zeros((3, 48, 48, 1), np.uint8)
    camera.fit(frames)
    camera.kernel.assign(tf.ones_like(camera.kernel))
    camera.rows.assign([0.6])
    camera.columns.assign([0.0])
    frames[:, 36:40, 20:24] = frames[1, :12, :24] = frames[2, :12, 24:] = 255
    now = camera.prepare(frames)
    np.testing.assert_allclose(camera(now, now)[:, 1:3] / 3, [[7 / 12, -1 / 12]] * 3, atol=0.01)


@pytest.mark.parametrize(
    ("guess", "explained"),
    [([2, 0, 0, -2], 1), ([3, 3, -3, -3], 0.5), ([1, -1, -1, 1], 0), ([-2, 0, 0, 2], 0)],
)
def test_a_prediction_that_overshoots_still_explains_its_share_of_the_actions(guess, explained):
    taken, guess = (np.float32(x).reshape(4, 1, 1) for x in ([3, 1, 1, -1], guess))
    imitation = SimpleNamespace(
        explained=tf.Variable(1.0),
        profile=SimpleNamespace(scale=tf.ones(1)),
        _in_pieces=lambda examples: (None, taken, None, guess),
    )
    Imitation.review(imitation, [{"weight": np.ones((1, 4), "f"), "action": taken[None]}], list)
    assert imitation.explained.numpy() == pytest.approx(explained, abs=1e-5)


def test_a_noisy_experts_action_is_kept_to_and_a_random_policys_is_not():
    def cost_of_leaving(explained, share=1.0):
        imitation = SimpleNamespace(share=share, explained=explained, action_variance=0.5)
        return float(critic_losses.cloning_penalty(imitation, Settings(), tf.constant([0.5]), 0.0))

    # In units of the largest reward, of which Q holds up to 50.
    assert cost_of_leaving(0.85) > 20 and cost_of_leaving(0.0) < 0.2
    assert cost_of_leaving(1.0, share=0.1) < 0.2
