#include <bit>

#include "base/checksum.h"
#include "base/host.h"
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

// A TFRecord file of events, with tf_cnn_benchmarks' tags.
class EventLog final : public Report {
 public:
  EventLog(const Job& job, const Path& folder)
      : job_(job),
        journal_(folder / fmt::format("events.out.tfevents.{}.{}",
                                      static_cast<Index>(unix_seconds()), host_name())) {}

  void started(const RunStart& run) override {
    tensorboard::Event event;
    event.set_file_version("brain.Event:2");
    append(0, event);
    event.mutable_session_log()->set_status(tensorboard::SessionLog::START);
    append(run.step + 1, event);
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
    append(step, event);
  }

  void append(Index step, tensorboard::Event& event) {
    event.set_wall_time(unix_seconds());
    event.set_step(step);
    const std::string payload = event.SerializeAsString();
    journal_.append(with_masked_checksum(little_endian(std::uint64_t{payload.size()})) +
                    with_masked_checksum(payload));
  }

  const Job& job_;
  Journal journal_;
};

}  // namespace

std::unique_ptr<Report> make_event_log(const Job& job, const Path& folder) {
  return std::make_unique<EventLog>(job, folder);
}

}  // namespace trainerd
