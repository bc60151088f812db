"""torchvision and Detectron2 as judges of our imports. Each runs in its own environment.

python -m benchmarks.frameworks {train,predict,onnx,seeded,keys} --help
"""
