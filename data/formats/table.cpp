#include "data/formats/table.h"

#include <set>

#include "base/text.h"
#include "data/formats/folder.h"
#include "data/formats/label_kinds.h"
#include "data/formats/name_pattern.h"
#include "data/formats/table_columns.h"
#include "data/formats/table_folders.h"

namespace trainerd::inline data {
namespace {

using Content = TableFacts::Content;

// "NA" may be a class name, but among numeric labels it is R's missing value.
void treat_na_as_missing(std::vector<Label>& labels) {
  const auto is_other_name = [](const Label& label) { return !label.number && label.name != "NA"; };
  if (std::ranges::any_of(labels, is_other_name)) return;
  for (Label& label : labels) label.name.clear();
}

// The search starts at --image_root, or else at the table's folder and each folder above it.
ImageSearch search_for(const Storage& storage, const Path& root, const TableQuery& query) {
  std::vector<Path> starts{query.file.parent_path()};
  while (!starts.back().empty()) starts.push_back(starts.back().parent_path());
  if (query.image_root) {
    const Path inside = query.image_root->lexically_relative(absolute_path(root));
    starts = {inside == "." ? "" : inside.native().starts_with("..") ? *query.image_root : inside};
  }
  // A text file with an ordinary name seldom holds ids, and a deep search would list all the data.
  const bool is_likely = query.is_named_for_labels() || extension_of(query.file.native()) != "txt";
  return {storage, root, starts, is_likely ? ImageSearch::kMaxLevels : 1};
}

class TableScanner {
 public:
  TableScanner(const Storage& storage, const Path& root, const TableQuery& query)
      : storage_(storage), root_(root), query_(query), search_(search_for(storage, root, query)) {}

  Scan run() && {
    const Path path = root_ / query_.file;
    scan_.dependencies.emplace_back(query_.file, storage_.stat(path).value_or(FileInfo()));
    try {
      read(TableText(storage_, path));
    } catch (const BadInput& error) {
      facts_.problem = error.what();
      scan_.records.clear();
      scan_.labels.clear();
      scan_.paths.clear();
      const bool must_be_read = query_.is_named_for_labels() && query_.path_column.empty();
      if (facts_.content != Content::other || must_be_read)
        facts_.content = Content::missing_images;
    }
    scan_.dependencies.insert(scan_.dependencies.end(), search_.listed().begin(),
                              search_.listed().end());
    return std::move(scan_);
  }

 private:
  void read(const TableText& text) {
    const TableFrame frame = TableFrame::find(text, query_, search_);
    if (is_label_list(text, frame)) return read_label_list(text, query_.flat_folder.value_or(""));
    if (!frame.is_resolved && !frame.names_images) return;
    const TableColumns columns(frame, query_, scan_);
    facts_.content = columns.has_labels() ? Content::labels : Content::list;
    read_rows(frame, columns);
    if (!query_.has_targets()) treat_na_as_missing(scan_.labels);
    if (!frame.names_images && is_table_of_classes()) {
      facts_ = {};
      return scan_.records.clear();
    }
    const FolderMeaning folders(scan_);
    relabel(folders);
    if (facts_.content == Content::labels && query_.has_targets()) {
      facts_.with_folders = folders.has_classes() ? Agreement::unrelated : Agreement::unknown;
    } else if (facts_.content == Content::labels) {
      compare_with_folders(scan_, folders);
      facts_.objection = objection_to_labels(scan_, facts_.label_heading);
      if (std::string doubt = doubt_about_labels(scan_); !doubt.empty())
        scan_.notes.push_back(std::move(doubt));
    }
    count_folder_contents(scan_, search_);
  }

  // Rows like "0,cat" would otherwise match images called 0.jpg, 1.jpg and so on.
  bool is_table_of_classes() const {
    return !query_.is_named_by_flag && query_.split == Split::unnamed && !query_.has_targets() &&
           query_.group_column.empty() && facts_.content == Content::labels &&
           scan_.labels.size() == scan_.records.size();
  }

