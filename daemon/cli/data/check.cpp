// `trainerd data check` decodes every image, and reports on the data as a run would read it.

#include "base/log.h"
#include "base/task_progress.h"
#include "base/text.h"
#include "daemon/cli/data/check_report.h"
#include "daemon/launch/signals.h"
#include "daemon/train/open_data.h"
#include "data/discovery/inspect.h"

namespace trainerd::cli {
namespace {

constexpr Index kSliceSize = 256;

GoodSamples decode_all(const OpenedData& opened, const SharedDataset& split, const char* name,
                       FullAudit& audit, CheckReport& report) {
  GoodSamples counts{std::vector<Index>(opened.data.classes.size())};
  if (!split) return counts;
  TaskProgress progress(fmt::format("checking the {} images", name), split->size());
  const auto count = [&](const ReadAhead::Slice& slice) {
    for (std::size_t n = 0; n < slice.images.size(); ++n) {
      const Index sample = slice.request.samples[n];
      if (slice.images[n].error.empty()) {
        ++counts.images;
        for (const Index c : opened.data.classes_of(split->label(sample))) ++counts.by_class[c];
        continue;
      }
      progress.clear();
      report.add_bad_record(split->name_of(sample) + " " + slice.images[n].error);
    }
    progress.show(slice.request.samples.back());
  };
  inspect(split, validation_sampler(*split, {kSliceSize}), opened.config.input.read_ahead_bytes,
          count, [&](Index sample, const StoredImage& image) { audit.add(*split, sample, image); });
  return counts;
}

// Returns a PNG with a grid of the first samples that a run would train on.
std::string draw_sheet(const OpenedData& opened) {
  constexpr Index kGap = 2;
  constexpr Index kMaxSide = 2048;
  const SharedDataset& data = opened.main_split();
  const ImageShape tile = opened.shape;
  const Index columns = std::clamp<Index>(kMaxSide / std::max(tile.width, tile.height), 1, 8);
  const Index wanted = columns * columns;
  std::vector<std::uint8_t> pixels(wanted * tile.size());
  std::vector<Target> targets(wanted);
  std::vector<BadSample> ignored;
  const Index count =
      Loader(data, training_sampler(*data, wanted, {wanted}, opened.config.input.seed, {}, 1),
             opened.config.input.for_training(opened.data, tile))
          .load(pixels, targets, ignored);

  const ImageShape sheet{tile.channels, ceil_div(count, columns) * (tile.height + kGap) + kGap,
                         std::min(count, columns) * (tile.width + kGap) + kGap};
  std::vector<std::uint8_t> canvas(sheet.size(), 0xFF);
  const Index row_bytes = tile.width * tile.channels;
  for (Index n = 0; n < count; ++n) {
    const Index top = n / columns * (tile.height + kGap) + kGap;
    const Index left = n % columns * (tile.width + kGap) + kGap;
    for (Index y = 0; y < tile.height; ++y) {
      std::copy_n(&pixels[n * tile.size() + y * row_bytes], row_bytes,
                  &canvas[((top + y) * sheet.width + left) * sheet.channels]);
    }
  }
  return encode_png(sheet, canvas);
}

void write_sheet(const config::CheckConfig& config, const OpenedData& opened, CheckReport& report) {
  const std::string png = draw_sheet(opened);
  try {
    write_atomically(config.sheet, png);
    report.add_sheet(config.sheet);
  } catch (const Failure& failure) {
    if (config.names_sheet) throw;
    log_warning(fmt::format("no sheet of samples was written: {}. --sheet names another file",
                            failure.what()));
  }
}

// Opening for inspection is lenient, so that the report can list the faults. This opens the data
// again as a run does, now from the cached index, to meet that run's own refusals.
void open_as_a_run(const DataOptions& options) {
  const auto restore_log = [was_quiet = logs_only_errors()] { log_only_errors(was_quiet); };
  log_only_errors(true);  // The first opening has logged the warnings.
  try {
    open_data(options);
  } catch (...) {
    restore_log();
    throw;
  }
  restore_log();
}

void refuse_as_a_run(const OpenedData& opened, Index bad_records) {
  const config::InputOptions& input = opened.config.input;
  if (bad_records > input.max_bad_records.value_or(0)) {
    throw BadInput("the data has {}. Training would skip up to {} (--max_bad_records)",
                   count_of(bad_records, "bad record"), input.bad_record_limit(opened.data));
  }
  if (input.data.use != DataOptions::Use::validation)
    train::require_several_classes(opened.data, input.data.path);
  const ModelSpec& spec = opened.config.model_spec;
  spec.build({input.model_input(spec, opened.shape), opened.data.classes.size()});
  // Data in memory has had all of a run's checks, and may not fit twice.
  if (!opened.data.is_in_memory) open_as_a_run(input.data);
}

void check_and_report(const config::CheckConfig& config, const Process& process,
                      CheckReport& report) {
  const OpenedData opened(config.data, process);
  launch::release_stop_signals();
  if (!process.rendezvous.exchange().is_chief()) return;
  const Data& data = opened.data;
  report.add_reading(opened);
  for (const std::string& error : data.index_errors) report.add_bad_record(error);
  FullAudit audit(data);
  const auto training = decode_all(opened, data.training, "training", audit, report);
  const auto validation = decode_all(opened, data.validation, "validation", audit, report);
  report.add_classes(data.classes, training, validation);
  write_sheet(config, opened, report);
  for (const auto& findings :
       {audit.findings(), train::find_odd_classes(data, opened.config.input.balances_classes)}) {
    for (const Finding& finding : findings) {
      log_warning(finding.message);
      report.add_finding(finding);
    }
  }
  opened.config.input.warn_if_crop_drops_most(data, opened.shape);
  refuse_as_a_run(opened, report.bad_record_count());
}

}  // namespace

ExitStatus check_data(const config::CheckConfig& config, const Process& process) {
  const std::unique_ptr<CheckReport> report =
      config.prints_json ? make_json_check_report() : make_text_check_report();
  const bool prints = process.launcher.rank == 0;
  try {
    check_and_report(config, process, *report);
  } catch (const Error& error) {
    if (prints) report->finish(error.what());
    throw;
  }
  if (prints) report->finish(std::nullopt);
  return ExitStatus::done;
}

}  // namespace trainerd::cli
