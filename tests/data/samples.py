"""Samples made from rows, which are easier to write out than a `Detections`."""

from dataclasses import replace

import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.data.dataset import Sample
from rcnn_deploy.data.digests import fingerprints
from rcnn_deploy.data.labels.geometry import as_mask


def sample_of(path, height, width, instances=(), digest=""):
    """Its classes are named by their numbers. It has masks if its `Instance`s have."""
    size, ids = (height, width), [each.class_id for each in instances]
    boxes = np.array([each.box for each in instances], float)
    names = tuple(map(str, range(max(ids, default=0) + 1)))
    masks = tuple(as_mask(each.segmentation, size) for each in instances if each.segmentation)
    crowd = [each.crowd for each in instances]
    objects = Detections.ground_truth(boxes, ids, names, size, masks or None, crowd)
    return Sample(path, objects, digest)


def with_instances(sample, instances):
    other = sample_of(sample.path, sample.height, sample.width, instances)
    return replace(sample, objects=other.objects)


def photo_digest(path):
    return fingerprints([path]).digests[0]
