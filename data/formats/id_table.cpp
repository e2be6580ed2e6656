#include "data/formats/id_table.h"

#include "base/text.h"
#include "data/formats/table_frame.h"

namespace trainerd::inline data {

IdTable IdTable::read(const Path& file, TableQuery query) try {
  const Storage storage({});
  if (!storage.stat(file)) throw BadInput("does not exist");
  const Path root = query.image_root.value_or(absolute_path(file).parent_path());
  query.file = file.filename();
  // Ids such as "1" may name a training image too, and a table to predict is seldom about those.
  query.split = split_of_table(query.file);
  if (query.split == Split::unnamed) query.split = Split::test;
  query.is_named_by_flag = true;
  ImageSearch search(storage, root, {""}, ImageSearch::kMaxLevels);
  const TableText text(storage, file);
  const TableFrame frame = TableFrame::find(text, query, search);

  IdTable table{frame.header.cell(frame.path_column), {}, {}};
  std::vector<std::string> cells;
  frame.for_each_row([&](const CsvRow& row) {
    if (row.has_open_quote) throw BadInput("has a quote on line {} that is not closed", row.line);
    table.ids.push_back(row.cell(frame.path_column));
    cells.push_back(frame.path_in(row));
  });
  if (cells.empty()) throw BadInput("has no rows");
  const ImageSearch::Result found = search.find(cells, query.split);
  if (found.rival) {
    throw BadInput("names images that are both in {} and in {}. Choose one with --image_root",
                   absolute_path(root / found.base).string(),
                   absolute_path(root / *found.rival).string());
  }
  if (found.missing == std::ssize(cells)) {
    throw BadInput(
        "names no image in {}, such as '{}'. --image_root says where the images are, and "
        "--path_column which column names them",
        root.string(), printable(cells[0]));
  }
  for (Index i = 0; i < std::ssize(cells); ++i)
    table.paths.push_back(root / found.path_of(i, cells[i]));
  return table;
} catch (const BadInput& error) {
  throw BadInput("{} {}", printable(absolute_path(file).native()), error.what());
}

}  // namespace trainerd::inline data
