#include "data/discovery/split_lists.h"

#include <array>
#include <unordered_map>
#include <unordered_set>

#include "base/text.h"

namespace trainerd::inline data {
namespace {

// `split_for` takes a record and its present split.
template <class Function>
void move_records(Scan& scan, const Function& split_for) {
  std::map<std::pair<Index, Split>, Index> ids;
  std::vector<Label> labels;
  for (Record& record : scan.records) {
    const Label& label = scan.labels[record.label];
    const Split split = split_for(record, label.split);
    const auto [id, is_new] =
        ids.try_emplace({static_cast<Index>(record.label), split}, std::ssize(labels));
    if (is_new) labels.push_back({label.number, label.name, split, label.group});
    record.label = id->second;
  }
  if (std::ssize(labels) > Record::kMaxLabels)
    throw BadInput("the data has more than {} different labels", Record::kMaxLabels);
  scan.labels = std::move(labels);
}

// A TableReach compares folders only, so that most starts need not compare any file names.
class TableReach {
 public:
  explicit TableReach(const ScannedSource& table) : root_(table.root) {
    for (const TableFacts::Folder& folder : table.facts().folders) {
      if (folder.listed > 0) folders_.insert(folder.path);
    }
  }

  bool may_share_images_with(const ScannedSource& other) const {
    if (!other.scan.is_of_files()) return false;
    return root_ != other.root ||
           std::ranges::any_of(other.scan.dependencies, [&](const auto& dependency) {
             return folders_.contains(dependency.first);
           });
  }

 private:
  Path root_;
  std::unordered_set<std::string_view> folders_;
};

bool is_about(const ScannedSource& list, const Reading& reading) {
  const TableReach reach(list);
  std::unordered_set<std::string_view> paths;
  const auto has_listed_images = [&](const ScannedSource& part) {
    if (!reach.may_share_images_with(part)) return false;
    if (paths.empty()) {
      for (const Record& record : list.scan.records) paths.insert(list.scan.path_of(record));
    }
    return std::ranges::any_of(part.scan.records, [&](const Record& record) {
      return paths.contains(part.scan.path_of(record));
    });
  };
  return std::ranges::any_of(reading.parts, has_listed_images);
}

}  // namespace

void apply_split_lists(Reading& reading, const std::vector<ScannedSource>& lists) {
  struct Claim {
    Split split;
    const ScannedSource* list;
  };
  std::unordered_map<std::string_view, Claim> claims;
  for (const ScannedSource& list : lists) {
    if (!is_about(list, reading)) {
      reading.leave_unused(list.name(),
                           "is ignored, because it has no column of labels, and nothing else "
                           "labels its images");
      continue;
    }
    for (const std::string& note : list.scan.notes) reading.leave_part_unused(list.name(), note);
    for (const ScanError& error : list.scan.errors)
      reading.leave_part_unused(list.name(),
                                fmt::format("at {} {}", error.location, error.message));
    for (const Record& record : list.scan.records) {
      const Split split = list.scan.labels[record.label].split;
      if (!reading.listed_in.contains(split)) reading.listed_in[split] = list.name();
      const Claim& claim =
          claims.try_emplace(list.scan.path_of(record), split, &list).first->second;
      if (claim.split == split) continue;
      throw BadInput(
          "{} and {} put {} into different splits. Correct them, or name the data with "
          "--train_data and --validation_data",
          claim.list->name(), list.name(), list.scan.path_of(record));
    }
  }
  if (claims.empty()) return;
  for (ScannedSource& part : reading.parts) {
    if (!part.scan.is_of_files()) continue;
    move_records(part.scan, [&](const Record& record, Split own) {
      const auto claim = claims.find(part.scan.path_of(record));
      if (claim != claims.end()) return claim->second.split;
      const bool has_list =
          reading.listed_in.contains(own == Split::unnamed ? Split::training : own);
      return has_list ? Split::unused : own;
    });
  }
}

void remove_validation_from_training(Reading& reading) {
  for (const ScannedSource& table : reading.parts) {
    if (table.source.kind != Source::Kind::table ||
        table.provides({Split::training, Split::unnamed}))
      continue;
    const TableReach reach(table);
    std::unordered_set<std::string> paths;
    for (ScannedSource& part : reading.parts) {
      // Class folders under train/ also give way, since a table outranks them.
      const bool gives_way = part.source.split == Split::unnamed
                                 ? part.facts().splits_from.empty()
                                 : part.source.kind == Source::Kind::class_folder;
      if (!gives_way || !part.provides({Split::training, Split::unnamed})) continue;
      if (!reach.may_share_images_with(part)) continue;
      const auto key = [&](const ScannedSource& owner, const Record& record) {
        const std::string_view path = owner.scan.path_of(record);
        return path.starts_with('/') ? std::string(path)
                                     : owner.root.native() + '/' + std::string(path);
      };
      if (paths.empty()) {
        for (const Record& record : table.scan.records) paths.insert(key(table, record));
      }
      std::erase_if(part.scan.records,
                    [&](const Record& record) { return paths.contains(key(part, record)); });
      move_records(part.scan, [](const Record& /*record*/, Split own) { return own; });
    }
  }
}

void assign_role(Reading& reading, Split role, bool keeps_validation) {
  using enum Split;
  const auto order = role == training ? std::array{training, unnamed, validation, test}
                                      : std::array{validation, test, unnamed, training};
  const auto* main = std::ranges::find_if(order, [&](Split s) { return reading.provides({s}); });
  if (main == order.end()) return;
  keeps_validation = keeps_validation && *main <= training;
  const auto assigned = [&](Split own) {
    return own == *main ? role : keeps_validation && own > training ? own : unused;
  };
  for (ScannedSource& part : reading.parts) {
    for (Label& label : part.scan.labels) label.split = assigned(label.split);
    const bool is_whole = part.source.split == unnamed && role == training;
    if (!is_whole) part.source.split = part.provides({role}) ? role : assigned(part.source.split);
  }
  std::map<Split, std::string> lists;
  for (const auto& [split, list] : reading.listed_in) lists[assigned(split)] = list;
  reading.listed_in = std::move(lists);
}

}  // namespace trainerd::inline data
