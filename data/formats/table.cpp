#include "data/formats/table.h"

#include <array>

#include "base/encoding.h"
#include "base/text.h"
#include "data/formats/csv.h"
#include "data/formats/folder.h"

namespace trainerd {
namespace {

constexpr Index kStartBytes = 1 << 16;
constexpr std::size_t kFirstRows = 24;
constexpr std::size_t kMostFolders = 8;
constexpr const char* kBoxesHeading = "predictionstring";  // A label, and then boxes.

using Words = std::initializer_list<std::string_view>;
const Words kLabelHeadings{"label",   "labels",  "class",      "classname",
                           "classid", "labelid", "labelname",  "category",
                           "target",  "synset",  "classlabel", kBoxesHeading};
const Words kPathHeadings{"path",  "filepath",  "imagepath", "filename", "file", "fname",
                          "image", "imagename", "imageid",   "img",      "name", "id"};
const Words kSplitHeadings{"split", "set", "subset"};

std::optional<Index> column_called(const CsvRow& row, Words headings) {
  for (const std::string_view heading : headings) {
    for (Index column = 0; column < std::ssize(row.cells); ++column) {
      if (letters_of(row.cells[column]) == heading) return column;
    }
  }
  return std::nullopt;
}

// As data frames and spreadsheets write a value that they lack.
bool is_blank(const std::string& cell) {
  return is_among(lower_case(cell), {"", "nan", "n/a", "null", "<na>", "#n/a"}) ||
         (cell.starts_with('#') && cell.ends_with('!'));
}

// Among names, "NA" may be one. Among numbers, it is how R writes a blank.
void blank_lone_na(std::vector<Label>& labels) {
  const auto is_other_name = [](const Label& label) { return !label.number && label.name != "NA"; };
  if (std::any_of(labels.begin(), labels.end(), is_other_name)) return;
  for (Label& label : labels) label.name.clear();
}

// How to read a table's rows.
struct Plan {
  Path folder;
  std::string suffix{};
  Index path_column = 0;
  Index label_column = 0;
  Index first_line = 0;
  CsvRow header{};

  bool has_label_heading() const { return column_called(header, kLabelHeadings).has_value(); }
  bool is_ambiguous() const {
    const auto is_named = [](const std::string& cell) { return !cell.empty(); };
    return !has_label_heading() &&
           std::count_if(header.cells.begin(), header.cells.end(), is_named) > 2;
  }

  Path path_in(std::string cell) const {
    std::replace(cell.begin(), cell.end(), '\\', '/');
    return folder / (is_named_like_image(cell) ? cell : cell + suffix);
  }
};

class Reader {
 public:
  Reader(const Storage& storage, const Table& table, Index most_bytes)
      : storage_(storage), table_(table), path_(table.root / table.file) {
    std::string bytes = storage.read_start(path_, most_bytes).value_or("");
    // Of a file's start, only whole lines. In UTF-16 that could split a character.
    if (std::ssize(bytes) == most_bytes && bytes.find('\0') == std::string::npos) {
      bytes.resize(bytes.rfind('\n') + 1);
    }
    const std::optional<std::string> text = plain_text(std::move(bytes));
    is_text_ = text.has_value();
    text_ = as_utf8(text.value_or(""));
    CsvReader rows(text_);
    for (std::optional<CsvRow> row; first_rows_.size() < kFirstRows && (row = rows.next());) {
      first_rows_.push_back(std::move(*row));
    }
  }

  bool is_text() const { return is_text_; }
  // A competition's list of its test images has one column too.
  bool is_bare_list() const {
    const auto is_label = [&](const CsvRow& row) {
      if (row.cells.size() != 1 || is_named_like_image(row.cells[0])) return false;
      return Label::of(row.cells[0]).number || !locate(row.cells[0], {table_.images.value_or("")});
    };
    return table_.images && !first_rows_.empty() && !column_called(first_rows_[0], kPathHeadings) &&
           std::all_of(first_rows_.begin(), first_rows_.end(), is_label);
  }

