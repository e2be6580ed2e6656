#include "base/text.h"
#include "daemon/report/console.h"
#include "daemon/tools/tools.h"
#include "daemon/weights/trained_model.h"
#include "models/onnx.h"

namespace trainerd {
namespace {

// What the graph cannot do, since it begins with pixels of the model's size.
std::string preprocessing_of(const TrainedModel& trained) {
  const ImageShape input = trained.input();
  const double share =
      trained.settings.has("eval_crop_fraction") ? trained.settings.real("eval_crop_fraction") : 1;
  return fmt::format(
      "Turn the image upright by its EXIF, and make it {}. Take the largest centred region with "
      "the aspect of {}x{}, and of that the middle {:g} of each side. "
      "Resize it to {}x{}, bilinear with antialiasing. The graph takes those bytes as [batch, "
      "height, width, channels], and scales them itself.",
      input.channels == 1 ? "grey" : "RGB", input.width, input.height, share, input.width,
      input.height);
}

}  // namespace

void export_model(const Command& command) {
  Command rest = command;
  Settings given = with_weights_from(rest);
  if (rest.operands.size() + (given.has("output") ? 1 : 0) != 1)
    throw BadInput("name one file to write, such as model.onnx");
  if (!given.has("output")) given.set("output", rest.operands[0]);
  const Path output = given.text("output");
  const std::string ending = lower_case(output.extension().native());
  if (!is_among(ending, {".onnx", ".safetensors"}))
    throw BadInput("{} ends in neither .onnx nor .safetensors", output.string());

  check_output(output);
  const TrainedModel trained(given);
  std::error_code ignored;
  if (equivalent(output, trained.path, ignored))
    throw BadInput("{} is where the weights come from. Choose another file", output.string());
  Metadata metadata = trained.facts().as_metadata();
  if (ending == ".onnx") {
    metadata["preprocessing"] = preprocessing_of(trained);
    write_atomically(output, as_onnx(trained.model, trained.state, trained.scaling,
                                     describe_weights(trained.model, trained.scaling, metadata)));
  } else {
    write_weights(output, trained.model, trained.state, trained.scaling, metadata);
  }
  print_now(fmt::format("{} of {} classes, from {}, is in {}\n", trained.model.name,
                        trained.classes.size(), trained.path.string(), output.string()));
}

}  // namespace trainerd
