"""Muon's direction for a kernel: its momentum, with every singular value brought near 1."""

import math

import tensorflow as tf

from rcnn_deploy.core.spec.layers import Layer

MOMENTUM = 0.9
# The cost grows with the square of a kernel's narrower side.
NARROWER_SIDES = range(32, 257)
# Five rounds of x ← ax + bx³ + cx⁵ take all of 0.002 to 1 into 0.68 to 1.21.
ROUNDS, (A, B, C) = 5, (3.4445, -4.775, 2.0315)
# About the root mean square of Adam's steps, so that the two share a learning rate.
STEP_SIZE = 0.2


def suits(layer: Layer) -> bool:
    """Whether Muon takes this layer's kernel: it must be a hidden layer, and not pretrained."""
    hidden = layer.part is None and layer.role not in ("logits", "deltas")
    return hidden and min(math.prod(layer.shape[:-1]), layer.shape[-1]) in NARROWER_SIDES


def direction(momentum: tf.Tensor) -> tf.Tensor:
    """momentum: a kernel's [..., outputs], taken as a matrix. The result has its shape."""
    matrix = tf.reshape(momentum, [-1, momentum.shape[-1]])
    is_wide = matrix.shape[0] < matrix.shape[1]
    tall = tf.transpose(matrix) if is_wide else matrix
    tall = tf.math.divide_no_nan(tall, tf.norm(tall))
    # Each round multiplies the matrix by a polynomial in its small Gram matrix. Gathering those
    # factors first takes two products with the tall matrix, where the plain rounds take ten.
    # A GPU rounds float32 to 11 bits, which the rounds would magnify without bound.
    dtype = tf.float64 if tf.config.list_logical_devices("GPU") else tf.float32
    gram = tf.cast(tf.matmul(tall, tall, transpose_a=True), dtype)
    product = identity = tf.eye(gram.shape[0], dtype=dtype)
    for _ in range(ROUNDS):
        factor = A * identity + B * gram + C * (gram @ gram)
        product, gram = product @ factor, factor @ gram @ factor
    tall = tall @ tf.cast(product, tf.float32) * (STEP_SIZE * math.sqrt(tall.shape[0]))
    return tf.reshape(tf.transpose(tall) if is_wide else tall, momentum.shape)
