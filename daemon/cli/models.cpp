// `trainerd models` lists models with their size and cost, or with their tensors.

#include <fmt/format.h>

#include "base/text.h"
#include "daemon/cli/commands.h"
#include "daemon/cluster/schedulers.h"

namespace trainerd::cli {
namespace {

constexpr const char* kRow = "{:<30}{:>11}{:>9}{:>13}{:>10}{:>7}{:>11}\n";
constexpr const char* kTensorRow = "{:<30} {:<56} {}\n";

std::string tensor_rows_of(const cluster::RoleNeeds& needs) {
  std::string rows;
  for (const Parameter& tensor : needs.model.tensors) {
    if (!tensor.is_saved()) continue;
    rows += fmt::format(kTensorRow, needs.config.model_spec.name, tensor.name,
                        fmt::format("[{}]", fmt::join(tensor.dims, ",")));
  }
  return rows;
}

std::string row_of(const cluster::RoleNeeds& needs) {
  const Shape input = needs.model.input();
  return fmt::format(kRow, needs.config.model_spec.name,
                     fmt::format("{}x{}x{}", input.h, input.w, input.c), needs.config.classes,
                     fmt::group_digits(needs.model.parameter_count()),
                     fmt::format("{:.3g}", needs.model.training_flops() / 1e9),
                     needs.config.batch_size, format_bytes(needs.min_worker_bytes));
}

}  // namespace

void list_models(const config::ModelsConfig& config) {
  if (config.names_only) return print_result(join(zoo_names(), "\n") + "\n");
  std::string header = config.lists_tensors
                           ? fmt::format(kTensorRow, "Model", "Tensor", "Shape")
                           : fmt::format(kRow, "Model", "Input", "Classes", "Parameters", "GFLOPs",
                                         "Batch", "Memory");
  for (const config::Settings& model : config.models) {
    const cluster::RoleNeeds needs = cluster::RoleNeeds::of(model, 1, 0, train::kCpuProfile);
    const std::string rows = config.lists_tensors ? tensor_rows_of(needs) : row_of(needs);
    print_result(std::exchange(header, "") + rows);
  }
  if (config.lists_tensors) return;
  print_result(
      "\nGFLOPs are for the forward and backward pass on one image. Memory is for a CPU worker "
      "with plain SGD.\n");
}

}  // namespace trainerd::cli
