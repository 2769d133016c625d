"""The output check passes near ties and shifted audio, and still catches damage to them."""

import numpy as np
import pytest

from runners.outputs.comparison import check_outputs

RATE_PER_S = 24_000
TIME_S = np.arange(2 * RATE_PER_S) / RATE_PER_S


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape)


def verdict(outputs, reference, precision="fp32"):
    return check_outputs(list(outputs), list(reference), precision).verdict


def detections(rounding=0.0):
    """Returns the labels, boxes and scores of the best 100 of 4,000 candidates, for two images."""
    scores = 1 / (1 + np.exp(-noise(0, 2, 4000) - rounding * noise(1, 2, 4000)))
    best = np.argsort(-scores)[:, :100]
    boxes = np.random.default_rng(2).uniform(0, 640, (4000, 4))
    return best % 80, boxes[best], np.take_along_axis(scores, best, axis=1)


def as_one_table(labels, boxes, scores):
    return [np.concatenate([boxes, scores[..., None], labels[..., None]], axis=-1)]


@pytest.mark.parametrize(("rounding", "precision"), [(1e-3, "fp32"), (0.02, "bf16"), (0.1, "int8")])
def test_near_ties_may_change_places(rounding, precision):
    outputs, reference = detections(rounding), detections()
    assert (outputs[0] != reference[0]).any()
    check = check_outputs(list(outputs), list(reference), precision)
    assert (check.verdict, "Near ties" in check.detail) == ("pass", True)
    assert verdict(as_one_table(*outputs), as_one_table(*reference), precision) == "pass"


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda c, b, s: (c + 1, b, s), id="wrong labels"),
        pytest.param(lambda c, b, s: (c, b[..., ::-1], s), id="wrong boxes"),
        pytest.param(lambda c, b, s: (c, b, s / 2), id="wrong scores"),
        pytest.param(lambda c, b, s: (c[:, ::-1], b[:, ::-1], s), id="scores of other boxes"),
        pytest.param(lambda c, b, s: (c[::-1], b[::-1], s), id="another image's"),
        pytest.param(lambda c, b, s: (c, b * (np.arange(100) > 0)[:, None], s), id="best box lost"),
        pytest.param(lambda c, b, s: (c[:, [0] * 100], b[:, [0] * 100], s), id="one box repeated"),
    ],
)
def test_damaged_detections_fail(damage):
    assert verdict(damage(*detections(0.02)), detections(), "bf16") == "fail"


def test_scores_that_all_tie_do_not_excuse_other_entries():
    scores, labels = np.linspace(0.9001, 0.9, 20), np.arange(20)
    assert verdict([scores, labels[::-1]], [scores, labels], "fp16") == "pass"
    assert verdict([scores, labels + 20], [scores, labels], "fp16") == "fail"


@pytest.mark.parametrize(("pick", "expected"), [(2, "pass"), (0, "fail"), (7, "fail")])
def test_an_argmax_may_pick_only_a_class_that_ties(pick, expected):
    logits = np.array([[1.0, 5.0, 4.9999]])
    rounded = np.array([[1.0, 4.9999, 5.0]])
    assert verdict([rounded, np.array([pick])], [logits, np.array([1])]) == expected


def speech(pitch_hz=140.0, seed=0):
    """Returns syllables of a gliding voice, with some breath."""
    phase = 2 * np.pi * np.cumsum(pitch_hz * (1 + 0.2 * np.sin(3 * TIME_S))) / RATE_PER_S
    voice = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 20))
    syllables = np.sin(4 * TIME_S**2) ** 2
    return (syllables * (voice + 0.05 * noise(seed, len(TIME_S))))[None]


def tone(pitch_hz, phase=0.0):
    return np.sin(2 * np.pi * pitch_hz * TIME_S + phase)


@pytest.mark.parametrize(
    ("output", "reference"),
    [
        pytest.param(np.roll(speech(), 40), speech(), id="delayed"),
        pytest.param(speech(140.3, seed=1), speech(), id="drifting phase"),
        pytest.param(speech()[:, 200:], speech(), id="a little shorter"),
        pytest.param(tone(440, 1)[:, None], tone(440)[:, None], id="steady tone"),
    ],
)
def test_audio_may_shift(output, reference):
    check = check_outputs([output], [reference], "fp32")
    assert (check.verdict, "spectrogram" in check.detail) == ("pass", True)


@pytest.mark.parametrize(
    "output",
    [
        pytest.param(speech() * 0, id="silent"),
        pytest.param(speech() * 0.7, id="quieter"),
        pytest.param(speech(175), id="another pitch"),
        pytest.param(speech()[:, ::-1], id="backwards"),
        pytest.param(speech() * (TIME_S < 1.7), id="falls silent"),
        pytest.param(speech()[:, :40_000], id="cut short"),
        pytest.param(speech() + 0.1 * noise(5, len(TIME_S)), id="hiss"),
        pytest.param(speech().clip(-0.3, 0.3), id="clipped"),
    ],
)
def test_damaged_audio_fails(output):
    assert verdict([output], [speech()]) == "fail"


@pytest.mark.parametrize("offset", [0, 0.4, -100])
def test_long_outputs_that_are_not_audio_are_compared_value_by_value(offset):
    assert verdict([noise(0, 1, 50_000) + offset], [noise(1, 1, 50_000) + offset]) == "fail"


def test_audio_that_agrees_does_not_excuse_another_output():
    assert verdict([np.roll(speech(), 40), np.ones(3)], [speech(), np.zeros(3)]) == "fail"


def test_audio_that_blows_up_is_unchecked_only_if_the_reference_does_too():
    first, second = (speech() * np.exp(30 * noise(seed, 48).repeat(1000)) for seed in (0, 1))
    assert verdict([first], [second]) == "unchecked"
    assert verdict([first], [speech()]) == verdict([speech() * 0], [first]) == "fail"
