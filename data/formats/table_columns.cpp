#include "data/formats/table_columns.h"

#include <bit>

#include "base/json.h"
#include "base/text.h"
#include "data/formats/label_kinds.h"
#include "data/formats/target_cells.h"

namespace trainerd::inline data {
namespace {

constexpr std::size_t kLongestWord = 10;  // No word that a profile counts is longer.

std::optional<bool> boolean_in(std::string_view cell) {
  if (cell.starts_with('0') || cell.starts_with('1')) {
    const std::optional<double> number = parse_number<double>(cell);
    return number == 0.0 || number == 1.0 ? std::optional(number == 1.0) : std::nullopt;
  }
  if (cell.size() > kLongestWord) return std::nullopt;
  const std::string word = lower_case(cell);
  if (is_among(word, {"true", "yes"})) return true;
  return is_among(word, {"false", "no"}) ? std::optional(false) : std::nullopt;
}

// "is_valid" and "is_training_image" each name a split.
Split split_in_heading(std::string_view heading) {
  std::string key = letters_of(heading);
  if (key.starts_with("is")) key.erase(0, 2);
  for (const std::string_view ending : {"image", "img", "set"}) {
    if (key.ends_with(ending)) key.resize(key.size() - ending.size());
  }
  return split_from_word(key);
}

bool is_split_heading(std::string_view heading) {
  return is_among(heading_key(heading), {"split", "set", "subset"});
}

bool hints_at_split(std::string_view heading) {
  const std::string key = heading_key(heading);
  return is_split_heading(key) || key.find("split") != std::string::npos ||
         is_among(key, {"fold", "kfold", "folds", "partition", "usage", "holdout"});
}

// These columns describe an image's file or its origin, so they are never offered as labels.
bool describes_the_file(std::string_view heading) {
  return is_among(heading_key(heading),
                  {"width",   "height", "size",      "bytes",   "md5",      "sha1",    "sha256",
                   "hash",    "url",    "author",    "license", "licence",  "credit",  "date",
                   "caption", "text",   "timestamp", "index",   "unnamed0", "comment", "notes"});
}

}  // namespace

bool is_missing_value(std::string_view cell) {
  if (cell.size() > kLongestWord) return false;
  return is_among(lower_case(cell), {"", "nan", "n/a", "null", "<na>", "#n/a"}) ||
         (cell.starts_with('#') && cell.ends_with('!'));
}

TableColumns::TableColumns(const TableFrame& frame, const TableQuery& query, Scan& scan)
    : frame_(frame), query_(query), scan_(scan) {
  profile_columns();
  choose_group();
  choose_split();
  choose_labels();
  if (query.has_targets() && has_labels()) confirm_targets();
  if (!query.group_column.empty() && !group_ && has_labels())
    scan_.table.problem =
        fmt::format("has no column '{}', which --group_column names", query.group_column);
}

void TableColumns::profile_columns() {
  // Without a header, the first row says how many columns there are.
  profiles_.resize(frame_.header.cells.size());
  Index rows = 0;
  frame_.for_each_row([&](const CsvRow& row) {
    constexpr Index kRowsThatSetTheWidth = 8;
    if (frame_.header.cells.empty() && ++rows <= kRowsThatSetTheWidth && profiles_.size() < 2)
      profiles_.resize(row.cells.size());
    for (std::size_t i = 0; i < std::min(profiles_.size(), row.cells.size()); ++i) {
      const std::string& cell = row.cells[i];
      if (static_cast<Index>(i) == frame_.path_column || is_missing_value(cell)) continue;
      Profile& profile = profiles_[i];
      if (profile.filled++ == 0) profile.first = cell;
      profile.varies = profile.varies || cell != profile.first;
      profile.numbers += parse_number<double>(cell) ? 1 : 0;
      if (query_.task == TaskKind::regression) profile.marks.add(cell);
      if (const std::optional<bool> value = boolean_in(cell)) ++(*value ? profile.yes : profile.no);
      const Split split = cell.size() > kLongestWord ? Split::unnamed : split_from_word(cell);
      if (split == Split::unnamed) continue;
      ++profile.split_words;
      profile.splits |= 1U << static_cast<unsigned>(split);
    }
  });
}

// Columns such as class_id and class_name say the same thing, so the choice between them is free.
bool TableColumns::are_equivalent(Index a, Index b) const {
  LabelComparison comparison;
  frame_.for_each_row([&](const CsvRow& row) { comparison.add(row.cell(a), row.cell(b), ""); });
  return comparison.agreement() == Agreement::same;
}

std::string TableColumns::list_of(const std::vector<Index>& columns) const {
  constexpr std::size_t kMaxListed = 12;
  std::vector<std::string> names;
  for (const Index column : std::span(columns).first(std::min(columns.size(), kMaxListed))) {
    const std::string& heading = frame_.header.cell(column);
    names.push_back(heading.empty() ? std::to_string(column + 1) : "'" + heading + "'");
  }
  return join(names, ", ") + (columns.size() > kMaxListed ? " and more" : "");
}

void TableColumns::choose_group() {
  if (query_.group_column.empty()) return;
  const std::optional<Index> column = frame_.column_named(query_.group_column);
  if (column && *column < std::ssize(profiles_)) group_ = column;
}

void TableColumns::choose_split() {
  if (query_.split_column == "none") return;
  if (!query_.split_column.empty()) {
    const std::optional<Index> column = frame_.column_named(query_.split_column);
    if (column && *column < std::ssize(profiles_)) use_split(*column);
    return;
  }
  std::vector<Index> candidates;
  for (Index i = 0; i < std::ssize(profiles_); ++i) {
    const std::string& heading = frame_.header.cell(i);
    const Profile& profile = profiles_[i];
    if (label_heading_rank(heading) || i == group_ || i == frame_.column_named(query_.label_column))
      continue;
    const bool has_words = is_split_heading(heading) ? profile.split_words > 0
                                                     : std::popcount(profile.splits) > 1 &&
                                                           2 * profile.split_words > profile.filled;
    const bool has_booleans =
        split_in_heading(heading) != Split::unnamed && profile.is_boolean() && profile.varies;
    if (has_words || has_booleans) {
      candidates.insert(heading_key(heading) == "split" ? candidates.begin() : candidates.end(), i);
    } else if (hints_at_split(heading) && profile.varies) {
      scan_.notes.push_back(fmt::format(
          "has {}, which looks like a split but is ignored, because it does not say train, val or "
          "test",
          frame_.describe(i)));
    }
  }
  if (candidates.empty()) return;
  const Index column = candidates[0];
  use_split(column);
  const auto differs = [&](Index other) { return !are_equivalent(column, other); };
  if (std::ranges::any_of(std::span(candidates).subspan(1), differs)) {
    scan_.table.problem = fmt::format(
        "has the columns {}, which divide the images into different splits. Choose one with "
        "--split_column",
        list_of(candidates));
  } else if (split_when_true_ > Split::training && profiles_[column].yes > profiles_[column].no) {
    scan_.table.problem = fmt::format(
        "has {}, which is true for most rows. If it marks the validation images, give "
        "--split_column={}. If it means something else, give --split_column=none",
        frame_.describe(column), shell_quoted(frame_.header.cell(column)));
  }
}

void TableColumns::use_split(Index column) {
  split_ = column;
  scan_.table.splits_from = frame_.describe(column);
  const Split named = split_in_heading(frame_.header.cell(column));
  if (profiles_[column].split_words > 0) return;
  if (profiles_[column].is_boolean() && named != Split::unnamed) {
    split_when_true_ = named;
    return;
  }
  scan_.table.problem = fmt::format(
      "has values such as '{}' in {}. A column of splits holds train, val or test, or else true "
      "and false under a heading such as is_valid",
      profiles_[column].first, frame_.describe(column));
}

void TableColumns::choose_labels() {
  const auto use_named = [&](const std::string& name) {
    const std::optional<Index> column = name.empty() ? std::nullopt : frame_.column_named(name);
    if (!column || *column >= std::ssize(profiles_) || column == frame_.path_column) return false;
    use_label(*column, true);
    return true;
  };
  if (!query_.label_column.empty()) {
    if (!use_named(query_.label_column)) use_named_one_hot(split(query_.label_column, ','));
    return;
  }
  if (!Label::of(query_.training_heading).number && use_named(query_.training_heading)) return;

  std::vector<Index> headed;
  std::vector<Index> others;
  std::optional<Index> tags;
  for (Index i = 0; i < std::ssize(profiles_); ++i) {
    const std::string& heading = frame_.header.cell(i);
    const bool is_row_number = heading.empty() && !frame_.header.cells.empty();
    if (i == frame_.path_column || i == split_ || i == group_ || is_row_number) continue;
    if (query_.task == TaskKind::multilabel && heading_key(heading) == "tags") tags = i;
    if (label_heading_rank(heading)) {
      headed.push_back(i);
    } else if (profiles_[i].filled > 0 && !describes_the_file(heading) &&
               !hints_at_split(heading) && !is_named_like_image(profiles_[i].first)) {
      others.push_back(i);
    }
  }
  if (tags && headed.empty()) return use_label(*tags, true);
  if (!headed.empty()) return choose_among_headed(headed);
  if (!others.empty()) choose_among_others(others);
}

void TableColumns::choose_among_headed(std::vector<Index> headed) {
  const auto rank = [&](Index column) { return label_heading_rank(frame_.header.cell(column)); };
  std::ranges::stable_sort(headed, {}, rank);
  const Index best = headed[0];
  std::erase_if(headed, [&](Index column) {
    return column != best && (!profiles_[column].varies || are_equivalent(best, column));
  });
  if (headed.size() > 1 && (rank(best) > 1 || rank(headed[1]) <= 1)) {
    scan_.table.problem = fmt::format(
        "has the columns {}, which give different labels. Choose one with --label_column",
        list_of(headed));
  } else if (headed.size() > 1) {
    scan_.notes.push_back(
        fmt::format("has other labels in {}, which is ignored. --label_column chooses the column",
                    frame_.describe(headed[1])));
  }
  use_label(best, true);
}

void TableColumns::choose_among_others(const std::vector<Index>& others) {
  const bool has_header = !frame_.header.cells.empty();
  std::vector<Index> booleans = others;
  std::erase_if(booleans, [&](Index column) { return !profiles_[column].is_mostly_boolean(); });
  if (has_header && booleans.size() > 1 && query_.task == TaskKind::multilabel &&
      booleans == others)
    return use_one_hot(booleans);
  if (has_header && booleans.size() > 1 && !query_.has_targets() &&
      choose_one_hot(booleans, others))
    return;
  // Without a header, a name may be followed by numbers such as a box, or by the same label again.
  const Index first = others[0];
  const auto is_rival = [&](Index column) {
    if (has_header) return true;
    const bool is_detail =
        profiles_[first].numbers == 0 && profiles_[column].numbers == profiles_[column].filled;
    return !is_detail && profiles_[column].varies && !are_equivalent(first, column);
  };
  if (std::ranges::none_of(std::span(others).subspan(1), is_rival)) return use_label(first, false);
  scan_.table.problem =
      fmt::format("has the columns {}, and none is called 'label'. Choose {} with --label_column",
                  list_of(others),
                  query_.has_targets() ? "one, or several with commas between them,"
                                       : "the one that holds the classes");
}

// Returns false if the columns of 0 and 1 are not meant as classes at all.
bool TableColumns::choose_one_hot(const std::vector<Index>& booleans, std::vector<Index> others) {
  Index marks = 0;
  for (const Index column : booleans) marks += profiles_[column].yes;
  // Unrelated yes-or-no columns would leave many rows with no class.
  const Index rows = profiles_[booleans[0]].filled;
  if (10 * marks < 9 * rows) return false;
  std::erase_if(others, [&](Index column) {
    return profiles_[column].is_mostly_boolean() || !profiles_[column].varies;
  });
  // Two columns, such as is_day and is_night, exclude each other too easily to outweigh another.
  const bool is_clear = booleans.size() > 2 && 10 * marks <= 11 * rows;
  if (!others.empty() && !is_clear) {
    std::vector<std::string> headings;
    headings.reserve(booleans.size());
    for (const Index column : booleans) headings.push_back(frame_.header.cell(column));
    scan_.table.problem = fmt::format(
        "could have its labels in {}, or one-hot in {}. Name one column with --label_column, or "
        "give --label_column={}",
        list_of(others), list_of(booleans), shell_quoted(join(headings, ",")));
    return true;
  }
  if (!others.empty()) {
    scan_.notes.push_back(fmt::format(
        "also has {}, which the one-hot columns outrank. --label_column chooses another column",
        list_of(others)));
  }
  use_one_hot(booleans);
  return true;
}

void TableColumns::use_named_one_hot(const std::vector<std::string>& names) {
  std::vector<Index> columns;
  for (const std::string& name : names) {
    const std::optional<Index> column = frame_.column_named(name);
    if (!column || frame_.header.cell(*column).empty() || column == frame_.path_column) return;
    columns.push_back(*column);
  }
  if (columns.size() > 1) use_one_hot(columns);
}

void TableColumns::use_one_hot(const std::vector<Index>& columns) {
  label_columns_ = columns;
  scan_.table.has_certain_labels = true;
  scan_.table.labels_from = "the one-hot columns " + list_of(columns);
}

void TableColumns::use_label(Index column, bool is_certain) {
  if (profiles_[column].filled == 0) return;
  label_ = column;
  scan_.table.has_certain_labels = is_certain;
  scan_.table.label_heading = frame_.header.cell(column);
  scan_.table.labels_from = frame_.describe(column);
  label_precedes_boxes_ = heading_key(scan_.table.label_heading) == "predictionstring";
}

void TableColumns::confirm_targets() {
  const bool is_regression = query_.task == TaskKind::regression;
  scan_.table.has_certain_labels = true;
  if (label_ &&
      (is_regression || (profiles_[*label_].is_boolean() && !frame_.header.cells.empty())))
    label_columns_ = {*std::exchange(label_, std::nullopt)};
  if (label_columns_.size() > 1) scan_.table.labels_from = "the columns " + list_of(label_columns_);
  for (const Index column : label_columns_) {
    const std::string& heading = frame_.header.cell(column);
    if (std::ranges::count(scan_.class_names, heading) > 0)
      scan_.table.problem =
          fmt::format("would give '{}' twice among the labels. Check --label_column", heading);
    scan_.class_names.push_back(heading.empty() ? "value" : heading);
    // Spreadsheets separate cells with semicolons exactly where the comma is the decimal mark.
    const std::string doubtful =
        profiles_[column].marks.doubtful_cell(frame_.text->rows(frame_.spacing).separator() == ';');
    if (doubtful.empty()) continue;
    scan_.table.problem = fmt::format(
        "has numbers such as {} in {}, where the separator could mark the decimals or the "
        "thousands. "
        "Write thousands without a separator, and decimals with four places or more",
        doubtful, frame_.describe(column));
  }
}

std::optional<Index> TableColumns::first_bad_target(const CsvRow& row) const {
  for (const Index column : label_columns_) {
    const std::string& cell = row.cell(column);
    if (query_.task == TaskKind::regression ? !measurement_in(cell) : !boolean_in(cell))
      return column;
  }
  return std::nullopt;
}

std::string TableColumns::targets_in(const CsvRow& row) const {
  if (label_) {
    const std::string& cell = row.cell(*label_);
    // An empty cell is an image with no tag, except among a competition's unlabeled test rows.
    if (cell.empty()) return split_in(row) == Split::test ? "" : "[]";
    return is_missing_value(cell) ? "" : cell;
  }
  if (first_bad_target(row)) return "";
  std::vector<std::string> items;
  for (const Index column : label_columns_) {
    if (query_.task == TaskKind::regression) {
      items.push_back(fmt::format("{}", measurement_in(row.cell(column)).value_or(0)));
    } else if (boolean_in(row.cell(column)) == true) {
      items.push_back(frame_.header.cell(column));
    }
  }
  return json_strings(items);
}

std::string TableColumns::why_no_label(const CsvRow& row) const {
  const std::optional<Index> column = query_.has_targets() ? first_bad_target(row) : std::nullopt;
  if (!column) return "has no label";
  const std::string& cell = row.cell(*column);
  if (cell.empty()) return "has no value in " + frame_.describe(*column);
  return fmt::format("has '{}' in {}, which is not {}", cell, frame_.describe(*column),
                     query_.task == TaskKind::regression ? "a finite number" : "0 or 1");
}

std::string TableColumns::group_in(const CsvRow& row) const {
  return group_ && !is_missing_value(row.cell(*group_)) ? row.cell(*group_) : "";
}

std::string TableColumns::label_in(const CsvRow& row) const {
  if (query_.has_targets() && has_labels()) return targets_in(row);
  if (label_) {
    const std::string& cell = row.cell(*label_);
    if (is_missing_value(cell)) return "";
    // A list with no header may give some images further numbers, which are tags.
    const bool is_last = frame_.header.cells.empty() && *label_ + 1 == std::ssize(profiles_);
    const auto is_number = [](const std::string& text) {
      return parse_number<Index>(text).has_value();
    };
    const auto rest = std::span(row.cells).subspan(*label_);
    if (is_last && rest.size() > 1 && std::ranges::all_of(rest, is_number))
      return join(std::vector(rest.begin(), rest.end()), " ");
    return label_precedes_boxes_ ? cell.substr(0, cell.find(' ')) : cell;
  }
  std::vector<std::string> classes;
  for (const Index column : label_columns_) {
    const std::optional<bool> is_marked = boolean_in(row.cell(column));
    if (!is_marked && !is_missing_value(row.cell(column))) return "";
    if (is_marked == true) classes.push_back(frame_.header.cell(column));
  }
  return join(classes, "|");
}

Split TableColumns::split_in(const CsvRow& row) const {
  if (!split_) return Split::unnamed;
  if (!split_when_true_) return split_from_word(row.cell(*split_));
  const std::optional<bool> value = boolean_in(row.cell(*split_));
  if (!value) return Split::unnamed;
  if (*value) return *split_when_true_;
  return split_when_true_ == Split::training ? Split::validation : Split::training;
}

bool TableColumns::has_extra_cells(const CsvRow& row) const {
  const Index width = std::ssize(frame_.header.cells);
  // An unquoted comma among tags or in a number shifts all the later cells.
  const bool is_affected = query_.has_targets() ? width > 0 : label_ && *label_ + 1 == width;
  return is_affected && std::ssize(row.cells) > width;
}

}  // namespace trainerd::inline data
