#include "daemon/tools/tools.h"

#include <unistd.h>

#include "base/text.h"
#include "daemon/folder/train_folder.h"
#include "daemon/launch/signals.h"
#include "daemon/report/console.h"
#include "daemon/weights/trained_model.h"

namespace trainerd {
namespace {

constexpr std::size_t kAnyNumber = std::size_t{1} << 30;

Settings::Filter flags(const std::vector<std::string_view>& names,
                       bool (*more)(const Flag&) = nullptr) {
  return [=](const Flag& flag) {
    return std::ranges::count(names, flag.name) > 0 || (more != nullptr && more(flag));
  };
}

}  // namespace

std::vector<Tool> tools() {
  return {
      {"models",
       {"trainerd models [MODEL...]",
        "Lists the zoo, or the given models and model files, with their size and cost.",
        "Example:\n  trainerd models resnet50 my_net.pbtxt --batch_size 128",
        flags({"names", "batch_size", "image_size", "num_classes"}), kAnyNumber},
       list_models},
      {"predict",
       {"trainerd predict WEIGHTS IMAGE_OR_FOLDER...",
        "Gives the likeliest classes of images. WEIGHTS is a train folder, a safetensors file or "
        "an hf: name.",
        "Example:\n  trainerd predict runs/pets new_photos --checkpoint best --format csv",
        flags({"top", "format", "num_intra_threads"}, describes_trained_model), kAnyNumber},
       predict},
      {"export",
       {"trainerd export WEIGHTS [OUTPUT]",
        "Writes trained weights as .onnx or .safetensors, with the class names and the "
        "preprocessing.",
        "Example:\n  trainerd export runs/pets pets.onnx --checkpoint best",
        flags({"output"}, describes_trained_model), 2},
       export_model},
      {"report",
       {"trainerd report TRAIN_DIR...",
        "Draws one run or several as a single HTML page, by default report.html.",
        "Example:\n  trainerd report runs/a runs/b --output comparison.html",
        flags({"output", "checkpoint", "data_dir", "max_images", "num_intra_threads"}), kAnyNumber},
       write_report},
      {"doctor",
       {"trainerd doctor",
        "Checks this host, or --hosts, and gives a remedy for each finding. It takes a run's "
        "flags, and exits 1 if that run could not start.",
        "Example:\n  trainerd doctor --hosts a,b --model resnet50 --data_dir /nfs/imagenet "
        "--train_dir /nfs/run",
        is_for_training},
       run_doctor},
      {"examine", {"trainerd examine", "", "", flags({})}, answer_doctor},
      {"manual", {"trainerd manual", "", "", flags({})}, print_manual},
  };
}

std::optional<ExitStatus> run_tool(const Launcher& launcher, const std::string& name,
                                   const std::vector<std::string>& words) {
  for (const Tool& tool : tools()) {
    if (name != tool.name) continue;
    release_stop_signals();
    if (launcher.rank != 0 && name != "doctor") return ExitStatus::done;
    const Command command = parse_command_line(words, tool.usage);
    command.answer.empty() ? tool.run(command) : print_now(command.answer);
    return ExitStatus::done;
  }
  return std::nullopt;
}

Settings with_weights_from(Command& command) {
  Settings given = command.given;
  if (given.has("init_weights")) return given;
  if (command.operands.empty() || command.operands[0].empty()) {
    throw BadInput(
        "name the weights: a train folder, a safetensors file, or a name like "
        "hf:timm/resnet18.a1_in1k");
  }
  given.set("init_weights", command.operands[0]);
  command.operands.erase(command.operands.begin());
  return given;
}

void check_output(const Path& file) {
  const Path folder = file.parent_path();
  if (access(folder.c_str(), W_OK | X_OK) != 0)
    throw BadInput("cannot write in {}: {}", folder.string(), system_error_text());
  const bool is_among_checkpoints = folder.filename() == "checkpoints";
  const TrainFolder run(is_among_checkpoints ? folder.parent_path() : folder);
  std::error_code ignored;
  if (exists(run.metrics(), ignored) &&
      (is_among_checkpoints || file == run.weights() || file == run.best_weights())) {
    throw BadInput("{} belongs to the run in that folder. Choose another file", file.string());
  }
}

}  // namespace trainerd
