"""Published backbones, as the first weights of a new network."""

RESNET18 = "timm/resnet18.a1_in1k"
DETR = "facebook/detr-resnet-50"  # It holds a ResNet-50 that was trained further on COCO.
DINOV2 = "facebook/dinov2-small"
