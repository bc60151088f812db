"""What the network says of its operations, so that graph passes need not guess."""

from enum import Enum


class Tag(Enum):
    """`network.units.tag` sets one, and conversion moves it to the ONNX node's `meta["tag"]`."""

    LAYER = "a convolution or dense layer that gives features"
    LEVEL = "the convolution that gives a level of the pyramid"
    PREDICTOR = "a layer that gives scores or box deltas"
    MERGE = "the sum of two feature maps: a residual block's, or the pyramid's"
    LAYER_NORM = "the last operation of a layer norm, which adds its shift"
    ATTENTION = "attention's product of queries and keys, or of their shares and values"
    UPSAMPLE = "nearest-neighbour doubling of a feature map"
    POOL = "a max pool of values that are never negative"
    BLEND = "ROIAlign's product of weights and gathered rows"
    RANKING = "the best of scores that may tie, each -1 or from 0 to 1"
    CANDIDATES = "a ranking of all the candidates that reach the score threshold"
    TAPS = "the count of the cells that ROIAlign reads under a bin"
    LONG_TAPS = "that count for the few proposals that need the most"
    MASK_SLOTS = "the choice of the detections that get a mask"
