"""Narrowing from end to end: measure the network on the photos, choose its widths, and refit it."""

from __future__ import annotations

import math
from statistics import fmean

from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.narrowing.bases import choose_channels, mix_channels
from rcnn_deploy.narrowing.costs import Rates, step_costs
from rcnn_deploy.narrowing.groups import channel_groups
from rcnn_deploy.narrowing.imitation import Targets
from rcnn_deploy.narrowing.moments import measure_moments
from rcnn_deploy.narrowing.refitting import apply_cut
from rcnn_deploy.narrowing.views import Views
from rcnn_deploy.narrowing.widths import choose_cut
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.training.planning.scale import step_pixels

# The moments are measured on views of this many pixels in all, and on enough to show each class.
MEASURED_PIXELS = 4_000_000
LEAST_VIEWS, VIEWS_A_CLASS, MOST_VIEWS = 24, 6, 480


class Narrower:
    """photos: with the original's objects as their labels."""

    def __init__(self, original: MaskRCNN, photos: Dataset) -> None:
        self.photos = photos
        self.views = Views(original, photos)
        self._known = original.training_photos | photos.digests

    def narrowed(
        self,
        network: MaskRCNN,
        rates: Rates,
        time_share: float,
        most_loss: float = math.inf,
    ) -> MaskRCNN | None:
        """`network` with layers that take `time_share` of its time, or None if nothing can go.

        most_loss: stop short where the loss of `imitation` is expected to rise by more.
        """
        spec, groups = network.spec, channel_groups(network.table)
        moments = measure_moments(network, groups, self.views, self._measured_views(spec))
        readers = {g: [moments[r.name] for r in g.readers if r.name in moments] for g in groups}
        groups = [group for group in groups if readers[group]]
        bases = [
            mix_channels(readers[g]) if g.is_linear else choose_channels(readers[g], g.head_width)
            for g in groups
        ]

        samples = self.photos.samples
        pixels = fmean(step_pixels(spec, 0, sample) for sample in samples)
        objects = min(fmean(len(sample.objects) for sample in samples), spec.max_detections)
        costs = step_costs(spec, rates, pixels, max(objects, 1))
        cut = choose_cut(network.table, groups, bases, costs, most_loss, time_share)
        if not (cut.widths or cut.blocks):
            return None
        narrow = apply_cut(network, groups, bases, moments, cut)
        narrow.training_photos = self._known
        return narrow

    def _measured_views(self, spec: ModelSpec) -> list[Targets]:
        """The newest ones, with more made where those are too few."""
        least = min(max(LEAST_VIEWS, VIEWS_A_CLASS * spec.num_classes), MOST_VIEWS)
        stored, chosen, pixels = self.views.stored.copy(), list[Targets](), 0
        while len(chosen) < least or (pixels < MEASURED_PIXELS and len(chosen) < 3 * least):
            chosen.append(stored.pop() if stored else self.views.add(spec))
            pixels += math.prod(chosen[-1].canvas.shape[:3])
        return chosen
