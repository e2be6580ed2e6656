#include <array>
#include <set>
#include <utility>

#include "base/checksum.h"
#include "base/text.h"
#include "data/discovery/describe.h"
#include "data/discovery/index.h"
#include "data/discovery/label_names.h"
#include "data/discovery/targets.h"
#include "data/formats/label_kinds.h"
#include "data/loading/record_set.h"

namespace trainerd::inline data {
namespace {

constexpr Index kBlockBytes = 2 << 20;

std::string format_of(const Scan& scan) {
  constexpr std::array kNames{"", "TFRecord", "tar", "CIFAR", "class folders"};
  if (scan.format != Scan::Format::table) return kNames.at(static_cast<int>(scan.format));
  return fmt::format("the table {}", printable(scan.dependencies[0].first));
}

// A pack says what its task is, and needs no flag.
TaskKind choose_task(const Reading& reading, const DataOptions& options) {
  const ClassList& list = reading.class_list;
  if (!options.layout.task) return list.task;
  if (list.task != TaskKind::classification && list.task != options.layout.task) {
    throw BadInput("{} was packed with --task={}, so it cannot serve --task={}",
                   options.path.string(), name_of(list.task), name_of(*options.layout.task));
  }
  return *options.layout.task;
}

class Assembler {
 public:
  Assembler(Reading& reading, const DataOptions& options, std::shared_ptr<RecordStore> store)
      : reading_(reading),
        options_(options),
        store_(std::move(store)),
        task_(choose_task(reading, options)) {
    if (has_classes()) data_.account.class_names_from = unify_labels(reading, options);
    for (const ScannedSource& part : reading.parts) {
      for (const Label& label : part.scan.labels) {
        if (!is_unlabeled(label)) labels_[label.split].insert({label.number, label.name});
      }
    }
  }

  Data run() {
    const std::optional<Split> validation = choose_validation();
    const std::optional<Split> training = first_of({Split::training, Split::unnamed});
    data_.name = options_.path.filename();
    if (has_classes()) {
      refuse_other_tasks(training ? training : validation);
      data_.classes = choose_classes(labels_of(training), labels_of(validation));
    } else {
      targets_.emplace(task_, reading_, labels_of(training), labels_of(validation),
                       options_.known_classes);
      data_.classes = targets_->classes();
      data_.targets = targets_->table();
    }
    collect_errors_and_notes(training, validation);
    std::vector<Part> validation_parts = take_records(validation, "validation");
    std::vector<Part> training_parts = take_records(training, "training");
    std::ranges::reverse(data_.account.readings);
    if (data_.account.readings.empty()) refuse_empty();
    name_left_records(Split::unnamed, "image", "with no known split");
    name_left_records(Split::validation, "validation image",
                      labels_.contains(Split::validation) ? not_validating_ : "with no label");
    name_left_records(Split::test, "test image",
                      labels_.contains(Split::test) ? not_validating_ : "with no label");
    name_left_records(Split::unused, "image", "that no split includes");
    data_.account.unused = std::move(reading_.unused);

    for (ScannedSource& part : reading_.parts) store_->scans.push_back(std::move(part.scan));
    data_.validation = make_record_set(store_, std::move(validation_parts));
    data_.training = make_record_set(store_, std::move(training_parts));
    return std::move(data_);
  }

 private:
  bool has_classes() const { return task_ == TaskKind::classification; }
  bool is_unlabeled(const Label& label) const {
    return label.is_missing() || (has_classes() && label.number.value_or(0) < 0);
  }

  std::uint32_t group_id(const std::string& name) {
    const auto [entry, is_new] = group_ids_.try_emplace(name, data_.group_names.size());
    if (is_new) data_.group_names.push_back(name);
    return entry->second;
  }

  std::optional<Split> first_of(std::initializer_list<Split> splits) const {
    for (const Split split : splits) {
      if (labels_.contains(split)) return split;
    }
    return std::nullopt;
  }

  std::vector<Label> labels_of(std::optional<Split> split) const {
    if (!split) return {};
    return {labels_.at(*split).begin(), labels_.at(*split).end()};
  }

  // Kaggle-style test images often sit in one folder called "unknown", which cannot validate.
  std::optional<Split> choose_validation() {
    const std::optional<Split> split = first_of({Split::validation, Split::test});
    const std::vector<Label> training = labels_of(first_of({Split::training, Split::unnamed}));
    const std::vector<Label> own = labels_of(split);
    if (training.empty() || own.empty()) return split;
    if (options_.validates_on_training_split()) {
      not_validating_ =
          options_.fold > 0 ? "that a fold replaces" : "that --validation_fraction replaces";
      return std::nullopt;
    }
    if (own[0].number || !has_classes()) return split;
    const std::vector<Index> classes =
        ClassMap::of(training, {}, reading_.class_list.names, 0).classes_of(own);
    if (*std::ranges::max_element(classes) >= 0) return split;
    const std::string why = fmt::format(
        "none of its classes (such as '{}') appears in the training split", own[0].name);
    if (options_.layout.validation_data) {
      throw BadInput("{} cannot validate, because {}", options_.layout.validation_data->string(),
                     why);
    }
    reading_.unused.push_back({.path = options_.path,
                               .message = "the validation split is ignored, because " + why,
                               .is_partly_used = true});
    not_validating_ = "of other classes";
    return std::nullopt;
  }

