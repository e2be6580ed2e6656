#include "daemon/report/events.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "base/checksum.h"
#include "base/error.h"
#include "base/host.h"
#include "base/text.h"
#include "daemon/report/event.pb.h"
#include "data/image/codec.h"

namespace trainerd::report {
namespace {

template <class Number>
std::string little_endian(Number value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string with_masked_checksum(const std::string& bytes) {
  return bytes + little_endian(masked_crc32c(bytes_of(bytes)));
}

std::string record_of(Index step, tensorboard::Event& event) {
  event.set_wall_time(unix_seconds());
  event.set_step(step);
  const std::string payload = event.SerializeAsString();
  return with_masked_checksum(little_endian(std::uint64_t{payload.size()})) +
         with_masked_checksum(payload);
}

// As in TensorFlow, each bucket is a tenth wider than the last, outward from 1e-12 on both sides.
constexpr int kBucketsPerSide = 775;
constexpr double kFirstLimit = 1e-12;
constexpr double kGrowth = 1.1;

int bucket_of(float value) {
  const double steps = std::log(std::abs(value)) - std::log(kFirstLimit);
  const auto distance =
      static_cast<int>(std::clamp(steps / std::log(kGrowth) + 1, 0.0, kBucketsPerSide - 1.0));
  return value < 0 ? kBucketsPerSide - 1 - distance : kBucketsPerSide + distance;
}

double end_of(int bucket) {
  const int distance = bucket - kBucketsPerSide;
  if (distance == -1) return 0;
  return distance >= 0 ? kFirstLimit * std::pow(kGrowth, distance)
                       : -kFirstLimit * std::pow(kGrowth, -distance - 2);
}

tensorboard::Summary::Value& add_value(tensorboard::Event& event, const std::string& tag) {
  tensorboard::Summary::Value& value = *event.mutable_summary()->add_value();
  value.set_tag(tag);
  return value;
}

}  // namespace

Moments::Moments(std::span<const float> values) : count(static_cast<double>(values.size())) {
  for (const double value : values) {
    min = std::min(min, value);
    max = std::max(max, value);
    sum += value;
    sum_of_squares += value * value;
  }
}

Summary::Summary(std::initializer_list<std::pair<const char*, double>> scalars)
    : event_(std::make_shared<tensorboard::Event>()) {
  for (const auto& [tag, number] : scalars) add_scalar(tag, number);
}

void Summary::add_scalar(const std::string& tag, double number) {
  add_value(*event_, tag).set_simple_value(static_cast<float>(number));
}

void Summary::add_histogram(const std::string& tag, std::span<const float> values) {
  const Moments moments(values);
  if (!std::isfinite(moments.sum)) return;
  tensorboard::Histogram& histogram = *add_value(*event_, tag).mutable_histogram();
  histogram.set_min(moments.min);
  histogram.set_max(moments.max);
  histogram.set_count(moments.count);
  histogram.set_sum(moments.sum);
  histogram.set_sum_of_squares(moments.sum_of_squares);
  std::vector<Index> counts(2 * kBucketsPerSide + 1);
  for (const float value : values) ++counts[bucket_of(value)];
  for (int bucket = 0; bucket < 2 * kBucketsPerSide; ++bucket) {
    if (counts[bucket] == 0 && counts[bucket + 1] == 0) continue;
    histogram.add_limits(end_of(bucket));
    histogram.add_counts(static_cast<double>(counts[bucket]));
  }
}

void Summary::add_image(const std::string& tag, ImageShape shape,
                        std::span<const std::uint8_t> pixels) {
  tensorboard::Image& image = *add_value(*event_, tag).mutable_image();
  image.set_height(static_cast<int>(shape.height));
  image.set_width(static_cast<int>(shape.width));
  image.set_channels(static_cast<int>(shape.channels));
  image.set_png(encode_png(shape, pixels));
}

std::string Summary::record_at(Index step) const { return record_of(step, *event_); }

std::string opening_records(std::optional<Index> first_step) {
  tensorboard::Event event;
  event.set_file_version("brain.Event:2");
  const std::string version = record_of(0, event);
  event.mutable_session_log()->set_status(tensorboard::SessionLog::START);
  return version + (first_step ? record_of(*first_step, event) : "");
}

// TensorBoard reads the files in the order of their names, so a new name must sort last.
Path next_event_file(const Path& folder) {
  auto time = static_cast<Index>(unix_seconds());
  for (const Path& file : entries_of(folder)) {
    if (!is_event_file(file)) continue;
    time = std::max<Index>(
        time,
        Index{parse_number<std::uint32_t>(split(file.filename().native(), '.')[3]).value_or(0)} +
            1);
  }
  return folder / fmt::format("{}{}.{}", kEventFilePrefix, time, host_name());
}

RecordLog open_events_in(const Path& folder, std::optional<Index> first_step) {
  std::error_code error;
  create_directories(folder, error);
  if (error) throw BadInput("cannot make {}: {}", folder.string(), error.message());
  RecordLog log(next_event_file(folder));
  log.append(opening_records(first_step));
  return log;
}

std::optional<std::string> events_before(std::string_view file, Index step, Index validation_step) {
  constexpr std::size_t kLengthBytes = 12;
  constexpr std::size_t kChecksumBytes = 4;
  std::string kept;
  Index count = 0;
  for (std::uint64_t length = 0; file.size() >= kLengthBytes + kChecksumBytes; ++count) {
    std::memcpy(&length, file.data(), sizeof length);
    if (length > file.size() - kLengthBytes - kChecksumBytes) break;
    tensorboard::Event event;
    if (!event.ParseFromArray(&file[kLengthBytes], static_cast<int>(length))) return std::nullopt;
    const bool is_ours = count == 0   ? event.has_file_version()
                         : count == 1 ? event.has_session_log()
                                      : event.summary().value_size() >= 3 &&
                                            event.summary().value(0).has_simple_value();
    if (!is_ours) return std::nullopt;
    const std::size_t size = kLengthBytes + length + kChecksumBytes;
    const bool is_validation = count >= 2 && event.summary().value(0).tag().starts_with("eval/");
    if (count < 2 || event.step() < (is_validation ? validation_step : step))
      kept += file.substr(0, size);
    file.remove_prefix(size);
  }
  return count >= 2 ? std::optional(kept) : std::nullopt;
}

}  // namespace trainerd::report
