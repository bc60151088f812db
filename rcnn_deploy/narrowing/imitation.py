"""What the original network says of a picture, and how far another network is from saying that."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from rcnn_deploy.network.geometry import apply_deltas, as_point, clip
from rcnn_deploy.network.model import MaskRCNN, StageOutputs
from rcnn_deploy.network.preprocess import normalise
from rcnn_deploy.network.selection import BoxHeadOutputs

# The box head is compared on the best proposals and on some of the others, at random.
BEST_ROIS, OTHER_ROIS, MASKS = 64, 32, 6
# What each kind of error costs. A box's error is a share of its side.
RPN_WEIGHT, MASK_WEIGHT = 0.1, 4.0
PROPOSAL_ERROR, BOX_ERROR = 0.15, 0.07
# Softened scores keep the order of 0.99 and 0.999, which AP depends on.
TEMPERATURE = 2.0
# A picture's losses are divided by its number of objects' anchors or ROIs, plus this.
LEAST_COUNT = 8.0


class Targets(NamedTuple):
    """One picture, and the original's float32 outputs for it. S counts the box heads."""

    canvas: tf.Tensor  # uint8 [1, height, width, 3]
    anchor_logits: tf.Tensor  # [anchors]
    anchor_deltas: tf.Tensor  # [anchors, 4]
    rois: tf.Tensor  # [S, R, (x1, y1, x2, y2)], canvas pixels
    class_logits: tf.Tensor  # [S, R, classes], each class against all else
    box_deltas: tf.Tensor  # [S, R, classes, 4]
    mask_boxes: tf.Tensor  # [M, (x1, y1, x2, y2)], canvas pixels
    mask_classes: tf.Tensor  # int32 [M]
    mask_scores: tf.Tensor  # [M]
    mask_logits: tf.Tensor  # [mask heads, M, side, side], if there are masks


CANVAS_SIGNATURE = tf.TensorSpec([1, None, None, 3], tf.uint8)


class _Selector:
    layout, masks_by_stage = None, False
    varying_samples = 2  # A step's memory must not depend on its thinnest box.

    def anchor_scores(self, logits: tf.Tensor) -> tf.Tensor:
        return logits