  // The first cell that names a file tells the column, the folder and the files' extension.
  std::optional<Plan> find_plan() const {
    const std::vector<Path> folders = likely_folders();
    CsvRow header;
    for (const CsvRow& row : first_rows_) {
      if (row.cells.size() < 2) continue;
      for (Index column = 0; column < std::ssize(row.cells); ++column) {
        const std::string& cell = row.cells[column];
        const bool may_be_path = column == column_called(header, kPathHeadings).value_or(0);
        if (!is_named_like_image(cell) && !may_be_path) continue;
        if (std::optional<Plan> plan = locate(cell, folders)) {
          return with_columns(*plan, header, row, column);
        }
      }
      if (could_be_header(row) && !column_called(header, kLabelHeadings)) header = row;
    }
    return std::nullopt;
  }

  void read_rows(const Plan& plan, ScanBuilder& builder) const {
    if (plan.is_ambiguous()) {
      throw BadInput("{} has the columns {}. Call the one with the classes 'label'", path_.string(),
                     printable(join(plan.header.cells, ", ")));
    }
    builder.scan.stamps.emplace_back(plan.folder,
                                     storage_.stamp(table_.root / plan.folder).value_or(Stamp()));
    const std::optional<Index> split_column = column_called(plan.header, kSplitHeadings);
    const bool has_boxes = column_called(plan.header, {kBoxesHeading}) == plan.label_column;
    const bool is_label_last = plan.label_column + 1 == std::ssize(plan.header.cells);
    CsvReader rows(text_);
    while (std::optional<CsvRow> row = rows.next()) {
      if (row->line < plan.first_line || row->cells == plan.header.cells) continue;
      const auto cell = [&](Index i) { return i < std::ssize(row->cells) ? row->cells[i] : ""; };
      const std::string path = cell(plan.path_column);
      if (cell(0).starts_with('#') && !is_named_like_image(path)) continue;
      const std::string text = cell(plan.label_column);
      Label label = Label::of(has_boxes ? text.substr(0, text.find(' ')) : text);
      if (split_column) label.split = split_called(cell(*split_column));
      const bool is_ragged = is_label_last && row->cells.size() > plan.header.cells.size();
      const char* fault = row->has_open_quote ? "has a quote that is not closed"
                          : is_ragged         ? "has more cells than the header"
                          : path.empty()      ? "has no path"
                          : is_blank(text)    ? "has no label"
                          : (path + text).find('\n') != std::string::npos
                              ? "has quotes around several lines"
                              : nullptr;
      if (fault != nullptr) {
        builder.scan.flaws.push_back({fmt::format("line {}", row->line), fault});
      } else {
        builder.add_file(label, plan.path_in(path).native());
      }
    }
  }

  void read_bare_list(const Path& images, ScanBuilder& builder) const {
    if (table_.file.filename() == "ILSVRC2012_validation_ground_truth.txt") {
      throw BadInput(
          "it numbers the classes in the development kit's own order. Put LOC_val_solution.csv, "
          "val.txt or a list of synsets beside the images instead");
    }
    const Path folder = table_.root / images;
    builder.scan.stamps.emplace_back(images, storage_.stamp(folder).value_or(Stamp()));
    std::vector<FolderEntry> files = storage_.list(folder);
    std::erase_if(files,
                  [&](const auto& entry) { return !is_image_file(storage_, folder, entry); });
    std::vector<Label> labels;
    CsvReader rows(text_);
    while (std::optional<CsvRow> row = rows.next())
      labels.push_back(Label::of(join(row->cells, " ")));
    if (labels.size() != files.size()) {
      throw BadInput("it has {}, but {} has {}", count_of(std::ssize(labels), "label"),
                     folder.string(), count_of(std::ssize(files), "image"));
    }
    for (std::size_t i = 0; i < files.size(); ++i) {
      builder.add_file(labels[i], (images / files[i].name).native());
    }
  }

