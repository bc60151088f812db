"""The publisher's side of `pretrained_features`: as `timm_backbone`, for a DINOv2."""

import sys

import numpy as np
import torch
from transformers import Dinov2Backbone

if __name__ == "__main__":
    name, images, output = sys.argv[1:]
    model = Dinov2Backbone.from_pretrained(name, out_indices=(6, 9, 12)).eval()
    pictures = torch.from_numpy(np.load(images)).permute(0, 3, 1, 2)
    with torch.inference_mode():
        # Its patches are 14 pixels a side where ours are 16.
        size = [side // 16 * 14 for side in pictures.shape[2:]]
        features = model(torch.nn.functional.interpolate(pictures, size, mode="bilinear"))
    np.savez(output, *(level.permute(0, 2, 3, 1).numpy() for level in features.feature_maps))
