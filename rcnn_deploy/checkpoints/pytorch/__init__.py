"""What torchvision's and Detectron2's R-CNNs have in common."""
