#include "data/discovery/describe.h"

#include "base/text.h"
#include "data/formats/name_pattern.h"

namespace trainerd::inline data {
namespace {

// Returns the deepest folder that holds all the sources' images.
Path common_folder(const std::vector<const ScannedSource*>& sources) {
  std::optional<Path> common;
  const auto include = [&](const Path& folder) {
    if (!common) common = folder;
    while (!(folder.native() + '/').starts_with(common->native() + '/') &&
           common->has_relative_path())
      common = common->parent_path();
  };
  for (const ScannedSource* part : sources) {
    const Source& source = part->source;
    if (source.kind == Source::Kind::shard) include(source.path.parent_path());
    if (source.kind == Source::Kind::class_folder) include(source.path);
    for (const TableFacts::Folder& folder : part->facts().folders) {
      if (folder.listed > 0) include(folder.path);
    }
  }
  return absolute_path(sources[0]->root / common.value_or(""));
}

}  // namespace

Account::Reading describe(std::string name, Index images,
                          const std::vector<const ScannedSource*>& sources, Split split,
                          const Reading& reading) {
  const ScannedSource& first = *sources[0];
  const Index count = std::ssize(sources);
  Account::Reading result{std::move(name), images, common_folder(sources), ""};
  const std::string& label_from = first.source.query.label_from;
  switch (first.source.kind) {
    case Source::Kind::shard:
      result.images_from =
          count == 1 ? first.name()
                     : fmt::format("{} shards in {}, such as {}", count, result.images_from,
                                   first.source.path.filename().string());
      result.labels_from = count == 1 ? "that file" : "those files";
      break;
    case Source::Kind::class_folder:
      if (first.source.class_folder != first.source.path)
        result.images_from += "/*/" + first.source.path.filename().string();
      result.labels_from = is_name_pattern(label_from)
                               ? "the file names"
                               : "the names of " + count_of(count, "folder");
      break;
    case Source::Kind::table:
      result.labels_from = fmt::format("{} of {}", first.facts().labels_from, first.name());
      if (first.facts().content == TableFacts::Content::list) {
        result.images_from += ", as listed in " + first.name();
        result.labels_from = first.facts().labels_from;
      }
      if (count > 1)
        result.labels_from += fmt::format(" and {}", count_of(count - 1, "more table"));
      break;
  }
  if (reading.listed_in.contains(split)) {
    result.images_from += ", as listed in " + reading.listed_in.at(split);
  } else if (!first.facts().splits_from.empty()) {
    result.images_from += ", split by " + first.facts().splits_from;
  }
  return result;
}

}  // namespace trainerd::inline data
