"""torchvision, Detectron2 and MMDetection as judges of our imports, each in its own environment.

python -m benchmarks.frameworks {train,predict,onnx,seeded,keys,configs} --help
"""
