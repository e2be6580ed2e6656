#include "base/log.h"
#include "base/progress.h"
#include "base/text.h"
#include "daemon/data_commands/commands.h"
#include "daemon/job/opening.h"
#include "daemon/report/console.h"
#include "data/inspect.h"

namespace trainerd {
namespace {

constexpr Index kSliceSize = 256;

// Prints the bad ones, and returns the number of good samples in each class.
std::vector<Index> decode_all(const OpenedData& opened, const SharedDataset& split,
                              const char* name, Index& bad_count) {
  std::vector<Index> counts(opened.data.classes.size());
  if (!split) return counts;
  Progress progress(fmt::format("checking the {} images", name), split->size());
  inspect(split, validation_itinerary(*split, {kSliceSize}), opened.input.read_ahead_bytes,
          [&](const ReadAhead::Slice& slice) {
            for (std::size_t n = 0; n < slice.images.size(); ++n) {
              const Index sample = slice.request.samples[n];
              if (slice.images[n].fault.empty()) {
                ++counts[split->label(sample)];
                continue;
              }
              ++bad_count;
              progress.clear();
              print_now(fmt::format("Bad: {} {}\n", printable(split->name_of(sample)),
                                    slice.images[n].fault));
            }
            progress.show(slice.request.samples.back());
          });
  return counts;
}

void print_classes(const ClassMap& classes, const std::vector<Index>& training,
                   const std::vector<Index>& validation) {
  print_now("Training  Validation  Class\n");
  Index all_training = 0;
  Index all_validation = 0;
  for (Index i = 0; i < classes.size(); ++i) {
    print_now(fmt::format("{:>8}  {:>10}  {}\n", training[i], validation[i],
                          printable(classes.names[i])));
    all_training += training[i];
    all_validation += validation[i];
  }
  const std::vector<Index>& main = all_training > 0 ? training : validation;
  const auto [fewest, most] = std::minmax_element(main.begin(), main.end());
  print_now(fmt::format("Training:    {}\nValidation:  {}\nClasses:     {}, of {} to {}\n",
                        count_of(all_training, "image"), count_of(all_validation, "image"),
                        classes.size(), *fewest, count_of(*most, "image")));
}

// A grid of the first slice of a run.
std::string draw_sheet(const OpenedData& opened) {
  constexpr Index kGap = 2;
  constexpr Index kMostSide = 2048;
  const SharedDataset& data = opened.data.training ? opened.data.training : opened.data.validation;
  const ImageShape tile = opened.shape;
  const Index columns = std::clamp<Index>(kMostSide / std::max(tile.width, tile.height), 1, 8);
  const Index wanted = columns * columns;
  std::vector<std::uint8_t> pixels(wanted * tile.size());
  std::vector<Target> targets(wanted);
  std::vector<BadSample> ignored;
  const Index count =
      Loader(data, training_itinerary(*data, wanted, {wanted}, opened.input.seed, {}, 1),
             opened.input.for_training(opened.data, tile))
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

void write_sheet(const OpenedData& opened) {
  const Path path = absolute_path(opened.settings.text("sheet"));
  const std::string png = draw_sheet(opened);
  try {
    write_atomically(path, png);
    print_now(fmt::format("Sheet:       {}\n", path.string()));
  } catch (const Failure& failure) {
    if (opened.settings.has("sheet")) throw;
    log_warning(fmt::format("there is no sheet of samples: {}. --sheet names another file",
                            failure.what()));
  }
}

}  // namespace

void check_data(const OpenedData& opened) {
  const Data& data = opened.data;
  print_now(fmt::format(
      "Data:        {}\nFormat:      {}\nInput:       {}x{}x{}, --crop={} --flip={}\n",
      opened.settings.text("data_dir"), data.format, opened.shape.width, opened.shape.height,
      opened.shape.channels, opened.settings.text("crop"), opened.settings.text("flip")));
  for (const std::string& flaw : data.flaws) print_now(fmt::format("Bad: {}\n", printable(flaw)));
  Index bad_count = std::ssize(data.flaws);
  const std::vector<Index> training = decode_all(opened, data.training, "training", bad_count);
  const std::vector<Index> validation =
      decode_all(opened, data.validation, "validation", bad_count);
  print_classes(data.classes, training, validation);
  print_now(fmt::format("Bad records: {}\n", bad_count));
  write_sheet(opened);
  warn_of_odd_classes(data, opened.input.balances_classes);
  if (bad_count <= opened.input.most_bad_records.value_or(0)) return;
  throw BadInput("the data has {}. A run skips up to {}", count_of(bad_count, "bad record"),
                 opened.input.bad_record_limit(data));
}

}  // namespace trainerd