  // A model with known classes was trained already, so its labels have passed this check.
  void refuse_other_tasks(std::optional<Split> split) const {
    if (!split || options_.layout.labels_are_classes() || options_.known_classes) return;
    for (const ScannedSource& part : reading_.parts) {
      if (part.provides({*split}) && !part.facts().objection.empty())
        throw BadInput("{} {}", part.name(), part.facts().objection);
    }
    // A shard's labels are judged together with the other shards'. Its integers are class indices.
    Index images = 0;
    for (const ScannedSource& part : reading_.parts) {
      if (part.source.kind == Source::Kind::shard && part.provides({*split}))
        images += std::ssize(part.scan.records);
    }
    const std::set<Label>& labels = labels_.at(*split);
    if (images == 0 ||
        std::ranges::all_of(labels, [](const Label& l) { return l.number.has_value(); }))
      return;
    const std::string objection = objection_to_values(labels, images, "", "its shards");
    if (!objection.empty()) throw BadInput("{} {}", options_.path.string(), objection);
  }

  ClassMap choose_classes(const std::vector<Label>& training,
                          const std::vector<Label>& validation) {
    const ClassList& list = reading_.class_list;
    const bool has_names = !training.empty() && !training[0].number;
    if (has_names && !validation.empty() && validation[0].number && validation[0].name.empty() &&
        !Label::of(training[0].name).number) {
      data_.account.class_names_from =
          "the training split. A validation label is taken as a position among its sorted names";
    }
    const std::optional<ClassMap>& known = options_.known_classes;
    const std::vector<Label>& own = training.empty() ? validation : training;
    if (known && !known->names.empty() && !Label::of(known->names[0]).number && !own.empty() &&
        own[0].number && own[0].name.empty()) {
      data_.account.class_names_from = fmt::format(
          "the model. Each label is taken as a position among its classes, which begin with '{}'. "
          "--class_names names the numbers",
          known->names[0]);
    }
    if (!list.is_from_flag || (known && known->names == list.names))
      return known ? *known : ClassMap::of(training, validation, list.names, options_.classes);

    ClassMap map{list.names};
    const Index count = known ? known->size() : options_.classes;
    if (count > 0 && count != map.size()) {
      throw BadInput("{} lists {}, but the model has {} classes", list.path,
                     count_of(map.size(), "name"), count);
    }
    for (const std::vector<Label>* labels : {&training, &validation}) {
      const std::vector<Index> classes = map.classes_of(*labels);
      const auto unlisted = std::ranges::find(classes, -1);
      if (unlisted == classes.end()) continue;
      throw BadInput("the data has the class '{}', which {} does not list",
                     (*labels)[unlisted - classes.begin()].text(), list.path);
    }
    return map;
  }

  // A completely damaged split has no labels, so errors count unless their split is known and
  // unused.
  void collect_errors_and_notes(std::optional<Split> training, std::optional<Split> validation) {
    // A thousand shards may have the same note, which is shown once.
    std::map<std::string_view, std::vector<const ScannedSource*>> parts_by_note;
    for (const ScannedSource& part : reading_.parts) {
      const Split split = part.source.split;
      if (split != training && split != validation && split != Split::unnamed &&
          labels_.contains(split)) {
        continue;
      }
      // Only names with digits get a warning, since a shard has them and a LICENSE file does not.
      if (part.scan.format == Scan::Format::none &&
          part.source.path.filename().native().find_first_of("0123456789") != std::string::npos) {
        reading_.leave_unused(part.name(), "is ignored, because it is not in a supported format");
      }
      for (const std::string& note : part.scan.notes) parts_by_note[note].push_back(&part);
      for (const ScanError& error : part.scan.errors) {
        data_.index_errors.push_back(
            fmt::format("{} at {} {}", part.name(), error.location, error.message));
      }
    }
    for (const auto& [note, parts] : parts_by_note) {
      const std::string others =
          parts.size() == 1 ? "" : fmt::format(". The same goes for {} more", parts.size() - 1);
      reading_.leave_part_unused(parts[0]->name(), std::string(note) + others);
    }
  }

