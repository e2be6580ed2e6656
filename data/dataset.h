#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/index.h"

namespace trainerd {

struct ImageShape {
  Index channels = 0;
  Index height = 0;
  Index width = 0;

  Index size() const { return channels * height * width; }
  bool operator==(const ImageShape&) const = default;
};

// Labelled images of one shape, read by index from any thread.
class Dataset {
 public:
  virtual ~Dataset() = default;
  virtual Index size() const = 0;
  virtual ImageShape shape() const = 0;
  virtual std::int32_t label(Index index) const = 0;
  // Rows of pixels, with each pixel's channels together.
  virtual void read(Index index, std::span<std::uint8_t> pixels) const = 0;
};

// All the data of a job.
struct Data {
  std::string name;
  std::unique_ptr<Dataset> training;    // Null for a job that only validates.
  std::unique_ptr<Dataset> validation;  // May be null.
  std::vector<std::string> class_names;
  std::string fingerprint;  // Changes with the training samples, but not with where they lie.

  ImageShape shape() const { return (training ? training : validation)->shape(); }
};

// "0", "1", ...
inline std::vector<std::string> numbered_classes(Index count) {
  std::vector<std::string> names(count);
  for (Index i = 0; i < count; ++i) names[i] = std::to_string(i);
  return names;
}

}  // namespace trainerd
