#include "daemon/cluster/slurm_partition.h"

#include <algorithm>

#include "base/child.h"
#include "base/text.h"

namespace trainerd::cluster {
namespace {

void include_node(std::optional<NodeShape>& smallest, const NodeShape& node) {
  const NodeShape before = smallest.value_or(node);
  smallest = {std::min(before.cpus, node.cpus), std::max(before.cpus_per_core, node.cpus_per_core),
              std::min(before.gpus, node.gpus)};
}

}  // namespace

Index gpus_in(const std::string& resources) {
  Index gpus = 0;
  for (const std::string& resource : split(resources, ',')) {
    const std::string plain = resource.substr(0, resource.find('('));
    if (split(plain, ':')[0] == "gpu")
      gpus += parse_number<Index>(split(plain, ':').back()).value_or(1);
  }
  return gpus;
}

PartitionShape PartitionShape::of(const std::string& partitions) {
  const std::vector<std::string> names = split(partitions, ',');
  const std::string table =
      output_of({"sinfo", "--all", "--noheader", "--exact", "--format=%P %c %G %X %Y"}, 30)
          .value_or("");
  PartitionShape shape;
  for (const std::string& line : split(table, '\n')) {
    std::vector<std::string> cells = split(line, ' ');
    if (cells.size() < 3) continue;
    cells.resize(5);
    const bool is_default = cells[0].ends_with('*');
    if (is_default) cells[0].pop_back();
    if (partitions.empty() ? !is_default : std::ranges::count(names, cells[0]) == 0) continue;
    const auto number = [&](int cell) { return parse_number<Index>(cells[cell]).value_or(0); };
    const Index cores = number(3) * number(4);
    const NodeShape node{number(1), cores > 0 ? std::max<Index>(number(1) / cores, 1) : 1,
                         gpus_in(cells[2])};
    include_node(shape.any_node, node);
    if (node.gpus > 0) include_node(shape.gpu_node, node);
    shape.has_nodes_without_gpus |= node.gpus == 0;
  }
  return shape;
}

}  // namespace trainerd::cluster
