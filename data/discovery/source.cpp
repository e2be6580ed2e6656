#include "data/discovery/source.h"

#include <set>

namespace trainerd::inline data {

std::string Source::key() const {
  return fmt::format("{} {}\n{}\n{}", static_cast<int>(kind), path.native(), class_folder.native(),
                     query.key());
}

bool has_split(const Sources& sources, std::initializer_list<Split> splits) {
  return std::ranges::find_first_of(sources, splits, {}, &Source::split) != sources.end();
}

void ScannedSource::resolve_splits() {
  std::set<Split> splits;
  for (const Label& label : scan.labels) splits.insert(label.split);
  const bool has_own_splits =
      splits.size() > 1 && (splits.contains(source.split) || !splits.contains(Split::unnamed) ||
                            (source.split == Split::training && !facts().splits_from.empty()));
  if (source.split == Split::unnamed || has_own_splits) return;
  for (Label& label : scan.labels) label.split = source.split;
  scan.table.splits_from.clear();
}

bool ScannedSource::provides(std::initializer_list<Split> splits) const {
  const bool is_list = facts().content == TableFacts::Content::list;
  return std::ranges::any_of(scan.labels, [&](const Label& label) {
    return (is_list || !label.is_missing()) && std::ranges::count(splits, label.split) > 0;
  });
}

bool Reading::provides(std::initializer_list<Split> splits) const {
  return std::ranges::any_of(parts, [&](const auto& part) { return part.provides(splits); });
}

void Reading::leave_unused(const std::string& path, std::string_view why) {
  unused.push_back({path, fmt::format("{} {}", path, why)});
}

void Reading::leave_part_unused(const std::string& path, std::string_view why) {
  leave_unused(path, why);
  unused.back().is_partly_used = true;
}

}  // namespace trainerd::inline data
