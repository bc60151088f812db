"""`Survey`: what the windows of one picture have shown so far."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.images import Pixels
from rcnn_deploy.core.pictures.view import View as Rendered
from rcnn_deploy.core.progress import track
from rcnn_deploy.inference.tiles.links import Link, links
from rcnn_deploy.inference.tiles.merging import Merged, merge
from rcnn_deploy.inference.tiles.views import Piece, View
from rcnn_deploy.inference.tiles.windows import Layout, Places, Window

# Fewer windows than this are done too soon to need a progress bar of their own.
_LEAST_COUNTED = 200

Detect = Callable[[list[Pixels]], list[Detections]]
# The objects in each of some windows, in their order. None for a window with no data.
Look = Callable[[list[Window]], Iterator[Detections | None]]


def look_with(detect: Detect, batch_size: int, picture: Rendered, layout: Layout) -> Look:
    def look(windows: list[Window]) -> Iterator[Detections | None]:
        tiles: list[Pixels] = []
        has_data: list[bool] = []
        for done, window in enumerate(windows, start=1):
            has_data.append(picture.has_data(window))
            if has_data[-1]:
                tiles.append(layout.cut(picture, window))
            if len(tiles) in (0, batch_size) or done == len(windows):
                found = iter(detect(tiles))
                yield from (next(found) if ran else None for ran in has_data)
                tiles, has_data = [], []

    return look


class Survey:
    """score_scale: what the limits on this model's scores are multiplied by."""

    def __init__(self, layout: Layout, look: Look, score_scale: float) -> None:
        self.layout, self._look, self._score_scale = layout, look, score_scale
        self.views: list[View] = []
        self.objects: list[Merged] = []
        self._places = Places[View](layout)
        self._pieces: list[Piece] = []
        self._links: list[Link] = []

    def sureness(self, one: Merged) -> float:
        """Its score, on the scale of a model whose masks don't lower them."""
        return min(one.score / self._score_scale, 1.0)

    def look(self, windows: list[Window], *, again: bool = False) -> None:
        """Run these windows too, and bring `objects` up to date. again: they are second looks."""
        if not windows:
            return
        filed = []
        # One window is compared with its neighbours while the model runs on the next.
        with ThreadPoolExecutor(1, "rcnn-deploy-tiles") as pool:
            results: Iterable[Detections | None] = self._look(windows)
            if len(windows) >= _LEAST_COUNTED:
                results = track("Tiles", results, len(windows))
            for window, found in zip(windows, results, strict=True):
                if found is not None:
                    filed.append(pool.submit(self._file, window, found, again))
        for future in filed:
            future.result()
        self.objects = merge(self._pieces, self._places, self._links)

    def forget(self, pieces: set[Piece]) -> None:
        """Merge again as if these had never been seen."""
        if pieces:
            self._pieces = [piece for piece in self._pieces if piece not in pieces]
            self._links = [link for link in self._links if not {link.piece, link.other} & pieces]
            self.objects = merge(self._pieces, self._places, self._links)

    def _file(self, window: Window, found: Detections, again: bool) -> None:
        view = View(self.layout, window, found, again)
        for other in self._places.near(view.window):
            self._links += links(other, view)
        self._places.add(view.window, view)
        self.views.append(view)
        self._pieces += view.pieces
