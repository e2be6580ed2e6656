#include "data/discovery/read_data.h"

#include <set>

#include "base/encoding.h"
#include "data/discovery/read_place.h"
#include "data/discovery/split_lists.h"
#include "data/discovery/unused.h"
#include "data/formats/name_pattern.h"
#include "data/formats/shard.h"

namespace trainerd::inline data {
namespace {

// Returns `path` relative to `folder`, if it lies below it.
std::optional<Path> below(const Path& folder, const Path& path) {
  Path inside = absolute_path(path).lexically_relative(absolute_path(folder));
  if (inside.empty() || inside == "." || *inside.begin() == "..") return std::nullopt;
  return inside;
}

Place place_of(const Storage& storage, const Path& path, const char* flag,
               const DataOptions& options) {
  const std::optional<FileInfo> info = storage.stat_now(path);
  if (!info) throw BadInput("{} does not exist. Check --{}", path.string(), flag);
  if (info->is_folder) return {path, "", true};
  // --data_dir says where the images of a table below it may be.
  if (const std::optional<Path> inside = below(options.path, path))
    return {options.path, *inside, false};
  return {path.parent_path(), path.filename(), false};
}

std::vector<Place> places_of(const Storage& storage, const DataOptions& options) {
  const LayoutFlags& flags = options.layout;
  if (is_name_pattern(flags.label_from)) name_pattern(flags.label_from);
  if (flags.image_root && !storage.stat_now(*flags.image_root).value_or(FileInfo()).is_folder)
    throw BadInput("{} is not a folder. Check --image_root", flags.image_root->string());
  std::vector<Place> places;
  const bool has_training = flags.train_data || flags.validation_data != options.path;
  if (!has_training && options.use == DataOptions::Use::training)
    throw BadInput(
        "--validation_data needs --train_data or --data_dir, with other images to train on");
  if (flags.validation_data && options.validates_on_training_split()) {
    throw BadInput("--validation_data and {} both give the validation split. Leave one out",
                   options.fold > 0 ? "--folds" : "--validation_fraction");
  }
  const bool only_validates = options.use == DataOptions::Use::validation && options.known_classes;
  if (has_training && !(flags.validation_data && only_validates)) {
    Place& place =
        places.emplace_back(place_of(storage, flags.train_data.value_or(options.path),
                                     flags.train_data ? "train_data" : "data_dir", options));
    if (flags.train_data || flags.validation_data) place.role = Split::training;
    place.takes_validation_beside = place.role == Split::unnamed;
    if (flags.validation_data)
      place.hidden = below(place.root, *flags.validation_data).value_or("");
  }
  if (flags.validation_data) {
    places.push_back(place_of(storage, *flags.validation_data, "validation_data", options));
    places.back().role = Split::validation;
  }
  return places;
}

// One place may report as unused what the other uses.
void append_reading(Reading& reading, Reading more) {
  std::set<std::string> used;
  for (const Reading* each : {&reading, &more}) {
    for (const ScannedSource& part : each->parts) {
      for (const TableFacts::Folder& folder : part.facts().folders) {
        if (folder.listed > 0) used.insert(absolute_path(part.root / folder.path));
      }
    }
  }
  std::ranges::move(more.parts, std::back_inserter(reading.parts));
  std::ranges::move(more.unused, std::back_inserter(reading.unused));
  reading.listed_in.merge(more.listed_in);
  reading.access_spacing = std::max(reading.access_spacing, more.access_spacing);
  if (reading.class_list.names.empty()) reading.class_list = more.class_list;
  std::erase_if(reading.unused, [&](const Account::Unused& item) {
    return !item.is_partly_used && used.contains(item.path);
  });
}

void refuse_idle_flags(const Reading& reading, const LayoutFlags& flags) {
  const auto has = [&](Source::Kind kind) {
    return std::ranges::any_of(reading.parts,
                               [&](const auto& part) { return part.source.kind == kind; });
  };
  const bool has_table = has(Source::Kind::table) || !reading.listed_in.empty();
  const bool has_columns = has(Source::Kind::table) || has(Source::Kind::shard);
  const bool has_split_column =
      !reading.listed_in.empty() || std::ranges::any_of(reading.parts, [](const auto& part) {
        return part.facts().has_split_column();
      });
  const auto require = [&](bool is_given, bool has_effect, const char* flag, const char* lack) {
    if (!is_given || has_effect) return;
    throw BadInput("{} has no effect, because {}{}", flag, lack,
                   reading.unused.empty() ? "" : ": " + reading.unused[0].message);
  };
  const char* no_table = "no table is in use";
  require(flags.label_from == "table", has(Source::Kind::table), "--label_from=table", no_table);
  require(!flags.label_column.empty(), has_columns, "--label_column",
          "no table with that column is in use");
  require(!flags.path_column.empty(), has_table || has_columns, "--path_column", no_table);
  require(!flags.group_column.empty(), has(Source::Kind::table), "--group_column",
          "no table of labels is in use");
  require(flags.image_root.has_value(), has_table, "--image_root", no_table);
  require(!flags.split_column.empty() && flags.split_column != "none", has_split_column,
          "--split_column", "no table with that column is in use");
  require(is_name_pattern(flags.label_from), !has(Source::Kind::shard), "--label_from",
          "shards carry their own labels");
}

}  // namespace

ClassList read_class_names(const Path& path) {
  constexpr Index kMaxBytes = 64 << 20;
  const std::vector<std::string> names =
      class_list(read_typed_text(path, kMaxBytes, "--class_names"));
  if (names.empty()) throw BadInput("--class_names: {} has no names", path.string());
  if (extension_of(path.native()) == "json")
    throw BadInput("--class_names: {} is JSON. Give a text file with one name on each line",
                   path.string());
  std::set<std::string> seen;
  for (const std::string& name : names) {
    if (!seen.insert(composed(name)).second)
      throw BadInput("--class_names: {} lists '{}' twice", path.string(), name);
  }
  return {path, names, true};
}

Reading read_data(const SharedStorage& storage, const DataOptions& options, const Peers& peers) {
  std::vector<Place> places;
  peers.with_shared_errors([&] {
    places = await_storage(storage, [storage, options] { return places_of(*storage, options); });
  });
  Reading reading;
  for (const Place& place : places) {
    const std::string heading = reading.parts.empty() ? "" : reading.parts[0].facts().label_heading;
    Reading own = read_place(storage, place, options, heading, peers);
    if (place.role != Split::unnamed) assign_role(own, place.role, !options.layout.validation_data);
    if (reading.parts.empty()) {
      reading = std::move(own);
    } else {
      append_reading(reading, std::move(own));
    }
  }
  peers.with_shared_errors([&] {
    refuse_idle_flags(reading, options.layout);
    remove_validation_from_training(reading);
    count_unlisted_images(reading);
    if (!options.layout.class_names) return;
    const TaskKind task = reading.class_list.task;
    reading.class_list = read_class_names(*options.layout.class_names);
    reading.class_list.task = task;
  });
  return reading;
}

}  // namespace trainerd::inline data
