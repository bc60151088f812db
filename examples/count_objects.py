"""Count the different objects in a video, by class, with ByteTrack from the `trackers` package.

    pip install supervision && pip install --no-deps trackers
    python examples/count_objects.py model.onnx clip.mp4

With --no-deps, trackers doesn't install a second build of OpenCV over the headless one.
"""

import sys
from collections import Counter, defaultdict

from trackers import ByteTrackTracker

from rcnn_deploy import Predictor


def count(model: str, video: str, every: int = 1) -> Counter[str]:
    # ByteTrack starts tracks from confident objects, and uses faint ones to keep them going.
    predictor = Predictor(model, score_threshold=0.1)
    tracker = ByteTrackTracker()
    names: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for found in predictor.stream(video, every=every):
        tracked = tracker.update(found.to_supervision(masks=False), timestamp=found.time)
        for index, track in enumerate(tracked.tracker_id):
            if track >= 0:  # An object has no track until it is seen twice in a row.
                names[track][str(tracked["class_name"][index])] += 1
    # A track counts once, as the class that most of its frames gave it.
    return Counter(votes.most_common(1)[0][0] for votes in names.values())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    for name, number in count(*sys.argv[1:]).most_common():
        print(f"{number:6} {name}")
