"""Train, export, evaluate and predict from Python alone.

It makes its own pictures of shapes. For your photos, point `train` and `evaluate` at their
folders, and leave out `preset` to start from a pretrained backbone.

    python examples/train_to_predict.py my-run
"""

import sys
from pathlib import Path

import rcnn_deploy
from rcnn_deploy.data.shapes import write_shapes


def main(folder: Path, images: int = 300, epochs: int = 6) -> None:
    photos, unseen = folder / "photos", folder / "unseen"
    write_shapes(photos, images, seed=1)
    write_shapes(unseen, max(images // 10, 2), seed=2)

    run = rcnn_deploy.train(photos, out=folder / "run", preset="tiny", epochs=epochs, progress=True)
    model = rcnn_deploy.export(run.best, folder / "model.onnx", progress=True)

    scores = rcnn_deploy.evaluate(model.path, unseen)
    print(scores)

    photo = rcnn_deploy.load_dataset(unseen).samples[0].path
    found = rcnn_deploy.Predictor(model.path)(photo)
    print(found)
    rcnn_deploy.save_image(folder / "found.png", rcnn_deploy.draw(photo, found))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "example"))
