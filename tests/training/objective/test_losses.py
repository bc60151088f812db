import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.training.objective import losses

# -1 is neither, 0 background, 1 and 2 the classes.
LABELS = st.lists(st.integers(-1, 2), min_size=1, max_size=12).map(np.int32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def mean(values, count):
    return pytest.approx(sum(values) / max(count, 1), abs=1e-5)


def cross_entropy(logits, targets):
    probabilities = 1 / (1 + np.exp(-logits))
    return -np.log(np.where(targets, probabilities, 1 - probabilities))


@given(LABELS)
def test_objectness_loss(labels):
    logits = normal(len(labels))
    each = cross_entropy(logits, labels > 0)[labels >= 0]
    assert float(losses.objectness_loss(logits, labels)) == mean(each, len(each))


@given(LABELS)
def test_class_loss(labels):
    logits = normal(len(labels), 3)
    each = [
        np.log(np.exp(row).sum()) - row[n] for row, n in zip(logits, labels, strict=True) if n >= 0
    ]
    assert float(losses.class_loss(logits, labels)) == mean(each, len(each))


@given(LABELS)
def test_both_box_losses_count_positives_on_their_own_class(labels):
    deltas, targets = 0.2 * normal(len(labels), 2, 4), 0.2 * normal(len(labels), 4, seed=1)
    errors = [abs(deltas[i, n - 1] - targets[i]) for i, n in enumerate(labels) if n > 0]
    each = [4.5 * e * e if e < 1 / 9 else e - 1 / 18 for e in np.ravel(errors)]
    got = losses.box_loss(losses.own_class_deltas(deltas, labels), targets, labels)
    assert float(got) == mean(each, (labels >= 0).sum())


@given(LABELS)
def test_mask_loss(labels):
    logits, targets = normal(len(labels), 4, 4), np.float32(normal(len(labels), 4, 4, seed=1) > 0)
    each = cross_entropy(logits, targets).mean((1, 2))[labels > 0]
    assert float(losses.mask_loss(logits, targets, labels)) == mean(each, len(each))


@pytest.mark.parametrize(("overlap", "score"), [(0.51, 0.4), (0.77, 0.8)])
def test_a_graded_loss_is_least_where_the_score_is_the_grade(overlap, score):
    def loss(share):
        logits = np.log(np.float32([[1 - share, share]]))
        return float(losses.class_loss(logits, np.int32([1]), losses.grades(np.float32([overlap]))))

    assert min(np.arange(0.05, 1, 0.05), key=loss) == pytest.approx(score)
