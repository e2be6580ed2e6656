// A TableFrame says where a table's header and rows are, and which column names the images.

#pragma once

#include <functional>

#include "data/formats/image_search.h"
#include "data/formats/table.h"
#include "data/formats/table_text.h"

namespace trainerd::inline data {

// Headings are compared in this form, so that "File Name" is "file_name".
std::string heading_key(std::string_view heading);
// The lower ranks are the clearer headings. Other headings have no rank.
std::optional<Index> label_heading_rank(std::string_view heading);

struct TableFrame {
  const TableText* text = nullptr;
  Spacing spacing = Spacing::last_space;
  Index path_column = 0;
  CsvRow header{};  // It has no cells if the table has no header.
  Index first_line = 0;
  // A stale absolute path starts with this many folders that --image_root replaces.
  Index stale_folders = 0;

  bool is_resolved = false;   // Many of the first rows name files that exist.
  bool names_images = false;  // The cells or the headings show that the rows are about images.

  // This tries the likely columns on the first rows. It throws BadInput if --path_column is absent.
  static TableFrame find(const TableText& text, const TableQuery& query, ImageSearch& search);

  // This skips titles, comments and repeated headers.
  void for_each_row(const std::function<void(const CsvRow&)>& visit) const;
  std::string path_in(const CsvRow& row) const;

  // A flag names a column by its heading or by its number, from 1.
  std::optional<Index> column_named(const std::string& name) const;
  std::string describe(Index column) const;  // "the column 'label'", "column 2"
};

}  // namespace trainerd::inline data
