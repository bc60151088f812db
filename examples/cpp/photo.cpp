#include "photo.hpp"

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <stdexcept>

namespace {

// The photo turned as its EXIF orientation says. This frees `exif`, which may be null.
Photo upright(Photo stored, ExifData* exif) {
  const ExifEntry* tag =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  const bool is_given = tag && tag->format == EXIF_FORMAT_SHORT && tag->size >= 2;
  const int turn = is_given ? exif_get_short(tag->data, exif_data_get_byte_order(exif)) : 1;
  exif_data_unref(exif);
  if (turn < 2 || turn > 8) return stored;

  const bool swap = turn >= 5;
  const bool flip_x = turn == 2 || turn == 3 || turn == 6 || turn == 7;
  const bool flip_y = turn == 3 || turn == 4 || turn == 7 || turn == 8;
  Photo photo = stored;
  if (swap) std::swap(photo.height, photo.width);
  for (int64_t y = 0; y < photo.height; y++) {
    for (int64_t x = 0; x < photo.width; x++) {
      int64_t row = flip_y ? photo.height - 1 - y : y, column = flip_x ? photo.width - 1 - x : x;
      if (swap) std::swap(row, column);
      std::copy_n(&stored.rgb[3 * (row * stored.width + column)], 3,
                  &photo.rgb[3 * (y * photo.width + x)]);
    }
  }
  return photo;
}

Photo read_jpeg(const std::vector<uint8_t>& bytes, const std::string& path) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {
    if (status) throw std::runtime_error(path + ": " + tjGetErrorStr2(decoder.get()));
  };
  int width = 0, height = 0, sampling, colours;
  check(tjDecompressHeader3(decoder.get(), bytes.data(), bytes.size(), &width, &height, &sampling,
                            &colours));
  Photo photo{height, width, std::vector<uint8_t>(size_t{3} * height * width)};
  check(tjDecompress2(decoder.get(), bytes.data(), bytes.size(), photo.rgb.data(), width, 0, height,
                      TJPF_RGB, 0));
  return upright(std::move(photo), exif_data_new_from_file(path.c_str()));
}

Photo read_png(std::FILE* file, const std::string& path) {
  struct Reader {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
    png_infop info = png_create_info_struct(png);
    ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }
  } reader;
  const auto [png, info] = std::pair(reader.png, reader.info);
  if (setjmp(png_jmpbuf(png))) throw std::runtime_error(path + " is a damaged PNG file.");
  png_init_io(png, file);
  png_read_png(png, info, PNG_TRANSFORM_EXPAND | PNG_TRANSFORM_GRAY_TO_RGB, nullptr);
  if (png_get_bit_depth(png, info) > 8) {
    throw std::runtime_error(path + " has 16-bit samples. Convert it to 8 bits first.");
  }

  Photo photo{png_get_image_height(png, info), png_get_image_width(png, info), {}};
  const int channels = png_get_channels(png, info);
  for (int64_t y = 0; y < photo.height; y++) {
    const uint8_t* pixel = png_get_rows(png, info)[y];
    for (int64_t x = 0; x < photo.width; x++, pixel += channels) {
      const int alpha = channels == 4 ? pixel[3] : 255;
      for (int c = 0; c < 3; c++) photo.rgb.push_back((pixel[c] * alpha + 127) / 255 + 255 - alpha);
    }
  }

  std::vector<uint8_t> exif = {'E', 'x', 'i', 'f', 0, 0};  // libexif expects JPEG's prefix.
  png_uint_32 size = 0;
  png_bytep tags = nullptr;
  if (png_get_eXIf_1(png, info, &size, &tags)) exif.insert(exif.end(), tags, tags + size);
  return upright(std::move(photo), exif_data_new_from_data(exif.data(), exif.size()));
}

}  // namespace

Photo read_photo(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                             std::fclose);
  const int first = file ? std::fgetc(file.get()) : EOF;
  if (first == EOF) throw std::runtime_error("Can't read " + path + ".");
  std::rewind(file.get());
  if (first == 0x89) return read_png(file.get(), path);
  if (first != 0xFF) throw std::runtime_error(path + " is neither a JPEG nor a PNG file.");
  std::vector<uint8_t> bytes(std::filesystem::file_size(path));
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  return read_jpeg(bytes, path);
}
