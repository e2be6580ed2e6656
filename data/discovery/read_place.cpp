#include "data/discovery/read_place.h"

#include "base/checksum.h"
#include "base/json.h"
#include "base/text.h"
#include "data/discovery/index.h"
#include "data/discovery/precedence.h"
#include "data/discovery/split_lists.h"
#include "data/discovery/unused.h"
#include "data/formats/shard.h"

namespace trainerd::inline data {
namespace {

// The threads that touch the storage share this state, because they may outlive the PlaceReader.
struct PlaceState {
  Place place;
  LayoutFlags flags;
  Tree tree;
  Survey survey{};
  Sources skipped{};
  Reading reading{};

  // The list nearest to the chosen sources counts.
  void read_class_list() {
    const auto distance = [&](const Path& list) {
      const std::string folder = list.parent_path() / "";
      const bool is_above = std::ranges::any_of(reading.parts, [&](const ScannedSource& part) {
        return part.source.path.native().starts_with(folder);
      });
      return std::pair(!is_above, is_above ? -std::ssize(folder) : std::ssize(folder));
    };
    std::ranges::stable_sort(survey.class_lists, {}, distance);
    for (const Path& list : survey.class_lists) {
      const std::string text = tree.text_of(list);
      const bool is_info = list.filename() == "_info.json";
      const std::vector<std::string> names =
          is_info ? json_strings_in(text, "class_names") : class_list(text);
      if (names.empty() || names == reading.class_list.names) continue;
      if (reading.class_list.names.empty()) {
        reading.class_list = {tree.name_of(list), names};
        const JsonValue task = is_info ? parse_json_object(text)["task"] : JsonValue();
        if (const auto* name = std::get_if<std::string>(&task))
          reading.class_list.task = task_named(*name);
      } else if (!flags.class_names && !distance(list).first) {
        throw BadInput("{} and {} list different classes. Choose one with --class_names",
                       reading.class_list.path, tree.name_of(list));
      } else {
        reading.leave_unused(tree.name_of(list),
                             "is ignored, because another list names the classes");
      }
    }
  }

  [[noreturn]] void refuse_empty() const {
    std::string advice =
        "trainerd reads one folder of images per class, TFRecord or WebDataset shards, a CSV of "
        "paths and labels, CIFAR's binary batches, and IDX files like train-images-idx3-ubyte";
    if (!reading.unused.empty()) advice = reading.unused[0].message;
    for (const auto& [folder, listing] : tree.listed_so_far()) {
      for (const std::string& name : listing.other_files) {
        const char* own = advice_for_file(name);
        if (own != nullptr && (place.is_folder || folder / name == place.path))
          advice = fmt::format("{} is not supported. {}", (folder / name).string(), own);
      }
    }
    throw BadInput("{} has no data in a supported format. {}", tree.name_of(place.path), advice);
  }
};

class PlaceReader {
 public:
  PlaceReader(const SharedStorage& storage, const Place& place, const DataOptions& options,
              const Peers& peers)
      : storage_(storage),
        options_(options),
        peers_(peers),
        state_(std::make_shared<PlaceState>(
            PlaceState{place, options.layout, Tree(storage, place.root, place.hidden)})) {}

