#include <bit>

#include <cstring>

#include "base/checksum.h"
#include "base/host.h"
#include "base/text.h"
#include "daemon/event.pb.h"
#include "daemon/report/journal.h"
#include "daemon/report/report.h"

namespace trainerd {
namespace {

template <class Number>
std::string little_endian(Number value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string with_masked_checksum(const std::string& bytes) {
  return bytes + little_endian(masked_crc32c(bytes_of(bytes)));
}

constexpr std::string_view kPrefix = "events.out.tfevents.";

std::string record_of(Index step, tensorboard::Event& event) {
  event.set_wall_time(unix_seconds());
  event.set_step(step);
  const std::string payload = event.SerializeAsString();
  return with_masked_checksum(little_endian(std::uint64_t{payload.size()})) +
         with_masked_checksum(payload);
}

// Without its events from `step` on. Nothing for another program's file, which is left alone.
std::optional<std::string> cut_at(std::string_view file, Index step) {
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
    if (count < 2 || event.step() < step) kept += file.substr(0, size);
    file.remove_prefix(size);
  }
  return count >= 2 ? std::optional(kept) : std::nullopt;
}

// A TFRecord file of events, with tf_cnn_benchmarks' tags.
class EventLog final : public Report {
 public:
  EventLog(const Job& job, const TrainFolder& folder) : job_(job), folder_(folder) {}

  void started(const RunStart& run) override {
    constexpr Index kMostFileBytes = Index{256} << 20;
    const Index first_step = run.step + (run.repeats_step ? 0 : 1);
    // Readers take the files in the order of their names.
    auto time = static_cast<Index>(unix_seconds());
    for (const Path& file : entries_of(folder_.path())) {
      const std::string name = file.filename();
      std::error_code error;
      if (!name.starts_with(kPrefix) || file_size(file, error) > kMostFileBytes) continue;
      const std::string before = read_text(file, kMostFileBytes);
      const std::optional<std::string> kept = cut_at(before, first_step);
      if (!kept) continue;
      time = std::max(time, parse_number<Index>(split(name, '.')[3]).value_or(0) + 1);
      // The last chief may only be frozen, with the file open.
      if (*kept != before || run.takes_over) folder_.publish_text(file, *kept);
    }
    tensorboard::Event event;
    event.set_file_version("brain.Event:2");
    const std::string version = record_of(0, event);
    event.mutable_session_log()->set_status(tensorboard::SessionLog::START);
    journal_.emplace(folder_, folder_.path() / fmt::format("{}{}.{}", kPrefix, time, host_name()),
                     version + record_of(first_step, event));
  }

  void stepped(const StepReport& step) override {
    if (!is_logged(job_, step.step)) return;
    append_scalars(step.step, {{job_.output.total_loss ? "total_loss" : "base_loss", step.loss()},
                               {"learning_rate", step.learning_rate},
                               {"top_1_accuracy", step.score.top1 / step.score.samples},
                               {"top_5_accuracy", step.score.top5 / step.score.samples},
                               {"images_per_sec", step.speed.recent()}});
  }

  void validated(Index step, const Evaluation& score) override {
    append_scalars(step, {{"eval/Accuracy@1", score.top1 / score.samples},
                          {"eval/Accuracy@5", score.top5 / score.samples},
                          {"eval/loss", score.loss / score.samples}});
  }

  void finished(const RunEnd& /*end*/) override {}

 private:
  void append_scalars(Index step, std::initializer_list<std::pair<const char*, double>> scalars) {
    tensorboard::Event event;
    for (const auto& [tag, number] : scalars) {
      tensorboard::Summary::Value& value = *event.mutable_summary()->add_value();
      value.set_tag(tag);
      value.set_simple_value(static_cast<float>(number));
    }
    journal_->append(record_of(step, event));
  }

  const Job& job_;
  const TrainFolder& folder_;
  std::optional<Journal> journal_;
};

}  // namespace

std::unique_ptr<Report> make_event_log(const Job& job, const TrainFolder& folder) {
  return std::make_unique<EventLog>(job, folder);
}

}  // namespace trainerd
