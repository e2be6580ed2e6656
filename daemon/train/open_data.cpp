#include "daemon/train/open_data.h"

#include <map>

#include "base/log.h"
#include "base/text.h"
#include "comm/collectives.h"
#include "daemon/launch/machine.h"
#include "daemon/launch/signals.h"
#include "daemon/store/public_datasets.h"
#include "data/loading/synthetic.h"

namespace trainerd::train {
namespace {

// The data mimics --data_name if that is given, and otherwise the data that the model was made for.
Data make_benchmark_data(const config::RunConfig& config) {
  const ModelSpec& model = config.model_spec;
  const bool is_named = !config.input.data_name.empty();
  const bool is_cifar = config.input.data_name == "cifar10";
  const char* name = is_cifar ? "cifar10" : is_named ? "imagenet" : model.home_dataset;
  const Index side = is_cifar ? 32 : model.input.h;
  const ImageShape shape = config.input.resized({is_named ? 3 : model.input.c, side, side});
  return make_synthetic_data(name, shape, config.classes, config.seed);
}

std::optional<Finding> find_similar_names(const ClassMap& classes) {
  std::map<std::string, const std::string*> by_letters;
  for (const std::string& name : classes.names) {
    std::string letters = lower_case(name);
    std::erase_if(letters, [](char c) {
      return std::string_view(" \t._").find(c) != std::string_view::npos;
    });
    const auto [similar, is_new] = by_letters.emplace(letters, &name);
    // Single letters such as "a" and "A", and numbers such as "1.0" and "10", really differ.
    if (is_new || letters.size() < 2 || parse_number<Index>(letters)) continue;
    return Finding{"similar_class_names", 2,
                   fmt::format("'{}' and '{}' are two classes. Should they be one?",
                               printable(*similar->second), printable(name))};
  }
  return std::nullopt;
}

void log_reading_and_findings(const Data& data) {
  for (const std::string& line : data.account.reading_lines()) log_info(line);
  for (const Finding& finding : audit_sample(data)) {
    const char* more = finding.cases.empty() ? "" : ". `trainerd data check` looks at every image";
    (finding.is_rare ? log_info : log_warning)(finding.message + more);
  }
}

}  // namespace

Data open_together(DataOptions options, Exchange& exchange) {
  options.max_in_memory_bytes = launch::free_memory_bytes();
  options.storage.stop_was_requested = launch::stop_was_requested;
  Data data =
      open_data(options, {exchange.rank(), exchange.size(),
                          [&](std::string_view own) { return all_gather_text(exchange, own); },
                          [&](const Peers::Work& work) { with_shared_errors(exchange, work); }});
  require_same(exchange, "data", data.fingerprint);
  require_same(exchange, "number of validation samples",
               std::to_string(data.validation ? data.validation->size() : 0));
  return data;
}

Data open_run_data(const config::RunConfig& config, const ClassMap& known_classes,
                   Exchange& exchange) {
  const config::InputOptions& input = config.input;
  if (config.is_benchmark()) return make_benchmark_data(config);
  if (input.fake_data) return make_blank_data();
  if (config.output.dialect == config::Dialect::summaries) {
    with_shared_errors(exchange, [&] {
      if (exchange.is_chief()) store::fetch_mnist_if_absent(input.data.path, input.mirror);
    });
  }
  DataOptions options = input.data;
  if (known_classes.size() > 0) options.known_classes = known_classes;
  Data data = open_together(options, exchange);
  with_shared_errors(exchange, [&] {
    if (!config.eval_only) require_several_classes(data, options.path);
    if (exchange.is_chief()) log_reading_and_findings(data);
  });
  return data;
}

void require_several_classes(const Data& data, const Path& path) {
  if (data.classes.size() != 1 || data.targets || data.is_in_memory) return;
  throw BadInput(
      "{} has only the class '{}'. Sort its images into a folder for each class, or add a CSV of "
      "paths and labels. If the file names hold the labels, give --label_from a pattern, such as "
      "'^([a-z]+)' for cat.1.jpg",
      printable(path.native()), printable(data.classes.names[0]));
}

std::optional<std::string> too_many_bad_records(Index count, const config::InputOptions& input,
                                                const Data& data) {
  const Index limit = input.bad_record_limit(data);
  if (count <= limit) return std::nullopt;
  return fmt::format(
      "the data has {} so far, and the limit is {}. `trainerd data check` lists them all. Repair "
      "them, raise --max_bad_records, or remove them and give --allow_changes",
      count_of(count, "bad record"), limit);
}

std::vector<Finding> find_odd_classes(const Data& data, bool balances_classes) {
  constexpr Index kImbalanceRatio = 5;
  std::vector<Finding> findings;
  if (const auto similar = find_similar_names(data.classes)) findings.push_back(*similar);
  if (!data.training) return findings;
  if (data.classes.task.kind == TaskKind::multilabel) {
    Index untagged = 0;
    for (Index i = 0; i < data.training->size(); ++i)
      untagged += data.classes_of(data.training->label(i)).empty() ? 1 : 0;
    if (untagged > 0) {
      findings.push_back({"untagged_images", untagged,
                          fmt::format("training has {} with no tag, which count as having none of "
                                      "them. Remove any that are just not labeled yet",
                                      count_of(untagged, "image"))});
    }
  }
  std::vector<Index> counts = data.class_counts(*data.training);
  if (const auto empty = std::find(counts.begin(), counts.end(), 0); empty != counts.end()) {
    const Index count = std::count(empty, counts.end(), 0);
    findings.push_back(
        {"empty_classes", count,
         fmt::format("training has no sample of {} of the {} classes, such as '{}'", count,
                     counts.size(), printable(data.classes.names[empty - counts.begin()]))});
  }
  std::erase(counts, 0);
  const auto [fewest, most] = std::minmax_element(counts.begin(), counts.end());
  if (data.targets || balances_classes || *most < kImbalanceRatio * *fewest) return findings;
  const auto is_small = [most = *most](Index count) { return kImbalanceRatio * count <= most; };
  findings.push_back(
      {"small_classes", std::ranges::count_if(counts, is_small),
       fmt::format(
           "classes have from {} to {} samples. --class_weights=balanced makes them count the same",
           *fewest, *most)});
  return findings;
}

void warn_of_odd_classes(const Data& data, bool balances_classes) {
  for (const Finding& finding : find_odd_classes(data, balances_classes))
    log_warning(finding.message);
}

}  // namespace trainerd::train
