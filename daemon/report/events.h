// This header writes and trims TensorBoard's files, which are TFRecords of events.
#pragma once

#include <cmath>

#include "daemon/report/record_log.h"
#include "data/image/image.h"

namespace trainerd::report {

namespace tensorboard {
class Event;
}

struct Moments {
  explicit Moments(std::span<const float> values);

  double count;
  double min = INFINITY;
  double max = -INFINITY;
  double sum = 0;
  double sum_of_squares = 0;

  double mean() const { return sum / count; }
  double deviation() const {
    return std::sqrt(std::max(sum_of_squares / count - mean() * mean(), 0.0));
  }
};

// A Summary holds the scalars, histograms and images of one step.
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

// These records begin a file. They make TensorBoard drop earlier events from `first_step` on.
std::string opening_records(std::optional<Index> first_step);
Path next_event_file(const Path& folder);
// Starts a new file, and makes its folder if need be. Throws BadInput and Failure.
RecordLog open_events_in(const Path& folder, std::optional<Index> first_step);

// Returns the contents of a file without its training events from `step` on, and without its
// validations from `validation_step` on. Returns nothing if another program wrote the file.
std::optional<std::string> events_before(std::string_view file, Index step, Index validation_step);

}  // namespace trainerd::report