  std::vector<Part> take_records(std::optional<Split> split, const char* name) {
    if (!split) return {};
    const std::vector<Label> labels = labels_of(split);
    const std::vector<Index> classes =
        targets_ ? targets_->rows_of(labels) : data_.classes.classes_of(labels);
    std::vector<Part> parts;
    std::vector<const ScannedSource*> sources;
    Index count = 0;
    for (Index i = 0; i < std::ssize(reading_.parts); ++i) {
      ScannedSource& source = reading_.parts[i];
      Scan& scan = source.scan;
      if (std::ranges::count(scan.labels, *split, &Label::split) == 0) continue;
      std::vector<Index> own_classes;
      for (const Label& label : scan.labels) {
        const auto found =
            std::lower_bound(labels.begin(), labels.end(), Label{label.number, label.name});
        const bool is_known = label.split == split && !is_unlabeled(label);
        own_classes.push_back(is_known ? classes[found - labels.begin()] : -1);
      }
      // Most sources hold one split, so the taken records stay in place and the others move out.
      std::vector<Record>& taken =
          parts.emplace_back(Part{i, std::exchange(scan.records, {})}).records;
      std::size_t kept = 0;
      for (Record record : taken) {
        const Label& label = scan.labels[record.label];
        if (own_classes[record.label] >= 0) {
          if (!options_.layout.group_column.empty())
            parts.back().groups.push_back(group_id(label.group));
          record.label = own_classes[record.label];
          taken[kept++] = record;
        } else if (label.split != split) {
          scan.records.push_back(record);
        } else {
          data_.index_errors.push_back(
              fmt::format("{} {}", name_of_record(source.root, scan, record), label_error(label)));
        }
      }
      taken.resize(kept);
      taken.shrink_to_fit();
      scan.records.shrink_to_fit();
      if (taken.empty()) continue;
      data_.format = format_of(scan);
      sources.push_back(&source);
      count += std::ssize(taken);
    }
    if (count == 0) return parts;
    data_.account.readings.push_back(describe(name, count, sources, *split, reading_));
    if (targets_) data_.account.readings.back().labels_from += targets_->describe_separator();
    return parts;
  }

  // This reports the records that neither split has taken.
  void name_left_records(Split split, std::string_view noun, std::string_view why) {
    Index count = 0;
    Account::Unused first;
    for (const ScannedSource& part : reading_.parts) {
      for (const Record& record : part.scan.records) {
        if (part.scan.labels[record.label].split != split) continue;
        if (++count == 1) first = {part.name(), name_of_record(part.root, part.scan, record)};
      }
    }
    if (count == 0) return;
    const std::string message =
        fmt::format("skipping {} {}, such as {}", count_of(count, noun), why, first.message);
    reading_.unused.push_back({.path = first.path, .message = message, .is_partly_used = true});
  }

  [[noreturn]] void refuse_empty() const {
    const auto noted = std::ranges::find_if(
        reading_.parts, [](const ScannedSource& part) { return !part.scan.notes.empty(); });
    const std::string cause = noted != reading_.parts.end()
                                  ? noted->name() + " " + noted->scan.notes[0]
                              : !data_.index_errors.empty() ? data_.index_errors[0]
                              : reading_.unused.empty()     ? ""
                                                            : reading_.unused[0].message;
    // A resumed run's classes fit no image if the labels now come from another source.
    const ScannedSource& first = reading_.parts.front();
    const std::string source =
        options_.known_classes ? ". The labels come from " +
                                     describe("", 0, {&first}, Split::unused, reading_).labels_from
                               : "";
    throw BadInput("{} has no readable labeled images{}{}{}", options_.path.string(),
                   cause.empty() ? "" : ": ", cause, source);
  }

  std::string label_error(const Label& label) const {
    if (targets_) return targets_->error_of(label);
    if (label.is_missing()) return "has no label";
    if (is_unlabeled(label)) {
      return fmt::format(
          "has no label, since {} marks an unlabeled image. --task=classification makes it a class",
          label.text());
    }
    return fmt::format("has the label {}, which is not one of the {} classes",
                       label.number ? std::to_string(*label.number) : "'" + label.name + "'",
                       data_.classes.size());
  }

  Reading& reading_;
  const DataOptions& options_;
  std::shared_ptr<RecordStore> store_;
  TaskKind task_;
  std::optional<TargetReader> targets_;
  std::map<std::string, std::uint32_t> group_ids_;
  std::map<Split, std::set<Label>> labels_;
  std::string not_validating_ = "that the validation split makes unnecessary";
  Data data_;
};

}  // namespace

Data assemble(const SharedStorage& storage, Reading reading, const DataOptions& options) {
  const auto store = std::make_shared<RecordStore>();
  store->storage = storage;
  store->block_bytes = kBlockBytes;
  store->pixel_options = options.pixels;
  Index total_bytes = 0;
  std::string identity = reading.parts.front().root.string();
  for (const auto& [root, source, scan] : reading.parts) {
    constexpr Index kTypicalFileBytes = 1 << 17;
    const FileInfo& info = scan.dependencies[0].second;
    store->roots.push_back(root);
    total_bytes += scan.is_of_files() ? std::ssize(scan.records) * kTypicalFileBytes : info.size;
    identity += fmt::format(" {} {}", info.size, info.modified_nanoseconds);
    // Each block is decompressed from the access point before it, so larger blocks waste less.
    if (!scan.access_points.empty()) {
      store->block_bytes = std::max(kBlockBytes, 4 * reading.access_spacing);
    }
  }
  if (options.cache) store->cache.emplace(*options.cache, identity, total_bytes);
  return Assembler(reading, options, store).run();
}

}  // namespace trainerd::inline data
