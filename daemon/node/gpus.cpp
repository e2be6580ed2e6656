#include "daemon/node/gpus.h"

#include "base/child.h"
#include "base/host.h"
#include "base/text.h"

namespace trainerd::node {
namespace {

// A container hides other users' processes, but not their memory. A desktop uses less than this.
constexpr Index kBusyMib = 1024;

std::optional<std::string> ask(const std::string& query) {
  return output_of({"nvidia-smi", query, "--format=csv,noheader,nounits"}, 20);
}

bool is_visible(std::string_view index, std::string_view uuid) {
  const std::optional<std::string> visible = environment("CUDA_VISIBLE_DEVICES");
  const std::vector<std::string> names = split(visible.value_or(""), ',');
  return !visible || std::ranges::any_of(names, [&](const std::string& name) {
    return trim(name) == index || (name.starts_with("GPU-") && uuid.starts_with(name));
  });
}

}  // namespace

std::vector<NodeGpu> query_gpus() {
  const std::string table = ask("--query-gpu=index,uuid,memory.used").value_or("");
  if (table.empty()) return {};
  const std::optional<std::string> in_use = ask("--query-compute-apps=gpu_uuid");
  std::vector<NodeGpu> gpus;
  for (const std::string& line : split(table, '\n')) {
    const std::vector<std::string> cells = split(line, ',');
    if (cells.size() != 3 || !is_visible(trim(cells[0]), trim(cells[1]))) continue;
    const std::string uuid(trim(cells[1]));
    gpus.push_back({uuid, !in_use || in_use->find(uuid) != std::string::npos ||
                              parse_number<Index>(trim(cells[2])).value_or(0) > kBusyMib});
  }
  return gpus;
}

}  // namespace trainerd::node
