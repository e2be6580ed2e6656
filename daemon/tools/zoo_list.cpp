#include "base/text.h"
#include "daemon/cluster/needs.h"
#include "daemon/job/design.h"
#include "daemon/report/console.h"
#include "daemon/tools/tools.h"
#include "data/synthetic.h"

namespace trainerd {
namespace {

std::string with_commas(Index number) {
  std::string digits = std::to_string(number);
  for (Index at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, 1, ',');
  return digits;
}

constexpr const char* kRow = "{:<16}{:>11}{:>9}{:>13}{:>10}{:>7}{:>11}\n";

std::string row_of(const Settings& settings) {
  const Design design = design_in(settings);
  const Index side =
      std::max(settings.has("image_size") ? settings.integer("image_size") : design.input.h,
               design.smallest_side);
  const Index classes =
      make_synthetic_data(design.home_dataset, {}, settings.integer("num_classes"), 0)
          .classes.size();
  const Model model = model_in(settings, {1, design.input.c, side, side}, classes);
  return fmt::format(
      kRow, design.name, fmt::format("{0}x{0}x{1}", side, design.input.c), classes,
      with_commas(model.parameter_count()), fmt::format("{:.3g}", model.training_flops() / 1e9),
      settings.has("batch_size") ? settings.integer("batch_size") : design.batch_size,
      format_bytes(RoleNeeds::of(settings, 1, false).least_worker_bytes));
}

}  // namespace

void list_models(const Command& command) {
  if (command.given.boolean("names")) return print_now(join(zoo_names(), "\n") + "\n");
  std::string header =
      fmt::format(kRow, "Model", "Input", "Classes", "Parameters", "GFLOPs", "Batch", "Memory");
  for (const std::string& name : command.operands.empty() ? zoo_names() : command.operands) {
    Settings settings = command.given;
    settings.set("model", name);
    const std::string row = row_of(with_model_file(settings));
    print_now(std::exchange(header, "") + row);
  }
  print_now(
      "\nGFLOPs train on one image, forward and backward. Memory is a CPU worker's, with plain "
      "SGD.\n");
}

}  // namespace trainerd
