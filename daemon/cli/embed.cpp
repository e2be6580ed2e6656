// `trainerd embed` writes the features that a model's head would read, for search or clustering.

#include "base/checksum.h"
#include "base/console.h"
#include "base/json.h"
#include "base/task_progress.h"
#include "daemon/cli/commands.h"
#include "daemon/cli/image_files.h"
#include "daemon/launch/machine.h"
#include "daemon/train/features.h"

namespace trainerd::cli {
namespace {

// This is version 1.0 of NumPy's format, whose header is padded to a multiple of 64 bytes.
void write_npy(const Path& path, std::span<const float> values, Index width) {
  constexpr Index kPreambleBytes = 10;
  std::string header =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}",
                  std::ssize(values) / width, width);
  header.resize(round_up(kPreambleBytes + std::ssize(header) + 1, 64) - kPreambleBytes - 1, ' ');
  header += '\n';
  const std::array<std::uint8_t, kPreambleBytes> preamble{
      0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, static_cast<std::uint8_t>(header.size()), 0};
  AtomicFile file(path);
  file.file().write(bytes_of(preamble));
  file.file().write(header);
  file.file().write(std::as_bytes(values));
  file.publish();
}

}  // namespace

void embed(const config::EmbedConfig& config) {
  const auto images = std::make_shared<ImageFiles>(config.images);
  check_output(config.output);
  const TrainedModel trained(config.model, TrainedModel::Backbone::gives_features);
  if (std::error_code ignored; equivalent(config.output, trained.path, ignored))
    throw BadInput("{} is where the weights come from. Choose another file",
                   config.output.string());
  images->prepare_for(trained);
  const Index width = trained.model.feature_count();
  if (const Index bytes = images->size() * width * kFloatBytes;
      bytes > launch::free_memory_bytes() / 2) {
    throw BadInput(
        "the features of {} need {}, which is over half of the free memory. Embed them in parts",
        count_of(images->size(), "image"), format_bytes(bytes));
  }
  std::vector<float> features;
  features.reserve(images->size() * width);
  std::vector<std::string> ids;
  const InferenceDevice device(trained.config);
  TaskProgress progress("embedding", images->size());
  const std::vector<BadSample> bad =
      trained.run(device.backend(),
                  {images, train::evenly_spaced_samples(*images, images->size()), trained.input(),
                   trained.model.features(), config.averages_flips},
                  [&](Index sample, std::span<const float> own) {
                    features.insert(features.end(), own.begin(), own.end());
                    ids.push_back(printable(images->id_of(sample)));
                    progress.show(sample);
                  });
  progress.clear();
  if (ids.empty()) images->report(bad);

  const Path list = Path(config.output).replace_extension(".files.txt");
  write_atomically(list, join(ids, "\n") + "\n");
  if (config.is_npy) {
    write_npy(config.output, features, width);
  } else {
    const TensorView tensor{"features", {std::ssize(ids), width}, bytes_of(features)};
    write_safetensors(config.output, {&tensor, 1},
                      {{"format_version", "1"}, {"files", json_strings(ids)}});
  }
  print_now(
      fmt::format("The features of {}, {} in each row, are in {}. The rows' names are in {}\n",
                  count_of(std::ssize(ids), "image"), width, printable(config.output.native()),
                  printable(list.native())));
  images->report(bad);
}

}  // namespace trainerd::cli
