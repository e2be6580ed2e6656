#include "data/formats/table_frame.h"

#include <set>

#include "base/encoding.h"
#include "base/text.h"

namespace trainerd::inline data {
namespace {

constexpr std::size_t kFirstRows = 64;
constexpr Index kMaxStaleFolders = 16;

std::optional<Index> rank_among(std::string_view heading,
                                std::initializer_list<std::string_view> keys) {
  const auto found = std::ranges::find(keys, heading_key(heading));
  return found == keys.end() ? std::nullopt : std::optional(found - keys.begin());
}

std::optional<Index> path_heading_rank(std::string_view heading) {
  return rank_among(heading, {"path", "filepath", "imagepath", "filepaths", "imgpath", "filename",
                              "file", "fname", "imagefile", "image", "imagename", "imageid", "img",
                              "imgname", "imgid", "name", "id"});
}

bool has_known_heading(const CsvRow& row, const TableQuery& query) {
  return std::ranges::any_of(row.cells, [&](const std::string& cell) {
    const bool is_asked_for = is_among(cell, {query.path_column, query.label_column});
    return path_heading_rank(cell) || label_heading_rank(cell) ||
           (is_asked_for && !cell.empty() && !Label::of(cell).number);
  });
}

std::vector<CsvRow> first_rows_of(const TableText& text, Spacing spacing) {
  std::vector<CsvRow> rows;
  CsvReader reader = text.rows(spacing);
  for (std::optional<CsvRow> row; rows.size() < kFirstRows && (row = reader.next());)
    rows.push_back(std::move(*row));
  return rows;
}

// Returns the columns that may name the images, the likeliest first.
std::vector<Index> likely_path_columns(const std::vector<CsvRow>& rows, const TableQuery& query) {
  constexpr Index kUnknown = 100;
  constexpr std::size_t kMaxTried = 4;
  struct Evidence {
    Index image_names = 0;
    Index rank = kUnknown;
  };
  std::map<Index, Evidence> columns;
  for (const CsvRow& row : rows) {
    const bool is_header = has_known_heading(row, query);
    for (Index i = 0; i < std::ssize(row.cells); ++i) {
      const std::string& cell = row.cells[i];
      if (!query.path_column.empty() && heading_key(cell) == heading_key(query.path_column) &&
          is_header) {
        return {i};
      }
      Evidence& column = columns[i];
      column.image_names += is_named_like_image(cell) ? 1 : 0;
      if (is_header)
        column.rank = std::min(column.rank, path_heading_rank(cell).value_or(kUnknown));
      // A column of row numbers, masks or labels could match files by chance.
      const bool is_excluded = label_heading_rank(cell) || heading_key(cell).starts_with("mask") ||
                               (cell.empty() && &row == rows.data());
      if (is_excluded && column.rank == kUnknown && (is_header || cell.empty())) ++column.rank;
    }
  }
  if (!query.path_column.empty()) {
    const Index number = parse_number<Index>(query.path_column).value_or(0);
    return columns.contains(number - 1) ? std::vector{number - 1} : std::vector<Index>();
  }
  std::vector<Index> likely;
  likely.reserve(columns.size());
  for (const auto& [column, evidence] : columns) likely.push_back(column);
  std::ranges::stable_sort(likely, {}, [&](Index column) {
    return std::pair(columns[column].image_names == 0, columns[column].rank);
  });
  // If some cells are image files' names, no other column is meant, even if those files are gone.
  const bool has_names = !likely.empty() && columns[likely[0]].image_names > 0;
  std::erase_if(likely, [&](Index column) {
    return has_names ? columns[column].image_names == 0 : columns[column].rank > kUnknown;
  });
  likely.resize(std::min(likely.size(), kMaxTried));
  return likely;
}

// A row of unknown headings could also be a sample whose image is missing. Its label would recur.
bool could_be_header(const std::vector<CsvRow>& rows, const CsvRow& row) {
  if (row.cells.size() < 2) return false;
  for (Index i = 0; i < std::ssize(row.cells); ++i) {
    const std::string& cell = row.cells[i];
    const auto repeats = [&](const CsvRow& other) {
      return !cell.empty() && other.cells != row.cells && other.cell(i) == cell;
    };
    if (Label::of(cell).number || std::ranges::any_of(rows, repeats)) return false;
  }
  return true;
}

// `first` is the first row that is known to name an image.
void find_header(TableFrame& frame, const std::vector<CsvRow>& rows, Index first,
                 const TableQuery& query) {
  const std::span before(rows.data(), first);
  const std::size_t cells = first < std::ssize(rows) ? rows[first].cells.size() : 0;
  auto header = std::ranges::find_if(before, [&](const CsvRow& row) {
    return has_known_heading(row, query) && (row.cells.size() > 1 || cells <= 1);
  });
  if (frame.text->is_json()) header = before.begin();
  for (auto row = before.begin(); header == before.end() && row != before.end(); ++row) {
    if (row->cells.size() >= cells && could_be_header(rows, *row)) header = row;
  }
  if (header != before.end()) {
    frame.header = *header;
    frame.first_line = header->line + 1;
    return;
  }
  const auto is_data = [&](const CsvRow& row) { return row.cells.size() == cells; };
  const auto data = std::ranges::find_if(rows, is_data);
  frame.first_line = data == rows.end() ? 0 : data->line;
}

// A table of ids is about images if it has labels that recur. A table of classes has none.
bool looks_like_samples(const TableFrame& frame, const std::vector<CsvRow>& rows,
                        const TableQuery& query) {
  const auto is_name = [&](const CsvRow& row) { return is_named_like_image(frame.path_in(row)); };
  if (std::ranges::any_of(rows, is_name)) return true;
  const std::string key = heading_key(frame.header.cell(frame.path_column));
  if (path_heading_rank(key) && !is_among(key, {"id", "name"})) return true;
  const auto labels =
      std::find_if(frame.header.cells.begin(), frame.header.cells.end(), label_heading_rank);
  const bool has_heading = labels != frame.header.cells.end();
  // Outside a split's own table, two columns of numbers are more likely to join two other tables.
  const bool may_be_join =
      query.split == Split::unnamed && Label::of(frame.path_in(rows.back())).number;
  const bool is_plain_pair = query.is_named_for_labels() && rows.back().cells.size() == 2 &&
                             !may_be_join && (frame.header.cells.empty() || path_heading_rank(key));
  if (!has_heading && !is_plain_pair) return false;
  const Index column = has_heading ? labels - frame.header.cells.begin() : 1;
  std::set<std::string> ids;
  std::set<std::string> values;
  for (const CsvRow& row : rows) {
    ids.insert(frame.path_in(row));
    values.insert(row.cell(column));
  }
  return ids.size() == rows.size() && 3 * values.size() <= 2 * rows.size();
}

// Returns how many of the rows name files that exist.
Index try_frame(TableFrame& frame, const std::vector<CsvRow>& rows, const TableQuery& query,
                ImageSearch& search) {
  std::vector<std::string> cells;
  cells.reserve(rows.size());
  for (const CsvRow& row : rows) cells.push_back(frame.path_in(row));
  const ImageSearch::Result result = search.find(cells, query.split);
  Index first = 0;
  while (first < std::ssize(rows) && result.files[first].folder == nullptr &&
         !is_named_like_image(cells[first])) {
    ++first;
  }
  find_header(frame, rows, first, query);
  const Index found = result.rival ? std::ssize(rows) - first : result.found;
  frame.names_images = looks_like_samples(frame, rows, query);
  const Index data_rows =
      std::ranges::count_if(rows, [&](const CsvRow& row) { return row.line >= frame.first_line; });
  // A column of small numbers, such as a log's epochs, matches 1.jpg and 2.jpg by chance.
  const std::string heading = heading_key(frame.header.cell(frame.path_column));
  const bool is_chance = !heading.empty() && Label::of(cells.back()).number &&
                         query.path_column.empty() && !path_heading_rank(heading) &&
                         heading.find("id") == std::string::npos;
  frame.is_resolved = found > 0 && !is_chance && (frame.names_images || 2 * found >= data_rows);
  return found;
}

// A column called "id" may only number the rows, and so match 1.jpg and 2.jpg by chance.
void refuse_rival_ids(const TableFrame& chosen, const TableQuery& query, ImageSearch& search) {
  if (!query.path_column.empty() || heading_key(chosen.header.cell(chosen.path_column)) != "id")
    return;
  std::vector<CsvRow> rows = first_rows_of(*chosen.text, chosen.spacing);
  std::erase_if(rows, [&](const CsvRow& row) { return row.line < chosen.first_line; });
  if (rows.empty() || !Label::of(chosen.path_in(rows[0])).number) return;
  for (TableFrame other = {chosen.text, chosen.spacing, 0, chosen.header};
       other.path_column < std::ssize(chosen.header.cells); ++other.path_column) {
    std::vector<std::string> cells;
    bool differs = false;
    for (const CsvRow& row : rows) {
      cells.push_back(other.path_in(row));
      differs = differs || cells.back() != chosen.path_in(row);
    }
    if (!differs || std::set(cells.begin(), cells.end()).size() < cells.size() ||
        label_heading_rank(chosen.header.cell(other.path_column)))
      continue;
    const ImageSearch::Result result = search.find(cells, query.split);
    if (result.found < std::ssize(cells)) continue;
    throw BadInput("could name its images in {} or in {}. Choose one with --path_column",
                   chosen.describe(chosen.path_column), chosen.describe(other.path_column));
  }
}

}  // namespace

std::string heading_key(std::string_view heading) {
  std::string key = lower_case(composed(std::string(heading)));
  std::erase_if(key, [](char c) { return c > 0 && std::isalnum(c) == 0; });
  return key;
}

std::optional<Index> label_heading_rank(std::string_view heading) {
  return rank_among(
      heading, {"label", "labels", "class", "classname", "classid", "labelid", "labelname",
                "category", "target", "synset", "classlabel", "categoryid", "predictionstring"});
}

TableFrame TableFrame::find(const TableText& text, const TableQuery& query, ImageSearch& search) {
  std::optional<TableFrame> best;
  Index best_found = -1;
  for (const Spacing spacing : {Spacing::last_space, Spacing::whole_line, Spacing::first_space}) {
    const std::vector<CsvRow> rows = first_rows_of(text, spacing);
    for (const Index column : likely_path_columns(rows, query)) {
      for (Index stale = 0; stale <= (query.image_root ? kMaxStaleFolders : 0); ++stale) {
        TableFrame frame{&text, spacing, column, {}, 0, stale};
        const Index found = try_frame(frame, rows, query, search);
        if (found > best_found) best = frame;
        best_found = std::max(best_found, found);
        if (found > 0 || frame.path_in(rows.back()).find('/') == std::string::npos) break;
      }
      if (best && best->is_resolved) break;
    }
    if (text.rows(spacing).separator() != ' ' || best_found == std::ssize(rows)) break;
  }
  if (!best && !query.path_column.empty())
    throw BadInput("has no column '{}', which --path_column names", query.path_column);
  if (best && best->is_resolved) refuse_rival_ids(*best, query, search);
  return best.value_or(TableFrame{&text});
}

void TableFrame::for_each_row(const std::function<void(const CsvRow&)>& visit) const {
  CsvReader rows = text->rows(spacing);
  while (const std::optional<CsvRow> row = rows.next()) {
    if (row->line < first_line || row->cells == header.cells) continue;
    if (!row->cell(0).starts_with('#') || is_named_like_image(row->cell(path_column))) visit(*row);
  }
}

std::string TableFrame::path_in(const CsvRow& row) const {
  std::string path = row.cell(path_column);
  std::ranges::replace(path, '\\', '/');
  for (Index i = 0; i < stale_folders; ++i) path.erase(0, path.find('/') + 1);
  return path;
}

std::optional<Index> TableFrame::column_named(const std::string& name) const {
  auto found = std::ranges::find(header.cells, name);
  if (found == header.cells.end())
    found = std::ranges::find(header.cells, heading_key(name), heading_key);
  if (found != header.cells.end()) return found - header.cells.begin();
  const Index number = parse_number<Index>(name).value_or(0);
  return number > 0 ? std::optional(number - 1) : std::nullopt;
}

std::string TableFrame::describe(Index column) const {
  const std::string& heading = header.cell(column);
  return heading.empty() ? fmt::format("column {}", column + 1)
                         : fmt::format("the column '{}'", heading);
}

}  // namespace trainerd::inline data
