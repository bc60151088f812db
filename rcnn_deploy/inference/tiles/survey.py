"""`Survey`: what the windows of one picture have shown so far."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.images import Pixels
from rcnn_deploy.inference.tiles.links import Link, links
from rcnn_deploy.inference.tiles.merging import Merged, merge
from rcnn_deploy.inference.tiles.views import Piece, View
from rcnn_deploy.inference.tiles.windows import Layout, Places, Window

Detect = Callable[[list[Pixels]], list[Detections]]


class Survey:
    def __init__(self, layout: Layout, image: Pixels, detect: Detect, batch_size: int) -> None:
        self.layout, self._image, self._detect, self._size = layout, image, detect, batch_size
        self.views: list[View] = []
        self.objects: list[Merged] = []
        self._places = Places[View](layout)
        self._pieces: list[Piece] = []
        self._links: list[Link] = []

    def look(self, windows: list[Window], *, again: bool = False) -> None:
        """Run these windows too, and bring `objects` up to date. again: they are second looks."""
        if not windows:
            return
        filed = []
        # One batch is compared with its neighbours while the model runs on the next.
        with ThreadPoolExecutor(1, "rcnn-deploy-tiles") as pool:
            for start in range(0, len(windows), self._size):
                batch = windows[start : start + self._size]
                found = self._detect([self.layout.cut(self._image, window) for window in batch])
                filed.append(pool.submit(self._file, batch, found, again))
        for future in filed:
            future.result()
        self.objects = merge(self._pieces, self._places, self._links)

    def forget(self, pieces: set[Piece]) -> None:
        """Merge again as if these had never been seen."""
        if pieces:
            self._pieces = [piece for piece in self._pieces if piece not in pieces]
            self._links = [link for link in self._links if not {link.piece, link.other} & pieces]
            self.objects = merge(self._pieces, self._places, self._links)

    def _file(self, windows: list[Window], results: list[Detections], again: bool) -> None:
        for window, found in zip(windows, results, strict=True):
            view = View(self.layout, window, found, again)
            for other in self._places.near(view.window):
                self._links += links(other, view)
            self._places.add(view.window, view)
            self.views.append(view)
            self._pieces += view.pieces
