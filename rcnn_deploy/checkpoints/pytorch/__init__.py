"""What the R-CNNs of torchvision, Detectron2 and MMDetection have in common."""
