"""QuPath exports the regions that were analysed together with the objects in them."""

from itertools import compress

import numpy as np

from rcnn_deploy.data.formats.maps.layers import Layer, bounding_boxes

REGIONS = "QuPath's regions, tiles and tissue cores are not objects, and were skipped"
_FOUND, _NEVER_OBJECTS = ("detection", "cell"), ("tile", "tmacore", "tma_core")


def drop_regions(layer: Layer) -> int:
    """Take them out of the layer, and return how many there were.

    An annotation is a region if it has the class for that, or is drawn around several detections.
    """
    kinds = [str(a.get("objectType", a.get("object_type", ""))).lower() for a in layer.attributes]
    if not any(kinds):
        return 0
    boxes = bounding_boxes(layer.shapes)
    found = boxes[np.isin(kinds, _FOUND)]
    found = found[np.argsort(found[:, 0])]

    def is_region(index: int) -> bool:
        if kinds[index] != "annotation":
            return kinds[index] in _NEVER_OBJECTS
        own_class, box = layer.attributes[index].get("classification"), boxes[index]
        if isinstance(own_class, dict) and own_class.get("name") == "Region*":
            return True
        near = found[np.searchsorted(found[:, 0], box[0]) : np.searchsorted(found[:, 0], box[2])]
        is_inside = (near[:, 1] >= box[1]) & (near[:, 2:] <= box[2:]).all(axis=1)
        return int(is_inside.sum()) > 1

    kept = [not is_region(index) for index in range(len(kinds))]
    layer.shapes = list(compress(layer.shapes, kept))
    layer.attributes = list(compress(layer.attributes, kept))
    layer.origins = list(compress(layer.origins, kept))
    return kept.count(False)