 private:
  static bool could_be_header(const CsvRow& row) {
    return std::none_of(row.cells.begin(), row.cells.end(), [](const std::string& cell) {
      return is_named_like_image(cell) || Label::of(cell).number;
    });
  }

  std::vector<Path> likely_folders() const {
    const Path home = table_.file.parent_path();
    if (table_.images) return {*table_.images, table_.images->parent_path(), home};
    const Split own = split_in(table_.file.filename().native());
    std::vector<Path> folders{home};
    for (const FolderEntry& entry : storage_.list(table_.root / home)) {
      if (!entry.is_folder) continue;
      const Split split = split_in(entry.name);
      const bool matches = split == (own == Split::unnamed ? Split::training : own);
      if (matches || split == Split::unnamed) {
        folders.insert(matches ? folders.begin() + 1 : folders.end(), home / entry.name);
      }
    }
    folders.resize(std::min(folders.size(), kMostFolders));
    return folders;
  }

  std::optional<Plan> locate(const std::string& cell, const std::vector<Path>& folders) const {
    if (cell.empty()) return std::nullopt;
    for (const char* suffix : {"", ".jpg", ".JPEG", ".png", ".jpeg"}) {
      for (const Path& folder : folders) {
        Plan plan{folder, suffix};
        const Path path = table_.root / plan.path_in(cell);
        const std::optional<Stamp> stamp = storage_.stamp(path);
        if (stamp &&
            is_image_file(storage_, path.parent_path(), {path.filename(), stamp->is_folder})) {
          return plan;
        }
      }
      if (is_named_like_image(cell)) break;
    }
    return std::nullopt;
  }

  Plan with_columns(Plan plan, const CsvRow& header, const CsvRow& row, Index path_column) const {
    plan.path_column = path_column;
    const bool is_last = path_column + 1 == std::ssize(row.cells);
    const std::optional<Index> called = column_called(header, kLabelHeadings);
    plan.label_column = called.value_or(is_last ? path_column - 1 : path_column + 1);
    // Rows before this one are data too, if their files are only missing.
    const auto first =
        std::find_if(first_rows_.begin(), first_rows_.end(), [&](const CsvRow& other) {
          return other.line == row.line || (other.line > header.line && header.line > 0) ||
                 (path_column < std::ssize(other.cells) &&
                  is_named_like_image(other.cells[path_column]));
        });
    plan.first_line = first->line;
    if (called || header.cells.size() == row.cells.size()) plan.header = header;
    return plan;
  }

  const Storage& storage_;
  const Table& table_;
  Path path_;
  bool is_text_;
  std::string text_;
  std::vector<CsvRow> first_rows_;
};

}  // namespace

Table::Fit fit_of(const Storage& storage, const Table& table) {
  const Reader reader(storage, table, kStartBytes);
  if (reader.is_bare_list()) return Table::Fit::labels;
  const std::optional<Plan> plan = reader.find_plan();
  if (!plan) return Table::Fit::none;
  return plan->has_label_heading() ? Table::Fit::labels : Table::Fit::images;
}

Scan scan_table(const Storage& storage, const Table& table) {
  ScanBuilder builder(Scan::Format::table);
  const Stamp stamp = storage.stamp(table.root / table.file).value_or(Stamp());
  if (stamp.size > Table::kMostBytes) {
    throw BadInput("it is larger than the limit of {}", format_bytes(Table::kMostBytes));
  }
  builder.scan.stamps.emplace_back(table.file, stamp);
  const Reader reader(storage, table, Table::kMostBytes + 1);
  if (!reader.is_text()) throw BadInput("it is not text. Save it as CSV");
  if (table.images && reader.is_bare_list()) {
    reader.read_bare_list(*table.images, builder);
  } else if (const std::optional<Plan> plan = reader.find_plan()) {
    reader.read_rows(*plan, builder);
    blank_lone_na(builder.scan.labels);
  } else {
    throw BadInput(
        "none of its first rows has a label and the path of an image that is there. Rows look like "
        "cats/1.jpg,cat with paths from the table's folder");
  }
  return std::move(builder.scan);
}

}  // namespace trainerd
