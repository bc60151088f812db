# The example's libraries, for conda, mamba or micromamba. The compiler and CMake are your own.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libexif=0.6
  - libjpeg-turbo=3
  - libpng=1.6
  - nlohmann_json=3
  - onnxruntime-cpp=1.24.2=*cpu
