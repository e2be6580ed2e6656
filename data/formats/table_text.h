// TableText holds a CSV, text or JSON Lines file as rows of cells.

#pragma once

#include "data/formats/csv.h"
#include "data/storage/storage.h"

namespace trainerd::inline data {

class TableText {
 public:
  static constexpr Index kMaxBytes = Index{1} << 30;

  // This throws BadInput, with the rest of a sentence that begins with the path.
  TableText(const Storage& storage, const Path& path);

  // The keys of JSON Lines come first, as a header on line 0.
  CsvReader rows(Spacing spacing) const;
  bool is_json() const { return is_json_; }

 private:
  bool is_json_;
  std::string text_;
};

}  // namespace trainerd::inline data
