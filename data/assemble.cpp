#include "data/assemble.h"

#include <array>
#include <set>

#include "base/checksum.h"
#include "base/log.h"
#include "base/text.h"
#include "data/record_set.h"

namespace trainerd {
namespace {

constexpr Index kBlockBytes = 2 << 20;

std::string format_of(const Scan& scan) {
  constexpr std::array kNames{"", "TFRecord", "tar", "CIFAR", "class folders"};
  if (scan.format != Scan::Format::table) return kNames.at(static_cast<int>(scan.format));
  return fmt::format("the table {}", printable(scan.stamps[0].first));
}

// A file that holds several splits says more about them than its name does.
void settle_splits(Scan& scan, Split by_name) {
  std::set<Split> held;
  for (const Label& label : scan.labels) held.insert(label.split);
  const bool holds_named =
      held.size() > 1 && (held.contains(by_name) || !held.contains(Split::unnamed));
  if (by_name == Split::unnamed || holds_named) return;
  for (Label& label : scan.labels) label.split = by_name;
}

// So that they find their classes in a map that has another order.
void name_numbers(std::vector<Scan>& scans, const std::vector<std::string>& listed) {
  std::set<Index> numbers;
  for (const Scan& scan : scans) {
    for (const Label& label : scan.labels) {
      if (label.number && label.name.empty()) numbers.insert(*label.number);
    }
  }
  const Index count = std::ssize(listed);
  const Index first = !numbers.contains(0) && numbers.contains(count) ? 1 : 0;
  const bool are_distinct = std::ssize(std::set(listed.begin(), listed.end())) == count;
  if (numbers.empty() || *numbers.rbegin() - first >= count || !are_distinct) return;
  for (Scan& scan : scans) {
    for (Label& label : scan.labels) {
      if (label.number && label.name.empty()) label.name = listed[*label.number - first];
    }
  }
}

class Assembler {
 public:
  Assembler(const Layout& layout, std::shared_ptr<Holdings> holdings)
      : layout_(layout), holdings_(std::move(holdings)), scans_(holdings_->scans) {
    name_numbers(scans_, listed_names());
    for (std::size_t i = 0; i < scans_.size(); ++i) {
      settle_splits(scans_[i], layout.sources[i].split);
      for (const Label& label : scans_[i].labels) {
        if (!label.is_missing()) labels_[label.split].insert({label.number, label.name});
      }
    }
  }

  Data run(const DataOptions& options) {
    const std::optional<Split> validation = choose_validation(options);
    const std::optional<Split> training = first_of({Split::training, Split::unnamed});
    data_.name = layout_.name;
    data_.classes = options.known_classes ? *options.known_classes
                                          : ClassMap::of(labels_of(training), labels_of(validation),
                                                         listed_names(), options.classes);
    for (std::size_t i = 0; i < scans_.size(); ++i) note_flaws(i, training, validation);
    data_.validation = take(validation);
    data_.training = take(training);
    if (data_.training || data_.validation) {
      warn_of_rest(Split::unnamed, "image", "of no known split");
      if (!labels_.contains(Split::validation)) {
        warn_of_rest(Split::validation, "validation image", "with no label");
      }
      return std::move(data_);
    }
    throw BadInput("{} holds no labelled image that can be read{}", options.place.string(),
                   data_.flaws.empty() ? "" : ": " + data_.flaws[0]);
  }

 private:
  std::optional<Split> first_of(std::initializer_list<Split> splits) const {
    for (const Split split : splits) {
      if (labels_.contains(split)) return split;
    }
    return std::nullopt;
  }

  // A competition's test images are often all in one folder that is called "unknown".
  std::optional<Split> choose_validation(const DataOptions& options) const {
    const std::optional<Split> split = first_of({Split::validation, Split::test});
    const std::vector<Label> training = labels_of(first_of({Split::training, Split::unnamed}));
    const std::vector<Label> own = labels_of(split);
    if (training.empty() || own.empty()) return split;
    if (options.validation_fraction > 0) return std::nullopt;
    if (own[0].number) return split;
    const std::vector<Index> classes =
        ClassMap::of(training, {}, listed_names(), 0).classes_of(own);
    if (*std::max_element(classes.begin(), classes.end()) >= 0) return split;
    log_warning(fmt::format(
        "the validation data is left out, since none of its classes, such as '{}', is one of the "
        "training data's",
        own[0].name));
    return std::nullopt;
  }

  std::vector<Label> labels_of(std::optional<Split> split) const {
    if (!split) return {};
    return {labels_.at(*split).begin(), labels_.at(*split).end()};
  }

