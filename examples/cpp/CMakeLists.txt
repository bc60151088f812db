cmake_minimum_required(VERSION 3.18)
project(rcnn_deploy_example CXX)

add_executable(predict predict.cpp photo.cpp)
target_compile_features(predict PRIVATE cxx_std_17)

# Each is looked for under CMAKE_PREFIX_PATH, and then in the system's folders.
function(use_library name header)
  find_path(${name}_HEADERS ${header} PATH_SUFFIXES ${ARGN} REQUIRED)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  target_include_directories(predict SYSTEM PRIVATE ${${name}_HEADERS})
  target_link_libraries(predict PRIVATE ${${name}_LIBRARY})
endfunction()

# Not find_package: the one in conda-forge's onnxruntime names the wrong folder for its headers.
use_library(onnxruntime onnxruntime_cxx_api.h onnxruntime onnxruntime/core/session)
# It may need the C++ library that lies beside it, which can be newer than the compiler's.
get_filename_component(onnxruntime_FOLDER ${onnxruntime_LIBRARY} DIRECTORY)
target_link_directories(predict PRIVATE ${onnxruntime_FOLDER})

find_package(nlohmann_json 3 REQUIRED)
target_link_libraries(predict PRIVATE nlohmann_json::nlohmann_json)

# Only photo.cpp needs these.
use_library(turbojpeg turbojpeg.h)
use_library(png png.h)
use_library(exif libexif/exif-data.h)
