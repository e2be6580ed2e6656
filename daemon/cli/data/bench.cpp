// `trainerd data bench` times the data loader without a model.

#include "base/log.h"
#include "base/stopwatch.h"
#include "base/task_progress.h"
#include "base/text.h"
#include "comm/collectives.h"
#include "daemon/cli/data/opened_data.h"
#include "daemon/launch/signals.h"
#include "daemon/report/console.h"
#include "data/image/input_transform.h"

namespace trainerd::cli {
namespace {

struct Timing {
  double images = 0;
  double seconds = 0;
};

// The timing includes the conversion to the floats that a model on the CPU takes.
Timing time_loader(const OpenedData& opened, SliceShare share, Index global_batch_size,
                   Range timed_steps) {
  const SharedDataset& data = opened.main_split();
  Loader loader(data,
                training_sampler(*data, global_batch_size, share, opened.config.input.seed, {},
                                 timed_steps.end),
                opened.config.input.for_training(opened.data, opened.shape));
  const Index slice_size = std::min(share.slice_size, data->size());
  std::vector<std::uint8_t> pixels(slice_size * opened.shape.size());
  std::vector<Target> targets(slice_size);
  InputTransform transform(
      {opened.shape, opened.shape, slice_size, PixelScaling::uniform(1 / 127.5F, -1)});
  BadRecords bad_records(opened.data.index_errors);

  const Epochs epochs{data->size(), global_batch_size};
  TaskProgress progress("loading", timed_steps.end);
  Stopwatch stopwatch;
  Timing timing;
  for (Position at; at.step < timed_steps.end; at = epochs.after(at)) {
    if (at.step == timed_steps.begin) stopwatch.lap();
    std::vector<BadSample> bad;
    for (const Range slice : share.slices_of(epochs.batch_at(at).size())) {
      transform.apply(pixels.data(), loader.load(pixels, targets, bad));
      if (at.step >= timed_steps.begin) timing.images += static_cast<double>(slice.size());
    }
    if (!bad.empty()) progress.clear();
    bad_records.add(bad);
    progress.show(at.step);
  }
  timing.seconds = stopwatch.seconds();
  return timing;
}

}  // namespace

ExitStatus bench_data(const config::BenchConfig& config, const Process& process) {
  const OpenedData opened(config.data, process);
  launch::release_stop_signals();
  Exchange& exchange = process.rendezvous.exchange();
  const Index global_batch_size = config.global_batch_size > 0
                                      ? config.global_batch_size
                                      : config.data.batch_size * exchange.size();
  const Epochs epochs{opened.data.main().size(), global_batch_size};
  const Index steps = config.epochs ? epochs.steps_until({}, *config.epochs) : config.steps;
  if (opened.config.input.decodes_on_gpu)
    log_warning("this times decoding on the CPU, although --decode=gpu is given");
  if (exchange.is_chief()) {
    print_now(fmt::format("{}: {} in {}, to {}x{} with --crop={}\n{} of {} on {} with {}\n",
                          printable(opened.data.name), count_of(epochs.samples, "image"),
                          opened.data.format, opened.shape.height, opened.shape.width,
                          opened.config.input.crop_name, count_of(steps, "step"), global_batch_size,
                          count_of(exchange.size(), "worker"), count_of(opened.threads, "thread")));
  }
  Timing own;
  with_shared_errors(exchange, [&] {
    own = time_loader(opened, {config.data.batch_size, exchange.rank(), exchange.size()},
                      global_batch_size, {config.warmup_steps, config.warmup_steps + steps});
  });
  Timing all;
  for (const Timing& other : all_gather(exchange, own)) {
    all = {all.images + other.images, std::max(all.seconds, other.seconds)};
  }
  if (exchange.is_chief()) print_now(report::total_line(all.images / all.seconds));
  return ExitStatus::done;
}

}  // namespace trainerd::cli
