// Find the objects in one photo, and print them as JSON with COCO run-length masks.
//
//   predict MODEL.onnx PHOTO
//
// The model comes from `rcnn-deploy export --paste`. docs/runtimes.md says how to build this.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "photo.hpp"

using Json = nlohmann::ordered_json;

// The model's settings, such as its class names.
Json read_spec(const Ort::Session& session) {
  Ort::AllocatorWithDefaultOptions allocator;
  const auto text =
      session.GetModelMetadata().LookupCustomMetadataMapAllocated("rcnn_deploy", allocator);
  const Json metadata = text ? Json::parse(text.get()) : Json::object();
  if (metadata.value("format_version", 0) != 1) {
    throw std::runtime_error("Expected a model from `rcnn-deploy export`, in format version 1.");
  }
  return metadata.at("spec");
}

// Refuses what would give other objects than rcnn-deploy's own Predictor does.
void check(const Ort::Session& session, const Json& spec, const Photo& photo) {
  const auto names = session.GetOutputNames();
  if (spec.at("masks").get<bool>() && !std::count(names.begin(), names.end(), "instances")) {
    throw std::runtime_error(
        "This model doesn't paste its masks. Export it again with `rcnn-deploy export --paste`.");
  }
  const std::string instead = " Use `rcnn-deploy predict` or `rcnn-deploy serve`.";
  if (!spec.value("channels", Json::array()).empty()) {
    throw std::runtime_error("This example doesn't choose the model's channels." + instead);
  }
  const int tile = spec.value("tile", 0);
  if (tile && std::max(photo.height, photo.width) > 1.25 * tile) {
    throw std::runtime_error("This model needs a picture of this size cut into tiles." + instead);
  }
}

// For each number of an instance map, the lengths of the runs down the columns: pixels outside
// that object, then inside, then outside, and so on. That is COCO's run-length encoding.
std::vector<std::vector<int64_t>> run_lengths(const int32_t* instances, int count, int64_t height,
                                              int64_t width) {
  std::vector<std::vector<int64_t>> counts(count + 1);
  std::vector<int64_t> last_edge(count + 1);
  const auto end_run = [&](int number, int64_t at) {
    counts.at(number).push_back(at - last_edge.at(number));
    last_edge[number] = at;
  };
  int previous = 0;
  for (int64_t x = 0; x < width; x++) {
    for (int64_t y = 0; y < height; y++) {
      const int number = instances[y * width + x];
      if (number == previous) continue;
      end_run(previous, x * height + y);
      end_run(number, x * height + y);
      previous = number;
    }
  }
  for (int number = 0; number <= count; number++) end_run(number, height * width);
  return counts;
}

// The objects, in the form of `Detections.to_dict()`.
Json detect(Ort::Session& session, const Json& spec, Photo& photo) {
  const int64_t height = photo.height, width = photo.width, shape[] = {1, height, width, 3};
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto images =
      Ort::Value::CreateTensor<uint8_t>(memory, photo.rgb.data(), photo.rgb.size(), shape, 4);
  const bool has_masks = spec.at("masks");
  const char* input_names[] = {"images"};
  std::vector output_names = {"num_detections", "boxes", "scores", "class_ids"};
  if (has_masks) output_names.push_back("instances");
  const auto outputs = session.Run(Ort::RunOptions(), input_names, &images, 1, output_names.data(),
                                   output_names.size());

  const int count = outputs[0].GetTensorData<int32_t>()[0];
  const float* boxes = outputs[1].GetTensorData<float>();
  const float* scores = outputs[2].GetTensorData<float>();
  const int32_t* class_ids = outputs[3].GetTensorData<int32_t>();
  const float threshold = spec.at("score_threshold");
  Json detections = Json::array();
  // The last rows of a full list may score under the threshold.
  for (int i = 0; i < count && scores[i] >= threshold; i++) {
    detections.push_back({{"class_id", class_ids[i]},
                          {"class_name", spec.at("class_names").at(class_ids[i])},
                          {"confidence", scores[i]},
                          {"xyxy", std::vector(boxes + 4 * i, boxes + 4 * i + 4)}});
  }
  if (has_masks) {
    // Each pixel holds i + 1 on object i, and 0 elsewhere.
    const auto runs = run_lengths(outputs[4].GetTensorData<int32_t>(), count, height, width);
    for (size_t i = 0; i < detections.size(); i++) {
      detections[i]["rle"] = {{"size", {height, width}}, {"counts", runs[i + 1]}};
    }
  }
  const bool truncated = count >= spec.at("max_detections").get<int>();
  return {
      {"height", height}, {"width", width}, {"truncated", truncated}, {"detections", detections}};
}

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "Usage: predict MODEL.onnx PHOTO\n";
    return 2;
  }
  Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  environment.DisableTelemetryEvents();
  // A path's own characters are what onnxruntime takes: wide on Windows, and narrow elsewhere.
  Ort::Session session(environment, std::filesystem::path(argv[1]).c_str(), Ort::SessionOptions());
  const Json spec = read_spec(session);
  Photo photo = read_photo(argv[2]);
  check(session, spec, photo);
  std::cout << detect(session, spec, photo) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
