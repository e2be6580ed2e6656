// `trainerd export` writes trained weights as an ONNX or a safetensors file.

#include <fmt/ranges.h>

#include "base/console.h"
#include "base/text.h"
#include "daemon/cli/commands.h"
#include "daemon/cli/trained_model.h"
#include "models/io/onnx.h"

namespace trainerd::cli {
namespace {

std::string decoding_steps(const PixelOptions& pixels, ImageShape input) {
  std::string steps = "Turn the image upright by its EXIF. ";
  if (pixels.range) {
    steps += fmt::format(
        "If it has 16 bits, scale the values from {} to {} to those from 0 to 255, and clip the "
        "rest. ",
        pixels.range->first, pixels.range->second);
  }
  if (pixels.background) {
    steps += fmt::format("If it has transparency, put it on the RGB colour ({}). ",
                         fmt::join(*pixels.background, ", "));
  }
  return steps + fmt::format("Make it {}.", input.channels == 1 ? "grey" : "RGB");
}

std::string resizing_steps(const LoaderOptions& options) {
  std::string size = fmt::format("{}x{}", options.shape.height, options.shape.width);
  if (options.shape.height != options.shape.width) size += " (height x width)";
  const bool is_letterbox = options.crop_mode == CropMode::letterbox;
  std::string steps = fmt::format(
      "Take {}{}. Resize it to {}{}, {} with antialiasing.",
      keeps_whole_image(options.crop_mode)
          ? "the whole image"
          : "the largest centred region with the aspect of " + size,
      options.center_crop_fraction == 1
          ? ""
          : fmt::format(", and of that the middle {:g} of each side", options.center_crop_fraction),
      is_letterbox ? "fit within " : "", size,
      options.interpolation == Interpolation::bicubic ? "bicubic" : "bilinear");
  if (!is_letterbox) return steps;
  return steps + fmt::format(
                     " Keep its aspect ratio, and centre it on the RGB colour ({}), as Pillow's "
                     "ImageOps.pad does.",
                     fmt::join(std::span(options.letterbox_color).first(3), ", "));
}

// The ONNX graph starts from pixels of the model's size, so its user must do these steps first.
std::string preprocessing_of(const TrainedModel& trained) {
  const config::InputOptions& options = trained.config.input;
  return fmt::format(
      "{} {} The graph takes those bytes as [batch, height, width, channels], and scales them "
      "itself.",
      decoding_steps(options.data.pixels, trained.input()),
      resizing_steps(options.for_validation(trained.input())));
}

}  // namespace

void export_model(const config::ExportConfig& config) {
  const Path& output = config.output;
  check_output(output);
  using enum TrainedModel::Backbone;
  const TrainedModel trained(config.model, config.is_onnx ? gives_features : refused);
  std::error_code ignored;
  if (equivalent(output, trained.path, ignored))
    throw BadInput("{} is where the weights come from. Choose another file", output.string());
  const PixelScaling& scaling = trained.config.model_spec.scaling;
  Metadata metadata =
      config::WeightsMetadata{trained.settings, trained.classes, trained.model.input()}
          .to_metadata();
  if (config.is_onnx) {
    metadata["preprocessing"] = preprocessing_of(trained);
    write_atomically(output, as_onnx(trained.model, trained.state,
                                     {scaling, trained.classes.task, config.gives_features},
                                     describe_weights(trained.model, scaling, metadata)));
  } else {
    write_weights(output, trained.model, trained.state, scaling, metadata);
  }
  print_now(fmt::format("{} of {} {}, from {}, is in {}\n", trained.model.name,
                        trained.classes.size(),
                        !trained.has_classifier                    ? "features"
                        : trained.classes.task.is_classification() ? "classes"
                                                                   : "outputs",
                        printable(trained.path.native()), printable(output.native())));
}

}  // namespace trainerd::cli