  // A list of ids also has one column, but each of its rows is a different file.
  bool is_label_list(const TableText& text, const TableFrame& frame) const {
    if (!query_.flat_folder || frame.names_images || !frame.header.cells.empty()) return false;
    std::set<std::string> values;
    Index count = 0;
    for (CsvReader rows = text.rows(Spacing::last_space); const auto row = rows.next(); ++count) {
      if (row->cells.size() != 1) return false;
      values.insert(row->cells[0]);
    }
    return count > 0 && (std::ssize(values) < count || !frame.is_resolved);
  }

  void read_label_list(const TableText& text, const Path& images) {
    facts_.content = Content::labels;
    facts_.has_certain_labels = true;
    facts_.labels_from = "the lines, in the order of the images' names,";
    if (query_.file.filename() == "ILSVRC2012_validation_ground_truth.txt") {
      throw BadInput(
          "numbers the classes in the ImageNet devkit's order, which models do not use. Put "
          "LOC_val_solution.csv, val.txt or a list of synsets beside the images instead");
    }
    const Path folder = root_ / images;
    const ImageSearch::Listing* listing = search_.list(images);
    std::vector<FolderEntry> files = listing ? listing->second : std::vector<FolderEntry>();
    std::erase_if(files,
                  [&](const auto& entry) { return !is_image_file(storage_, folder, entry); });
    std::vector<Label> labels;
    for (CsvReader rows = text.rows(Spacing::last_space); const auto row = rows.next();)
      labels.push_back(Label::of(row->cells[0]));
    if (labels.size() != files.size()) {
      throw BadInput("has {}, but {} has {}", count_of(std::ssize(labels), "label"),
                     folder.string(), count_of(std::ssize(files), "image"));
    }
    const auto unpadded = std::ranges::adjacent_find(files, [](const auto& a, const auto& b) {
      return a.name.size() > b.name.size() && letters_of(a.name) == letters_of(b.name);
    });
    if (unpadded != files.end()) {
      throw BadInput(
          "has labels with no file names, and the order of the images is unclear: {} sorts before "
          "{} as text, but after it as a number. Write each image's name before its label",
          unpadded[0].name, unpadded[1].name);
    }
    for (std::size_t i = 0; i < files.size(); ++i)
      builder_.add_file(labels[i], (images / files[i].name).native());
    count_folder_contents(scan_, search_);
  }

  // Stray quotes join several rows into one cell. This returns the lines of those rows, or nothing
  // if the line breaks belong to a note.
  static std::vector<Index> swallowed_lines(const TableFrame& frame, const CsvRow& row) {
    if (row.text.find('\n') == std::string_view::npos) return {};
    const char separator = frame.text->rows(frame.spacing).separator();
    const std::vector<std::string> lines = split(row.text, '\n');
    std::vector<Index> swallowed;
    for (Index i = 0; i < std::ssize(lines); ++i) {
      CsvRow alone{.cells = split(lines[i], separator)};
      std::string path(trim(alone.cell(frame.path_column)));
      std::erase(path, '"');
      const bool is_id = alone.cells.size() >= std::max<std::size_t>(row.cells.size(), 2) &&
                         path.find(' ') == std::string::npos;
      if (is_named_like_image(path) || is_id) swallowed.push_back(row.line + i);
    }
    return swallowed.size() > 1 ? swallowed : std::vector<Index>();
  }

