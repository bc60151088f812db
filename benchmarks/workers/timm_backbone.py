"""timm's side of `pretrained_features`: MODEL, a .npy of normalised images, an .npz to write."""

import sys

import numpy as np
import timm
import torch

if __name__ == "__main__":
    name, images, output = sys.argv[1:]
    model = timm.create_model(name, pretrained=True, features_only=True, out_indices=(1, 2, 3, 4))
    with torch.inference_mode():
        features = model.eval()(torch.from_numpy(np.load(images)).permute(0, 3, 1, 2))
    np.savez(output, *(level.permute(0, 2, 3, 1).numpy() for level in features))
