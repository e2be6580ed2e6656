// A Source is the unit of indexing: a shard, a class folder or a table. It is scanned as a whole,
// and again when it changes. A Reading is the set of sources that a job takes its samples from.

#pragma once

#include "data/discovery/account.h"
#include "data/formats/table.h"

namespace trainerd::inline data {

struct Source {
  enum class Kind { shard, class_folder, table };

  Kind kind;
  Split split;
  Path path;  // The path is relative to the root.
  // This names a class folder's class. It is above `path` where the splits are inside the classes.
  Path class_folder = path;
  TableQuery query{};  // Shards and class folders take only the flags' values from this.

  std::string key() const;
};

using Sources = std::vector<Source>;

bool has_split(const Sources& sources, std::initializer_list<Split> splits);

struct ScannedSource {
  Path root;
  Source source;
  Scan scan;

  std::string name() const { return absolute_path(root / source.path); }
  const TableFacts& facts() const { return scan.table; }
  // If the file assigns its own records to several splits, that overrides the split in its name.
  void resolve_splits();
  bool provides(std::initializer_list<Split> splits) const;
};

struct ClassList {
  std::string path{};
  std::vector<std::string> names{};
  bool is_from_flag = false;
  TaskKind task = TaskKind::classification;  // A pack records its task beside the names.
};

struct Reading {
  std::vector<ScannedSource> parts;
  ClassList class_list;
  std::map<Split, std::string> listed_in;  // These lists of images decide the splits.
  std::vector<Account::Unused> unused;
  std::string unused_images;  // This is the first unused folder that could hold training images.
  Index access_spacing = 0;   // Gzipped shards have access points this many bytes apart.

  bool provides(std::initializer_list<Split> splits) const;
  // `why` completes a sentence that begins with the path.
  void leave_unused(const std::string& path, std::string_view why);
  void leave_part_unused(const std::string& path, std::string_view why);
};

}  // namespace trainerd::inline data