  void read_rows(const TableFrame& frame, const TableColumns& columns) {
    // Each split is searched for apart, because train/1.jpg and test/1.jpg may both be called "1".
    struct SplitRows {
      std::vector<std::string> cells;
      std::vector<const Label*> labels;
      ImageSearch::Result found;
      Index next = 0;
      std::map<std::string, std::size_t> row_of_path;
    };
    std::map<Split, SplitRows> by_split;
    std::set<Label> labels;
    std::vector<Split> splits;
    const auto reject = [&](Index line, std::string why) {
      scan_.errors.push_back({fmt::format("line {}", line), std::move(why)});
    };
    frame.for_each_row([&](const CsvRow& row) {
      const std::vector<Index> swallowed = swallowed_lines(frame, row);
      for (const Index line : swallowed)
        reject(line, fmt::format("is inside quotes that open on line {}", row.line));
      if (!swallowed.empty()) return;
      std::string path = frame.path_in(row);
      const std::string text = columns.label_in(row);
      const bool is_not_json =
          frame.text->is_json() && row.cells.size() > frame.header.cells.size();
      const char* error = row.has_open_quote             ? "has a quote that is not closed"
                          : is_not_json                  ? "is not a JSON object"
                          : columns.has_extra_cells(row) ? "has more cells than the header"
                          : path.empty()                 ? "has no path"
                          : (path + text).find('\n') != std::string::npos
                              ? "has quotes around several lines"
                              : nullptr;
      Label label = Label::of(text);
      label.split = columns.split_in(row);
      label.group = columns.group_in(row);
      // The test rows of a competition's table have no labels, and that is no fault.
      if (error != nullptr) return reject(row.line, error);
      if (columns.has_labels() && text.empty() && label.split != Split::test)
        return reject(row.line, columns.why_no_label(row));
      if (columns.has_groups() && label.group.empty() && label.split != Split::test)
        return reject(row.line, "has no group");
      SplitRows& rows = by_split[label.split];
      if (query_.task == TaskKind::multilabel && !text.empty()) {
        const auto [earlier, is_first] = rows.row_of_path.try_emplace(path, rows.cells.size());
        if (!is_first) {
          // The image has a row for each tag, and its label gets a line for each.
          const Label*& known = rows.labels[earlier->second];
          if (known->text() != text)
            label = {std::nullopt, known->text() + '\n' + text, known->split, known->group};
          known = &*labels.insert(label).first;
          return;
        }
      }
      rows.cells.push_back(std::move(path));
      rows.labels.push_back(&*labels.insert(label).first);
      splits.push_back(label.split);
    });

    Index found = 0;
    Index missing = 0;
    for (auto& [split, rows] : by_split) {
      rows.found = find_images(rows.cells, rows.labels, split);
      found += rows.found.found;
      missing += split == Split::test && by_split.size() > 1 ? 0 : rows.found.missing;
    }
    std::string example;
    for (const Split split : splits) {
      SplitRows& rows = by_split[split];
      const Index i = rows.next++;
      if (example.empty() && rows.found.files[i].folder == nullptr) example = rows.cells[i];
      builder_.add_file(*rows.labels[i], rows.found.path_of(i, rows.cells[i]));
    }
    if (splits.empty() && !scan_.errors.empty())
      throw BadInput("has no usable row: {} {}", scan_.errors[0].location, scan_.errors[0].message);
    if (missing > found) refuse_missing_images(frame, missing, found, example);
    if (missing > 0) {
      scan_.notes.push_back(fmt::format("names {} that cannot be found, such as {}",
                                        count_of(missing, "image"), example));
    }
  }

  ImageSearch::Result find_images(std::vector<std::string>& cells,
                                  const std::vector<const Label*>& labels, Split own_split) {
    const Split split = own_split == Split::unnamed ? query_.split : own_split;
    ImageSearch::Result result = search_.find(cells, split);
    if (!result.rival) return result;
    // Class folders often reuse file names, and then the label says which folder is meant.
    std::vector<std::string> in_classes = cells;
    for (std::size_t i = 0; i < cells.size(); ++i) in_classes[i].insert(0, labels[i]->text() + '/');
    ImageSearch::Result by_class = search_.find(in_classes, split);
    if (by_class.rival || 10 * by_class.missing > by_class.found) {
      throw BadInput("names images that are both in {} and in {}. Choose one with --image_root",
                     absolute_path(root_ / result.base).string(),
                     absolute_path(root_ / *result.rival).string());
    }
    cells = std::move(in_classes);
    return by_class;
  }