  std::vector<std::string> listed_names() const {
    for (const Scan& scan : scans_) {
      if (!scan.class_names.empty()) return scan.class_names;
    }
    return layout_.class_names;
  }

  // A split that is all damage has no labels, so flaws count unless their split was passed over.
  void note_flaws(Index i, std::optional<Split> training, std::optional<Split> validation) {
    const Split split = layout_.sources[i].split;
    const bool is_passed_over = split != training && split != validation && labels_.contains(split);
    if (is_passed_over) return;
    // Shards have numbers in their names, as a licence or a program has not.
    const Path& path = layout_.sources[i].path;
    if (scans_[i].format == Scan::Format::none &&
        path.filename().native().find_first_of("0123456789") != std::string::npos) {
      log_warning(fmt::format("{} is in no format that trainerd reads, and is left out",
                              printable((layout_.root / path).native())));
    }
    for (const Flaw& flaw : scans_[i].flaws) {
      data_.flaws.push_back(fmt::format(
          "{} at {} {}", (layout_.root / layout_.sources[i].path).string(), flaw.place, flaw.what));
    }
  }

  SharedDataset take(std::optional<Split> split) {
    const std::vector<Label> labels = labels_of(split);
    const std::vector<Index> classes = data_.classes.classes_of(labels);
    std::vector<Part> parts;
    for (Index i = 0; i < std::ssize(scans_); ++i) {
      Scan& scan = scans_[i];
      std::vector<Index> own_classes;
      for (const Label& label : scan.labels) {
        const auto found =
            std::lower_bound(labels.begin(), labels.end(), Label{label.number, label.name});
        const bool is_known = label.split == split && !label.is_missing();
        own_classes.push_back(is_known ? classes[found - labels.begin()] : -1);
      }
      std::vector<Record>& taken = parts.emplace_back(Part{i, {}}).records;
      std::erase_if(scan.records, [&](Record record) {
        const Label& label = scan.labels[record.label];
        if (label.split != split) return false;
        if (own_classes[record.label] < 0) {
          data_.flaws.push_back(
              fmt::format("{} {}", holdings_->name_of(i, record), fault_of(label)));
        } else {
          record.label = own_classes[record.label];
          taken.push_back(record);
        }
        return true;
      });
      taken.shrink_to_fit();
      scan.records.shrink_to_fit();
      if (!taken.empty()) data_.format = format_of(scan);
    }
    return make_record_set(holdings_, std::move(parts));
  }

  // For the records that no split took.
  void warn_of_rest(Split split, std::string_view noun, std::string_view why) const {
    Index count = 0;
    std::string first;
    for (Index i = 0; i < std::ssize(scans_); ++i) {
      for (const Record& record : scans_[i].records) {
        if (scans_[i].labels[record.label].split != split) continue;
        if (++count == 1) first = holdings_->name_of(i, record);
      }
    }
    if (count == 0) return;
    log_warning(
        fmt::format("leaving out {} {}, such as {}", count_of(count, noun), why, printable(first)));
  }

  std::string fault_of(const Label& label) const {
    if (label.is_missing()) return "has no label";
    return fmt::format("has the label {}, which is none of the {} classes",
                       label.number ? std::to_string(*label.number) : "'" + label.name + "'",
                       data_.classes.size());
  }

  const Layout& layout_;
  std::shared_ptr<Holdings> holdings_;
  std::vector<Scan>& scans_;
  std::map<Split, std::set<Label>> labels_;
  Data data_;
};

}  // namespace

Data assemble(const SharedStorage& storage, const Layout& layout, DataIndex index,
              const DataOptions& options) {
  const auto holdings = std::make_shared<Holdings>();
  holdings->storage = storage;
  holdings->root = layout.root;
  holdings->scans = std::move(index.scans);
  holdings->block_bytes = kBlockBytes;
  Index total_bytes = 0;
  std::string identity = layout.root.string();
  for (const Scan& scan : holdings->scans) {
    constexpr Index kTypicalFileBytes = 1 << 17;
    const Stamp& stamp = scan.stamps[0].second;
    total_bytes += scan.is_of_files() ? std::ssize(scan.records) * kTypicalFileBytes : stamp.size;
    identity += fmt::format(" {} {}", stamp.size, stamp.modified_nanoseconds);
    // A block of a gzipped shard begins with unpacking from an access point to it.
    if (!scan.access_points.empty()) {
      holdings->block_bytes = std::max(kBlockBytes, 4 * index.access_spacing);
    }
  }
  if (options.cache) holdings->cache.emplace(*options.cache, identity, total_bytes);
  return Assembler(layout, holdings).run(options);
}

}  // namespace trainerd