class _Choosing(_Selector):
    """A `RoiSelector` for the original: some proposals, and masks of the likely objects."""

    def __init__(self, network: MaskRCNN, canvas: tf.Tensor, weights: tf.Tensor) -> None:
        self.spec, self.far, self.weights = network.spec, as_point(tf.shape(canvas)[1:3]), weights

    def box_rois(self, proposals: tf.Tensor) -> tf.Tensor:
        if proposals.shape[1] <= BEST_ROIS + OTHER_ROIS:
            return proposals
        others = tf.random.shuffle(tf.range(BEST_ROIS, proposals.shape[1]), seed=1)[:OTHER_ROIS]
        chosen = tf.reshape(tf.concat([tf.range(BEST_ROIS), others], 0), [BEST_ROIS + OTHER_ROIS])
        return tf.gather(proposals, chosen, axis=1)

    def mask_rois(self, head: BoxHeadOutputs) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        spec, scores = self.spec, head.probabilities[0, :, 1:]
        flat = tf.reshape(scores, [-1])
        # Dividing by uniform noise draws in proportion to the weights, with no repeats.
        chances = tf.reshape(scores**2 * self.weights, [-1]) / _uniform(flat)
        drawn = tf.math.top_k(chances, min(MASKS, flat.shape[0])).indices
        rois = tf.gather(head.proposals[0], drawn // spec.num_classes)
        deltas = tf.gather(tf.reshape(head.deltas, [-1, 4]), drawn)
        boxes = apply_deltas(spec, rois, deltas, spec.delta_scales[-1])
        self.boxes = clip(boxes, tf.zeros(2), self.far - spec.corner_offset)
        self.classes, self.scores = drawn % spec.num_classes, tf.gather(flat, drawn)
        return self.boxes, tf.zeros_like(drawn), self.classes


class _Repeating(_Selector):
    """A `RoiSelector` that repeats the original's choices, so that the outputs compare."""

    def __init__(self, targets: Targets) -> None:
        self.targets, self.stages = targets, iter(tf.unstack(targets.rois))

    def box_rois(self, proposals: tf.Tensor) -> tf.Tensor:
        return next(self.stages)[None]

    def mask_rois(self, head: BoxHeadOutputs) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        classes = self.targets.mask_classes
        return self.targets.mask_boxes, tf.zeros_like(classes), classes


def _uniform(like: tf.Tensor) -> tf.Tensor:
    return tf.random.uniform(tf.shape(like), 1e-9, 1.0, seed=2)


def _forward(
    network: MaskRCNN, canvas: tf.Tensor, selector: _Choosing | _Repeating, dtype: tf.DType
) -> StageOutputs:
    pixels = tf.cast(normalise(network.spec, canvas), dtype)
    return network.forward(pixels, tf.shape(canvas)[1:3], selector)


def _class_logits(network: MaskRCNN, outputs: StageOutputs) -> tf.Tensor:
    """Each reported class's log-odds, so the classes that `--keep` hides count as background."""
    logits = tf.stack([head.logits[0] for head in outputs.box_heads])
    own = logits[..., 1 : 1 + network.spec.num_classes]
    # Taking a class from the total would cancel to nothing where that class leads.
    is_best = tf.one_hot(tf.argmax(logits, -1), logits.shape[-1])
    total = tf.reduce_logsumexp(logits, -1, keepdims=True)
    runners_up = tf.reduce_logsumexp(logits - 1e9 * is_best, -1, keepdims=True)
    leads = is_best[..., 1 : 1 + network.spec.num_classes]
    rest = total + tf.math.log1p(-tf.exp(own - total) * (1 - leads))
    return own - tf.where(leads > 0, runners_up, rest)


def _box_deltas(network: MaskRCNN, outputs: StageOutputs) -> tf.Tensor:
    """A cascade's earlier heads also have the hidden classes' deltas, which are left out."""
    return tf.stack([head.deltas[0, :, : network.spec.num_classes] for head in outputs.box_heads])


def record_targets(
    original: MaskRCNN, canvas: tf.Tensor, class_weights: tf.Tensor, dtype: tf.DType
) -> Targets:
    chosen = _Choosing(original, canvas, class_weights)
    outputs = _forward(original, canvas, chosen, dtype)
    return Targets(
        canvas,
        outputs.rpn_logits[0],
        outputs.rpn_deltas[0],
        tf.stack([head.proposals[0] for head in outputs.box_heads]),
        _class_logits(original, outputs),
        _box_deltas(original, outputs),
        chosen.boxes,
        chosen.classes,
        chosen.scores,
        tf.stack(outputs.mask_logits or [0.0]),
    )


def residuals(
    network: MaskRCNN, targets: Targets, class_weights: tf.Tensor, dtype: tf.DType
) -> list[tf.Tensor]:
    """The network's weighted errors. The loss is half the sum of their squares.

    Written so, the loss's curvature is that of a sum of squares, which `moments` measures.
    """
    spec, outputs = network.spec, _forward(network, targets.canvas, _Repeating(targets), dtype)

    # The network may have dropped the finest levels, whose anchors come first.
    anchors = tf.shape(outputs.rpn_logits)[1]
    logits, deltas = targets.anchor_logits[-anchors:], targets.anchor_deltas[-anchors:]
    objectness = tf.sigmoid(logits)[:, None]
    share = RPN_WEIGHT / (tf.reduce_sum(objectness) + LEAST_COUNT)
    moves = (outputs.rpn_deltas[0] - deltas) * spec.rpn_delta_scale / PROPOSAL_ERROR
    errors = [
        _score_errors(outputs.rpn_logits[0], logits, share),
        _box_errors(moves, share * objectness),
    ]

    scores = tf.sigmoid(targets.class_logits)
    shares = class_weights / (tf.reduce_sum(scores) + LEAST_COUNT * scores.shape[0])
    softened = _class_logits(network, outputs) / TEMPERATURE, targets.class_logits / TEMPERATURE
    moves = _box_deltas(network, outputs) - targets.box_deltas
    moves *= tf.constant(spec.delta_scales, tf.float32)[:, None, None] / BOX_ERROR
    errors += [
        _score_errors(*softened, shares * TEMPERATURE**2),
        _box_errors(moves, (shares * scores)[..., None]),
    ]

    if outputs.mask_logits:
        logits = tf.stack(outputs.mask_logits)
        shares = targets.mask_scores / (tf.reduce_sum(targets.mask_scores) + 1)
        # An error in a mask that moves its box is an error in that box too.
        shares *= MASK_WEIGHT * (1 + spec.mask_box_share) / (spec.mask_cells**2 * logits.shape[0])
        errors.append(_score_errors(logits, targets.mask_logits, shares[:, None, None]))
    return errors


def _score_errors(logits: tf.Tensor, wanted: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Weighting by the sigmoid's mean slope between the two gives cross-entropy's gradient."""
    gap, score = logits - wanted, tf.sigmoid(wanted)
    is_near = tf.abs(gap) < 0.01
    slope = (tf.sigmoid(logits) - score) / tf.where(is_near, 1.0, gap)
    slope = tf.where(is_near, score * (1 - score), tf.abs(slope))
    return gap * tf.stop_gradient(tf.sqrt(weights * slope))


def _box_errors(moves: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Past a move of 1, the gradient stops growing, as in Huber's loss."""
    return moves * tf.stop_gradient(tf.sqrt(weights / tf.maximum(tf.abs(moves), 1.0)))
