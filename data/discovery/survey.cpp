#include "data/discovery/survey.h"

#include <set>

#include "base/text.h"
#include "data/formats/shard.h"

namespace trainerd::inline data {
namespace {

constexpr int kMaxTableLevels = 4;
constexpr Index kMaxTables = 64;

bool is_note(std::string_view name) {
  return is_among(letters_of(Path(name).stem().native()),
                  {"readme", "license", "licence", "licenseagreement", "copying", "notice",
                   "citation", "changelog", "requirements", "readmedataset", "readmeroboflow"});
}

bool may_hold_tables(const Path& folder) {
  return is_among(letters_of(folder.filename().native()),
                  {"meta", "metadata", "annotation", "annotations", "labels", "splits", "lists",
                   "imagesets", "csv"});
}

class Surveyor {
 public:
  Surveyor(Tree& tree, const Place& place, const LayoutFlags& flags)
      : tree_(tree), place_(place), flags_(flags) {}

  Survey run() && {
    if (place_.is_folder) {
      survey_.folders = find_folder_layout(tree_, place_.path, flags_.label_from);
      for (const Source& source : survey_.folders.sources) {
        if (source.kind == Source::Kind::class_folder) class_folders_.insert(source.path);
      }
      look_in(place_.path, 0);
    } else {
      take_file();
    }
    for (Source& source : survey_.folders.sources) source.query = flag_values();
    std::ranges::stable_sort(survey_.tables, {}, [](const Source& table) {
      return std::pair(!table.query.is_named_by_flag, table_rank(table.path));
    });
    while (std::ssize(survey_.tables) > kMaxTables) {
      survey_.unread_tables.push_back(survey_.tables.back().path);
      survey_.tables.pop_back();
    }
    return std::move(survey_);
  }

 private:
  TableQuery flag_values() const {
    return {.image_root = flags_.image_root,
            .label_from = flags_.label_from,
            .path_column = flags_.path_column,
            .label_column = flags_.label_column,
            .split_column = flags_.split_column,
            .group_column = flags_.group_column,
            .task = flags_.task.value_or(TaskKind::classification)};
  }

  void take_file() {
    const Path& file = place_.path;
    const bool is_shard = !is_named_like_table(file.native()) && tree_.is_shard(file);
    if (is_shard) {
      survey_.folders.sources = {
          {Source::Kind::shard, split_from_name(file.filename().native()), file}};
    } else if (is_named_like_table(file.native())) {
      add_table(file).is_named_by_flag = true;
    }
    const bool wants_validation =
        place_.takes_validation_beside && !is_shard && split_of_table(file) <= Split::training;
    for (const std::string& name : tree_.files_in(file.parent_path())) {
      const Path other = file.parent_path() / name;
      if (is_class_list(name) || name == "_info.json") {
        survey_.class_lists.push_back(other);
      } else if (wants_validation && is_named_like_table(name) && other != file &&
                 split_of_table(name) > Split::training && !is_named_like_predictions(name)) {
        add_table(other);
      }
    }
  }

  // Listing every class folder would make each start as slow as the first. So they are searched
  // only if those that are listed anyway have tables.
  void look_in(const Path& folder, int level) {
    const bool is_class = class_folders_.contains(folder) && survey_.folders.has_classes;
    add_files_in(folder, is_class);
    if (level == kMaxTableLevels || (is_class && !may_hold_tables(folder))) return;
    const std::vector<Path>& folders = tree_.folders_in(folder);
    bool has_tables_below = false;
    for (const Path& below : folders) {
      const bool is_known = tree_.listed_so_far().contains(below);
      const bool is_near = std::ssize(folders) <= Tree::kMaxTried && level < 2 &&
                           !class_folders_.contains(below) && !is_unneeded_test(below);
      if (!is_known && !is_near && !has_tables_below && !may_hold_tables(below)) continue;
      const std::size_t before = survey_.tables.size();
      try {
        look_in(below, level + 1);
      } catch (const BadInput&) {
        continue;  // A folder that we may not read is no part of the data.
      }
      has_tables_below = survey_.tables.size() > before && class_folders_.contains(below) &&
                         std::ssize(survey_.tables) <= kMaxTables;
    }
  }

  bool is_unneeded_test(const Path& folder) const {
    return split_from_name(folder.filename().native()) == Split::test &&
           (has_split(survey_.folders.sources, {Split::validation}) ||
            survey_.folders.flat_folders.contains(Split::validation));
  }

  void add_files_in(const Path& folder, bool is_class) {
    const bool has_images = tree_.list(folder).has_image_names;
    std::vector<Path> tables;
    for (const std::string& name : tree_.files_in(folder)) {
      if (is_class_list(name) || name == "_info.json") {
        survey_.class_lists.push_back(folder / name);
      } else if (is_named_like_foreign_table(name)) {
        if (!is_class && !has_images) survey_.unread_tables.push_back(folder / name);
      } else if (is_named_like_predictions(name) && is_named_like_table(name)) {
        survey_.unread_tables.push_back(folder / name);
      } else if (is_named_like_table(name) && !is_note(name)) {
        tables.push_back(folder / name);
      }
    }
    // A folder of many text files has one for each image, such as a caption or a box.
    if (is_class || std::ssize(tables) > kMaxTables || (has_images && std::ssize(tables) > 4)) {
      std::erase_if(tables, [](const Path& file) {
        return extension_of(file.native()) == "txt" && std::get<2>(table_rank(file));
      });
    }
    std::ranges::stable_sort(tables, {}, table_rank);
    for (Index i = 0; i < std::ssize(tables); ++i) {
      if (i < kMaxTables) add_table(tables[i]);
      if (i == kMaxTables) survey_.unread_tables.push_back(tables[i]);
    }
  }

  TableQuery& add_table(const Path& file) {
    TableQuery query = flag_values();
    query.file = file;
    query.split = split_of_table(file);
    if (query.split == Split::unnamed && place_.role == Split::validation)
      query.split = place_.role;
    const auto flat = survey_.folders.flat_folders.find(query.split);
    if (flat != survey_.folders.flat_folders.end() && query.is_named_for_labels())
      query.flat_folder = flat->second;
    if (!place_.is_folder && query.split != Split::unnamed && flags_.image_root)
      query.flat_folder = flags_.image_root;
    survey_.tables.push_back({Source::Kind::table, query.split, file, "", query});
    return survey_.tables.back().query;
  }

  Tree& tree_;
  const Place& place_;
  const LayoutFlags& flags_;
  std::set<Path> class_folders_;
  Survey survey_;
};

}  // namespace

std::tuple<bool, bool, bool, bool> table_rank(const Path& file) {
  const std::string stem = lower_case(file.stem().native());
  const bool says_labels = stem.find("label") != std::string::npos || stem == "metadata";
  return {
      stem.ends_with("ground_truth"), split_from_word(stem) == Split::unnamed,
      split_of_table(file.filename()) == Split::unnamed && !says_labels,
      split_of_table(file.filename()) == Split::unnamed && !is_among(stem, {"labels", "metadata"})};
}

Survey survey_place(Tree& tree, const Place& place, const LayoutFlags& flags) {
  return Surveyor(tree, place, flags).run();
}

}  // namespace trainerd::inline data
