#pragma once

#include <cstdint>
#include <string>
#include <vector>

struct Photo {
  int64_t height = 0, width = 0;
  std::vector<uint8_t> rgb;  // [height, width, 3]
};

// The pixels that rcnn-deploy reads from an 8-bit JPEG or PNG file: upright, with no colour
// profile applied, and over white. Throws std::runtime_error if it can't.
Photo read_photo(const std::string& path);