  Reading run(const std::string& other_heading) && {
    PlaceState& state = *state_;
    with_storage([](PlaceState& s) { s.survey = survey_place(s.tree, s.place, s.flags); });
    Precedence precedence(state.place, state.flags, state.survey.folders, state.reading);
    std::vector<ScannedSource> tables = scan_tables({Split::unnamed, Split::training}, "");
    peers_.with_shared_errors([&] { precedence.choose_training(std::move(tables)); });
    const std::string heading =
        other_heading.empty() ? precedence.training_heading() : other_heading;
    for (const Split split : {Split::validation, Split::test}) {
      const bool is_needed = split == Split::validation || !precedence.has_validation();
      if (!is_needed) leave_test_tables_unused();
      tables = is_needed ? scan_tables({split}, heading) : std::vector<ScannedSource>();
      peers_.with_shared_errors([&] { precedence.choose_validation(split, std::move(tables)); });
    }

    Sources folders;
    const std::vector<ScannedSource> lists = precedence.take_lists();
    peers_.with_shared_errors([&] {
      folders = precedence.take_folders();
      if (folders.empty() && state.reading.parts.empty()) state.refuse_empty();
    });
    if (lists.empty()) skip_unneeded(folders);
    DataIndex index =
        build_index(storage_, state.place.root, folders,
                    cache_file(state.skipped.empty() ? "images" : "some images"), peers_);
    state.reading.access_spacing = index.access_spacing;
    std::ranges::move(index.parts, std::back_inserter(state.reading.parts));
    peers_.with_shared_errors([&] { apply_split_lists(state.reading, lists); });
    with_storage([](PlaceState& s) {
      s.read_class_list();
      name_unused(s.tree, s.place, s.survey, s.skipped, s.reading);
    });
    peers_.with_shared_errors([&] { refuse_lost_training(); });
    return std::move(state.reading);
  }

 private:
  void with_storage(void (*work)(PlaceState&)) const {
    peers_.with_shared_errors(
        [&] { await_storage(storage_, [state = state_, work] { work(*state); }); });
  }

  // Each round of scans has its own file, so that none overwrites another's.
  Path cache_file(std::string_view round) const {
    if (options_.index_folder.empty()) return {};
    const Place& place = state_->place;
    return options_.index_folder / "index" /
           short_digest(fmt::format("{} {} {}", place.root.string(), place.path.string(), round));
  }

  std::vector<ScannedSource> scan_tables(std::initializer_list<Split> splits,
                                         const std::string& training_heading) const {
    Sources tables = state_->survey.tables;
    std::erase_if(tables, [&](const Source& table) { return !has_split({table}, splits); });
    for (Source& table : tables) table.query.training_heading = training_heading;
    const Path file = cache_file(fmt::format("tables {}", static_cast<int>(*splits.begin())));
    return build_index(storage_, state_->place.root, tables, file, peers_).parts;
  }

  // A lone validation split may train, but not while the real training images lie unread beside it.
  void refuse_lost_training() const {
    const PlaceState& state = *state_;
    const Reading& reading = state.reading;
    if (options_.use == DataOptions::Use::validation || state.place.role == Split::validation)
      return;
    if (reading.unused_images.empty() || reading.provides({Split::training, Split::unnamed}) ||
        !reading.provides({Split::validation, Split::test}))
      return;
    if (state.survey.folders.has_several_datasets)
      throw BadInput("{}", state.survey.folders.problem);
    throw BadInput("only a validation split was found, and {}",
                   no_labels_message(reading.unused_images));
  }

  void leave_test_tables_unused() const {
    for (const Source& table : state_->survey.tables) {
      if (table.split != Split::test) continue;
      state_->reading.leave_unused(state_->tree.name_of(table.path),
                                   "is ignored, because the data has a validation split");
    }
  }

  // A job that only validates, with known classes, is spared the indexing of the training split.
  void skip_unneeded(Sources& folders) const {
    const bool only_validates = state_->place.role == Split::validation ||
                                (options_.use == DataOptions::Use::validation &&
                                 options_.known_classes && !options_.validates_on_training_split());
    const bool has_validation = has_split(folders, {Split::validation, Split::test}) ||
                                state_->reading.provides({Split::validation, Split::test});
    if (!only_validates || !has_validation) return;
    std::erase_if(folders, [&](const Source& source) {
      if (source.split == Split::training) state_->skipped.push_back(source);
      return source.split == Split::training;
    });
  }

  const SharedStorage& storage_;
  const DataOptions& options_;
  const Peers& peers_;
  std::shared_ptr<PlaceState> state_;
};

}  // namespace

Reading read_place(const SharedStorage& storage, const Place& place, const DataOptions& options,
                   const std::string& training_heading, const Peers& peers) {
  return PlaceReader(storage, place, options, peers).run(training_heading);
}

}  // namespace trainerd::inline data
