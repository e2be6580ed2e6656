#include "data/discovery/precedence.h"

#include <set>
#include <unordered_map>

#include "base/text.h"
#include "data/formats/label_kinds.h"
#include "data/formats/name_pattern.h"

namespace trainerd::inline data {
namespace {

using Content = TableFacts::Content;

bool is_for(Split own, Split split) {
  return own == split || (split == Split::training && own == Split::unnamed);
}

const char* flag_for(Split split) {
  return split <= Split::training ? "--train_data" : "--validation_data";
}

// An Overlap says how the images of two tables relate.
struct Overlap {
  LabelComparison labels;
  Index shared = 0;

  Overlap(const Scan& ours, const Scan& theirs) {
    std::unordered_map<std::string_view, const Label*> by_path;
    for (const Record& record : theirs.records)
      by_path.emplace(theirs.path_of(record), &theirs.labels[record.label]);
    for (const Record& record : ours.records) {
      const auto other = by_path.find(ours.path_of(record));
      if (other == by_path.end()) continue;
      ++shared;
      labels.add(ours.labels[record.label].text(), other->second->text(), other->first);
    }
  }
};

// A Coverage says how much of a split's class folders some tables name.
struct Coverage {
  Index listed = 0;
  Index images = 0;  // This counts only the images in the folders that the tables reach.
  std::set<Path> reached;
  std::set<Path> classes;

  Coverage(std::span<const ScannedSource> tables, const Sources& sources, Split split) {
    for (const Source& source : sources) {
      if (source.kind == Source::Kind::class_folder && is_for(source.split, split))
        classes.insert(source.path);
    }
    std::set<std::string_view> counted;
    for (const ScannedSource& table : tables) {
      for (const TableFacts::Folder& folder : table.facts().folders) {
        Path above = folder.path;
        while (!classes.contains(above) && above.has_relative_path()) above = above.parent_path();
        if (folder.listed == 0 || !classes.contains(above)) continue;
        reached.insert(above);
        listed += folder.listed;
        if (counted.insert(folder.path).second) images += folder.images;
      }
    }
  }