  [[noreturn]] void refuse_missing_images(const TableFrame& frame, Index missing, Index found,
                                          const std::string& example) const {
    const std::string place = query_.image_root.value_or(absolute_path(root_));
    std::string advice = "Give --image_root, which is the folder where the paths start";
    if (query_.image_root) {
      advice = fmt::format("Check --image_root, and that {} holds the paths",
                           frame.describe(frame.path_column));
    } else if (TableQuery moved = query_; example.find('/') != std::string::npos) {
      moved.image_root = absolute_path(root_);
      ImageSearch search = search_for(storage_, root_, moved);
      if (const TableFrame other = TableFrame::find(*frame.text, moved, search);
          other.is_resolved && other.stale_folders > 0) {
        advice = fmt::format(
            "The ends of the paths match files there. If the images have moved, give "
            "--image_root={}",
            shell_quoted(place));
      }
    }
    throw BadInput("names {}, such as {}, but {} of them cannot be found in {}. {}",
                   count_of(missing + found, "image"), example, missing, place, advice);
  }

  // The folders supply the labels or the splits that the table lacks, or that a flag overrides.
  void relabel(const FolderMeaning& folders) {
    const bool has_pattern = is_name_pattern(query_.label_from);
    const bool takes_labels = has_pattern || facts_.content == Content::list ||
                              (query_.label_from == "folder" && folders.has_classes());
    const bool takes_splits = folders.has_splits() && query_.split == Split::unnamed &&
                              facts_.splits_from.empty() && query_.split_column != "none";
    if (!takes_labels && !takes_splits) return;
    const NamePattern pattern = has_pattern ? name_pattern(query_.label_from) : nullptr;
    ScanBuilder rebuilt(Scan::Format::table);
    for (const Record& record : scan_.records) {
      const std::string_view path = scan_.path_of(record);
      Label label = scan_.labels[record.label];
      const Split split = takes_splits ? folders.of(path).split : label.split;
      if (takes_labels) {
        label = has_pattern ? pattern(Path(path).filename())
                            : Label{.name = folders.of(path).class_name};
      }
      label.split = split;
      label.group = scan_.labels[record.label].group;
      rebuilt.add_file(label, path);
    }
    scan_.labels = std::move(rebuilt.scan.labels);
    scan_.records = std::move(rebuilt.scan.records);
    if (takes_splits) facts_.splits_from = "the names of the folders";
    if (!takes_labels) return;
    facts_.content = Content::list;
    const bool has_labels = has_pattern || folders.has_classes() || query_.split > Split::training;
    facts_.labels_from = !has_labels ? "" : has_pattern ? "the file names" : "the folders";
  }

  const Storage& storage_;
  const Path& root_;
  const TableQuery& query_;
  ImageSearch search_;
  ScanBuilder builder_{Scan::Format::table};
  Scan& scan_ = builder_.scan;
  TableFacts& facts_ = scan_.table;
};

}  // namespace

bool TableQuery::is_named_for_labels() const {
  const std::string stem = lower_case(file.stem().native());
  return is_named_by_flag || split_from_name(stem) != Split::unnamed ||
         stem.find("label") != std::string::npos || stem.find("metadata") != std::string::npos ||
         is_among(letters_of(stem), {"data", "dataset", "annotations", "groundtruth"}) ||
         (split != Split::unnamed && extension_of(file.native()) != "txt");
}

bool TableQuery::is_named_for_credits() const {
  return is_among(letters_of(file.stem().native()),
                  {"credits", "attribution", "attributions", "sources", "licenses", "licences"});
}

std::string TableQuery::key() const {
  return join({file, std::to_string(static_cast<int>(split)), is_named_by_flag ? "named" : "found",
               flat_folder.value_or("/"), training_heading, image_root.value_or(""), label_from,
               path_column, label_column, split_column, group_column, name_of(task)},
              "\n");
}

Scan scan_table(const Storage& storage, const Path& root, const TableQuery& query) {
  return TableScanner(storage, root, query).run();
}

}  // namespace trainerd::inline data
