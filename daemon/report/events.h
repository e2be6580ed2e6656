#pragma once

#include <cmath>

#include "daemon/report/journal.h"
#include "data/image/image.h"

namespace trainerd {

// TensorBoard's files, which are TFRecords of events.

namespace tensorboard {
class Event;
}

struct Moments {
  explicit Moments(std::span<const float> values);

  double count;
  double least = INFINITY;
  double most = -INFINITY;
  double sum = 0;
  double sum_of_squares = 0;

  double mean() const { return sum / count; }
  double deviation() const {
    return std::sqrt(std::max(sum_of_squares / count - mean() * mean(), 0.0));
  }
};

// What one event says of a step.
class Summary {
 public:
  Summary(std::initializer_list<std::pair<const char*, double>> scalars);

  void add_scalar(const std::string& tag, double number);
  void add_histogram(const std::string& tag, std::span<const float> values);
  void add_image(const std::string& tag, ImageShape shape, std::span<const std::uint8_t> pixels);

  std::string record_at(Index step) const;

 private:
  std::shared_ptr<tensorboard::Event> event_;
};

constexpr std::string_view kEventFilePrefix = "events.out.tfevents.";
inline bool is_event_file(const Path& file) {
  return file.filename().native().starts_with(kEventFilePrefix);
}

// Readers forget what earlier files say from `first_step` on.
std::string opening_records(std::optional<Index> first_step);
Path next_event_file(const Path& folder);
// A new file, in a folder that is made if need be. Throws BadInput and Failure.
Journal open_events_in(const Path& folder, std::optional<Index> first_step);

// A train folder's file without its events from `step` on. Nothing for another program's file.
std::optional<std::string> events_before(std::string_view file, Index step);

}  // namespace trainerd