  bool is_whole() const { return listed >= images && reached.size() == classes.size(); }
  bool is_small() const { return 2 * listed < images || 2 * reached.size() < classes.size(); }
};

bool leaves_out_images(const TableFacts& facts) {
  Index listed = 0;
  Index images = 0;
  for (const TableFacts::Folder& folder : facts.folders) {
    listed += folder.listed;
    images += folder.listed > 0 ? folder.images : 0;
  }
  return 10 * listed < 9 * images;
}

// A table of other facts about the same images gives way to one that clearly has labels.
bool outranks(const ScannedSource& sound, const ScannedSource& faulty) {
  const auto ours = table_rank(sound.source.path);
  const auto theirs = table_rank(faulty.source.path);
  return ours < theirs || (ours == theirs && sound.facts().has_certain_labels &&
                           faulty.facts().content == Content::list &&
                           sound.scan.records.size() >= faulty.scan.records.size());
}

// Tables such as train_1.csv and train_2.csv, or a metadata.csv in each subfolder, may be parts.
bool are_named_as_parts(const Path& a, const Path& b) {
  if (letters_of(a.filename().native()) != letters_of(b.filename().native())) return false;
  const Path above = a.parent_path();
  const Path beside = b.parent_path();
  return above == beside ||
         (above.parent_path() == beside.parent_path() &&
          (above.has_parent_path() || letters_of(above.native()) == letters_of(beside.native())));
}

}  // namespace

void Precedence::ignore(const ScannedSource& table, std::string_view why) {
  reading_.leave_unused(table.name(), fmt::format("is ignored, because {}", why));
}

bool Precedence::is_meant_as_labels(const ScannedSource& table) const {
  return table.facts().has_certain_labels || table.source.query.is_named_for_labels() ||
         table.facts().has_split_column() || flags_.label_from == "table";
}

const ScannedSource* Precedence::training_table() const {
  const auto table = std::ranges::find_if(reading_.parts, [](const ScannedSource& part) {
    return part.provides({Split::training, Split::unnamed});
  });
  return table == reading_.parts.end() ? nullptr : &*table;
}

std::string Precedence::training_heading() const {
  return training_table() == nullptr ? "" : training_table()->facts().label_heading;
}

bool Precedence::has_validation() const {
  return reading_.provides({Split::validation}) || has_split(folders_, {Split::validation}) ||
         std::ranges::any_of(lists_, [](const auto& l) { return l.provides({Split::validation}); });
}

void Precedence::choose_training(Tables tables) {
  Tables own;
  for (ScannedSource& table : tables) {
    const bool only_validates = table.provides({Split::validation, Split::test}) &&
                                !table.provides({Split::training, Split::unnamed});
    (only_validates ? later_ : own).push_back(std::move(table));
  }
  adopt(choose_labels(std::move(own), Split::training), Split::training);
}

void Precedence::choose_validation(Split split, Tables tables) {
  std::erase_if(later_, [&](ScannedSource& table) {
    if (!table.provides({split})) return false;
    tables.push_back(std::move(table));
    return true;
  });
  if (reading_.provides({split, Split::validation})) {
    for (const ScannedSource& table : tables)
      ignore(table, "another table has the validation split. --validation_data chooses the table");
    tables.clear();
  }
  adopt(choose_labels(std::move(tables), split), split);
}

Precedence::Tables Precedence::choose_labels(Tables tables, Split split) {
  Tables candidates;
  Tables faulty;
  for (ScannedSource& table : tables) {
    const TableFacts& facts = table.facts();
    if (facts.content == Content::other) {
      const std::string why =
          facts.problem.empty() ? "does not name any of the images" : facts.problem;
      if (table.source.query.is_named_by_flag) {
        throw BadInput(
            "{} {}. A row should look like 'cats/1.jpg,cat'. --path_column and --image_root say "
            "where the paths are and where they start",
            table.name(), why);
      }
      ignore(table, "it " + why);
    } else if (!facts.problem.empty()) {
      faulty.push_back(std::move(table));
    } else if (has_usable_labels(table, split)) {
      candidates.push_back(std::move(table));
    } else if (facts.content == Content::list || table.source.query.is_named_by_flag) {
      consider_list(std::move(table));
    }
  }

  // A table that cannot be read is never a reason to fall back on a lower source.
  const bool has_shards = std::ranges::count(folders_, Source::Kind::shard, &Source::kind) > 0;
  const bool is_overridden = flags_.label_from == "folder" || is_name_pattern(flags_.label_from);
  for (ScannedSource& table : faulty) {
    const TableFacts& facts = table.facts();
    const bool is_outranked = !candidates.empty() && outranks(candidates[0], table);
    const bool lacks_labels =
        facts.content == Content::list
            ? split == Split::test || (split == Split::validation && !training_heading().empty())
            : split == Split::test && facts.labels_from.empty();
    const bool has_no_rival = !layout_.has_classes && candidates.empty();
    const bool has_lost_labels =
        facts.content == Content::missing_images && !facts.labels_from.empty();
    const bool is_wanted =
        is_meant_as_labels(table) || ((has_no_rival || (has_lost_labels && candidates.empty())) &&
                                      !table.source.query.is_named_for_credits());
    const bool is_needed =
        is_wanted && !has_shards && !is_overridden && !is_outranked && !lacks_labels;
    if (is_needed || table.source.query.is_named_by_flag) {
      throw BadInput("{} {}{}", table.name(), facts.problem,
                     layout_.has_classes && split == Split::training && !folders_.empty()
                         ? fmt::format(". If folders such as '{}' are the classes, "
                                       "--label_from=folder ignores the table",
                                       folders_[0].class_folder.filename().string())
                         : "");
    }
    if (is_overridden && facts.content == Content::list && table.source.split != Split::unnamed) {
      consider_list(std::move(table));
    } else {
      ignore(table, lacks_labels && facts.content == Content::list ? "it has no column of labels"
                                                                   : "it " + facts.problem);
    }
  }

  Tables parts = best_of(std::move(candidates));
  if (parts.empty() || outranks_folders(parts[0], parts, split)) return parts;
  return {};
}

// This records why a table's column of labels is not to be trusted.
bool Precedence::has_usable_labels(const ScannedSource& table, Split split) {
  const TableFacts& facts = table.facts();
  const ScannedSource* training = training_table();
  if (facts.content == Content::list) {
    // Where a flag names a list, there are no class folders to fall back on but the list's own.
    const bool suits_training = training == nullptr || training->facts().content == Content::list;
    return !place_.is_folder && !facts.labels_from.empty() && suits_training &&
           flags_.label_column.empty() && flags_.label_from != "table";
  }
  const auto refuse = [&](const std::string& why) {
    if (table.source.query.is_named_by_flag)
      throw BadInput("{} cannot be used, because {}", table.name(), why);
    ignore(table, why);
    return false;
  };
  if (flags_.label_from == "folder" && split == Split::training)
    return refuse("--label_from=folder takes the labels from class folders");
  // A column that groups all the images in another way than the folders do is a second reading.
  const bool is_rival = facts.with_folders == Agreement::unrelated && facts.objection.empty() &&
                        table.scan.labels.size() > 1 && !facts.label_heading.empty() &&
                        !table.source.query.is_named_for_credits() &&
                        Coverage({&table, 1}, folders_, split).is_whole();
  if (!is_meant_as_labels(table) && !is_rival &&
      (layout_.has_classes || table.source.query.is_named_for_credits())) {
    return refuse(fmt::format("nothing says that {} holds labels. If it does, give --label_column",
                              facts.labels_from));
  }
  if (split == Split::training) return true;
  const bool has_training = training != nullptr || layout_.has_classes;
  const bool is_guess = !facts.has_certain_labels && !facts.label_heading.empty();
  if (is_guess && !table.source.query.training_heading.empty()) {
    return refuse(fmt::format("it lacks the training table's column of labels, '{}'",
                              table.source.query.training_heading));
  }
  const std::string& wanted = table.source.query.training_heading;
  if (!wanted.empty() && !facts.label_heading.empty() && flags_.label_column.empty() &&
      letters_of(wanted) != letters_of(facts.label_heading) && table.scan.labels[0].number) {
    const std::string why = fmt::format(
        "it has numbers in {}, but the training labels are in the column '{}'. If one column "
        "serves both "
        "tables, name it with --label_column, by its heading or by its number",
        facts.labels_from, wanted);
    if (split == Split::test) return refuse(why);
    throw BadInput("{} cannot be used, because {}", table.name(), why);
  }
  if (is_guess && has_training && split == Split::test && table.scan.labels[0].number)
    return refuse(fmt::format("nothing says that {} holds labels", facts.labels_from));
  if (has_training && split == Split::test && table.scan.labels.size() == 1 &&
      table.scan.records.size() > 3) {
    return refuse("all its labels are the same, as a placeholder is");
  }
  return true;
}

void Precedence::consider_list(ScannedSource list) {
  const std::string lack = flags_.label_column.empty()
                               ? "has no column of labels"
                               : fmt::format("has no column '{}'", flags_.label_column);
  if (list.source.query.is_named_by_flag) {
    throw BadInput(
        "{} {}. Name the column with --label_column, or take the labels from the folders or the "
        "file names with --label_from",
        list.name(), lack);
  }
  if (!list.provides({Split::training, Split::validation, Split::test}))
    return ignore(list, "it " + lack);
  const auto rival = std::ranges::find(lists_, list.source.split,
                                       [](const auto& other) { return other.source.split; });
  if (rival == lists_.end()) return lists_.push_back(std::move(list));
  const Index shared = Overlap(rival->scan, list.scan).shared;
  if (shared == 0 && are_named_as_parts(rival->source.path, list.source.path))
    return lists_.push_back(std::move(list));
  const bool is_same =
      shared == std::ssize(list.scan.records) && shared == std::ssize(rival->scan.records);
  if (!is_same && table_rank(rival->source.path) == table_rank(list.source.path)) {
    throw BadInput("{} and {} list different images for one split. Choose one with {}",
                   rival->name(), list.name(), flag_for(list.source.split));
  }
  ignore(list, fmt::format("{} lists the same split", rival->name()));
}

Precedence::Tables Precedence::best_of(Tables tables) {
  std::ranges::stable_partition(tables,
                                [&](const auto& table) { return is_meant_as_labels(table); });
  Tables parts;
  for (ScannedSource& table : tables) {
    if (parts.empty()) {
      parts.push_back(std::move(table));
      continue;
    }
    const ScannedSource& best = parts[0];
    const char* flag = flag_for(best.source.split);
    const Overlap overlap(best.scan, table.scan);
    const bool is_disjoint =
        overlap.shared == 0 &&
        std::ranges::all_of(std::span(parts).subspan(1), [&](const auto& part) {
          return Overlap(part.scan, table.scan).shared == 0;
        });
    if (is_disjoint && are_named_as_parts(best.source.path, table.source.path) &&
        best.facts().label_heading == table.facts().label_heading) {
      parts.push_back(std::move(table));
      continue;
    }
    const bool is_peer = is_meant_as_labels(table) == is_meant_as_labels(best) &&
                         (table.facts().has_certain_labels || !best.facts().has_certain_labels ||
                          table.source.query.is_named_for_labels());
    const bool has_equal_claim =
        is_peer && table_rank(best.source.path) == table_rank(table.source.path);
    const Agreement agreement = overlap.labels.agreement();
    const bool differs = agreement == Agreement::conflicting ||
                         (agreement == Agreement::unrelated &&
                          (has_equal_claim || table.facts().has_certain_labels));
    if (is_peer && differs) {
      throw BadInput("two tables give different labels: {}. Choose one with {}",
                     overlap.labels.example(best.name(), table.name()), flag);
    }
    const bool is_same = overlap.shared == std::ssize(best.scan.records) &&
                         overlap.shared == std::ssize(table.scan.records) &&
                         best.facts().splits_from == table.facts().splits_from;
    if (has_equal_claim && !is_same) {
      throw BadInput("{} has {} and {} has {}, and either could be meant. Choose one with {}",
                     best.name(), count_of(std::ssize(best.scan.records), "image"), table.name(),
                     table.scan.records.size(), flag);
    }
    ignore(table, fmt::format("{} gives the labels. {} chooses the table", best.name(), flag));
  }
  return parts;
}

// A table outranks folders only for the images that it names.
bool Precedence::outranks_folders(const ScannedSource& table, const Tables& parts, Split split) {
  const TableFacts& facts = table.facts();
  const bool is_chosen = table.source.query.is_named_by_flag || flags_.label_from == "table" ||
                         !flags_.label_column.empty() || table.source.query.has_targets();
  if (is_chosen) return true;
  const auto give_way = [&](std::string_view why) {
    for (const ScannedSource& part : parts) ignore(part, why);
    return false;
  };
  const auto refuse = [&](const std::string& difference) {
    return BadInput(
        "{} and the folders disagree: {}. Give --label_from=table or --label_from=folder",
        table.name(), difference);
  };
  const Coverage coverage(parts, folders_, split);
  const Path folder = table.source.path.parent_path();
  const bool is_below_base = !folder.empty() && !layout_.base.native().starts_with(folder.native());
  if (layout_.has_several_datasets && is_below_base && parts.size() == 1 &&
      split == Split::training) {
    const std::string top = *folder.lexically_relative(layout_.base / "").begin();
    const bool stays_inside = std::ranges::all_of(facts.folders, [&](const auto& images) {
      return images.listed == 0 || images.path.starts_with((layout_.base / top).native());
    });
    if (stays_inside && split_from_name(top) == Split::unnamed)
      throw BadInput("{}", layout_.problem);
  }
  const bool has_shards = std::ranges::any_of(folders_, [&](const Source& source) {
    return source.kind == Source::Kind::shard && is_for(source.split, split);
  });
  const bool has_rival = has_shards || (layout_.has_classes && !coverage.classes.empty());
  if (has_rival && coverage.listed == 0) {
    // The table is about other images, so the source whose name claims the split is meant.
    const bool are_folders_named = has_split(folders_, {split});
    if ((are_folders_named && table.source.split != split) || (is_below_base && !are_folders_named))
      return give_way(fmt::format("it names other images than the folders hold. {} chooses it",
                                  flag_for(split)));
    if (are_folders_named) {
      throw BadInput(
          "{} and {} hold different images for one split. Choose one with {}", table.name(),
          absolute_path(table.root /
                        std::ranges::find(folders_, split, &Source::split)->path.parent_path())
              .string(),
          flag_for(split));
    }
  }
  if (facts.with_folders == Agreement::conflicting) throw refuse(facts.disagreement);
  const bool names_a_split = table.source.split != Split::unnamed || facts.has_split_column();
  const bool is_named = !std::get<2>(table_rank(table.source.path)) || names_a_split;
  if (layout_.has_several_readings && !is_named && leaves_out_images(facts)) {
    throw BadInput(
        "{} names only some of the images in its folders. To use it, give {}. Otherwise, {}",
        table.name(), flag_for(split), layout_.problem);
  }
  if (!layout_.has_classes) return true;
  if (facts.with_folders == Agreement::unrelated && !facts.has_certain_labels &&
      !facts.label_heading.empty()) {
    throw refuse(fmt::format("{}, and nothing says that {} holds the labels", facts.disagreement,
                             facts.labels_from));
  }
  if (coverage.listed == 0 || coverage.is_whole()) return true;
  // A split's table is a small part of undivided folders, but should cover a folder of its name.
  const bool may_be_small =
      names_a_split && (!has_split(folders_, {split}) ||
                        !std::get<1>(table_rank(table.source.path)) || facts.has_split_column());
  if (is_named && (may_be_small || !coverage.is_small())) return true;
  if (!is_named && facts.with_folders != Agreement::unrelated)
    return give_way(
        "it names only some of the images in the class folders. --label_from=table chooses it");
  throw refuse(fmt::format("the table has only {} of the images in them", coverage.listed));
}

void Precedence::adopt(Tables tables, Split split) {
  if (tables.empty()) return;
  const Coverage coverage(tables, folders_, Split::training);
  const Agreement agreement = tables[0].facts().with_folders;
  const bool are_folders_labels = layout_.has_classes && agreement != Agreement::unrelated;
  for (ScannedSource& table : tables) reading_.parts.push_back(std::move(table));
  std::set<Path> reached;
  if (split == Split::training) {
    for (const Split other : {Split::validation, Split::test})
      reached.merge(Coverage({reading_.parts.data(), 1}, folders_, other).reached);
  }
  std::set<Split> provided;
  for (const Split each : {Split::unnamed, Split::training, Split::validation, Split::test}) {
    if (reading_.provides({each})) provided.insert(each);
  }
  std::erase_if(folders_, [&](const Source& source) {
    if (is_for(source.split, split) || provided.contains(source.split)) return true;
    if (source.kind == Source::Kind::shard) return false;
    // Subfolders that are not the classes in one split are not the classes in another.
    if (split == Split::training)
      return agreement == Agreement::unrelated || reached.contains(source.path);
    return source.split <= Split::training && !are_folders_labels &&
           (coverage.listed > 0 || !layout_.has_classes) && !is_name_pattern(flags_.label_from);
  });
}

Sources Precedence::take_folders() {
  if (reading_.parts.empty() && !layout_.problem.empty()) throw BadInput("{}", layout_.problem);
  if (has_validation())
    std::erase_if(folders_, [](const Source& s) { return s.split == Split::test; });
  return std::move(folders_);
}

}  // namespace trainerd::inline data
