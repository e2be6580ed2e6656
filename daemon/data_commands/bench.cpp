#include <limits>

#include "base/log.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "comm/agree.h"
#include "daemon/data_commands/commands.h"
#include "daemon/report/console.h"
#include "data/image/planes.h"

namespace trainerd {
namespace {

constexpr Index kDefaultSteps = 100;
constexpr Index kDefaultWarmupSteps = 10;

struct Timing {
  double images = 0;
  double seconds = 0;
};

// As far as the floats that a model on the processor gets.
Timing time_loader(const OpenedData& opened, SliceShare share, Index global_batch_size,
                   Range timed_steps) {
  const SharedDataset& data = opened.data.training ? opened.data.training : opened.data.validation;
  Loader loader(
      data,
      training_itinerary(*data, global_batch_size, share, opened.input.seed, {}, timed_steps.end),
      opened.input.for_training(opened.data, opened.shape));
  const Index most = std::min(share.slice_size, data->size());
  std::vector<std::uint8_t> pixels(most * opened.shape.size());
  std::vector<Target> targets(most);
  Planes planes({opened.shape, opened.shape, most, PixelScaling::uniform(1 / 127.5F, -1)});
  BadRecords bad_records(opened.data.flaws);

  const Epochs epochs{data->size(), global_batch_size};
  Progress progress("loading", timed_steps.end);
  Stopwatch stopwatch;
  Timing timing;
  for (Position at; at.step < timed_steps.end; at = epochs.after(at)) {
    if (at.step == timed_steps.begin) stopwatch.lap();
    std::vector<BadSample> bad;
    for (const Range slice : share.slices_of(epochs.batch_at(at).size())) {
      planes.of(pixels.data(), loader.load(pixels, targets, bad));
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

void bench_data(const OpenedData& opened, Exchange& exchange, int threads) {
  const Settings& s = opened.settings;
  const auto given_or = [&](const char* flag, Index fallback) {
    return s.has(flag) ? s.integer(flag) : fallback;
  };
  const Index global_batch_size =
      given_or("global_batch_size", opened.batch_size * exchange.size());
  const Index warmup =
      given_or("num_warmup_batches", s.has("num_epochs") ? 0 : kDefaultWarmupSteps);
  const Epochs epochs{opened.data.main().size(), global_batch_size};
  const Index steps = s.has("num_epochs") ? epochs.steps_until({}, s.real("num_epochs"))
                                          : given_or("num_batches", kDefaultSteps);
  if (opened.input.decodes_on_gpu)
    log_warning("this times the processor's decoding, not the GPU's");
  if (exchange.is_chief()) {
    print_now(fmt::format("{}: {} in {}, to {}x{} with --crop={}\n{} of {} on {} with {}\n",
                          printable(opened.data.name), count_of(epochs.samples, "image"),
                          opened.data.format, opened.shape.width, opened.shape.height,
                          s.text("crop"), count_of(steps, "step"), global_batch_size,
                          count_of(exchange.size(), "worker"), count_of(threads, "thread")));
  }
  Timing own;
  together(exchange, [&] {
    own = time_loader(opened, {opened.batch_size, exchange.rank(), exchange.size()},
                      global_batch_size, {warmup, warmup + steps});
  });
  Timing all;
  for (const Timing& other : gather(exchange, own)) {
    all = {all.images + other.images, std::max(all.seconds, other.seconds)};
  }
  if (exchange.is_chief()) print_now(total_line(all.images / all.seconds));
}

}  // namespace trainerd
