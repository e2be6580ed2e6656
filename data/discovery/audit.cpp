#include "data/discovery/audit.h"

#include <algorithm>

#include "base/text.h"
#include "data/discovery/open.h"

namespace trainerd::inline data {
namespace {

constexpr Index kDecodedPerSplit = 16;
constexpr Index kImagesPerRareFault = 500;

struct SeenImage {
  Index position;
  Appearance appearance;
};

// An AuditReport words the findings of one audit.
class AuditReport {
 public:
  AuditReport(const Data& data, const BothSplits& samples) : data_(data), samples_(samples) {}

  void add_duplicates(const Duplicates& duplicates) {
    if (const Duplicates::Kind& found = duplicates.in_both_splits; !found.pairs.empty()) {
      const Index total = samples_.validation().size();
      Finding& finding = add_pairs("in_both_splits", found, total);
      const std::vector<std::string>& names = finding.cases[0];
      finding.message = fmt::format(
          "{} {}, so validation overstates the accuracy. For example, {}",
          amount(found, finding.count, "validation image"),
          finding.count == 1 ? "is also a training image" : "are also training images",
          names[0] == names[1] ? fmt::format("{} is in both splits", names[0])
                               : fmt::format("{} is the same as {}", names[0], names[1]));
    }
    if (const Duplicates::Kind& found = duplicates.with_two_labels; !found.pairs.empty()) {
      Finding& finding = add_pairs("conflicting_labels", found, samples_.size());
      const std::vector<std::string>& names = finding.cases[0];
      finding.message =
          fmt::format("{} {} conflicting labels. For example, {} is '{}', and {} is '{}'",
                      amount(found, finding.count, "image"), finding.count == 1 ? "has" : "have",
                      names[0], class_of(found.pairs[0].first),
                      names[0] == names[1] ? "the same file" : "its copy " + names[1],
                      class_of(found.pairs[0].second));
    }
  }

  void add_many_classes() {
    constexpr Index kMinImages = 5;
    const Index images = samples_.training().size();
    if (data_.targets || images < kMinImages || 2 * data_.classes.size() <= images) return;
    const std::vector<Index> counts = data_.class_counts(*data_.training);
    const Index used = std::ssize(counts) - std::ranges::count(counts, 0);
    if (2 * used <= images) return;
    findings.push_back(
        {"many_classes", used,
         fmt::format("the {} training images have {} classes, such as '{}', so the labels may be "
                     "ids or measurements. --label_column and --label_from choose other labels",
                     images, used, class_of(0))});
  }

  // `seen` must include every 16-bit image that was decoded, so that the advice suits them all.
  void add_blanks(const std::vector<SeenImage>& seen, std::optional<Index> sampled) {
    using Background = Appearance::Background;
    ValueRange values{UINT16_MAX, 0};  // This empty range has no suitable --pixel_range.
    for (const auto& [position, appearance] : seen) {
      if (!appearance.values) continue;
      values = {std::min(values.low, appearance.values->low),
                std::max(values.high, appearance.values->high)};
    }
    const std::optional<ValueRange> range = suitable_pixel_range(values);

    std::vector<Index> need_white;
    std::vector<Index> need_black;
    std::vector<Index> need_range;
    std::vector<Index> others;
    for (const auto& [position, appearance] : seen) {
      const bool range_helps = range && appearance.values && is_shown(*appearance.values, *range);
      if (appearance.shown_by != Background::none) {
        (appearance.shown_by == Background::white ? need_white : need_black).push_back(position);
      } else if (range_helps && (appearance.is_blank || appearance.is_faint)) {
        need_range.push_back(position);
      } else if (appearance.is_blank) {
        others.push_back(position);
      }
    }
    add_blank_kind("needs_background", need_white, sampled, background_advice("white"));
    add_blank_kind("needs_background", need_black, sampled, background_advice("black"));
    if (range) {
      add_blank_kind("needs_pixel_range", need_range, sampled,
                     fmt::format(". The 16-bit values that were read go only from about {} to {}. "
                                 "--pixel_range={},{} stretches them",
                                 values.low, values.high, range->low, range->high));
    }
    add_blank_kind("blank", others, sampled, "");
  }

  std::vector<Finding> findings;

 private:
  // Advice must not name a range under which the image is still blank.
  static bool is_shown(ValueRange values, ValueRange range) {
    const int span = range.high - range.low;
    return 100 * (values.high - values.low) > span && 7 * (values.high - range.low) > span;
  }

  static std::string background_advice(std::string_view colour) {
    return fmt::format(". The picture is in the alpha channel, and --background={} shows it",
                       colour);
  }

  static std::string amount(const Duplicates::Kind& found, Index count, std::string_view noun) {
    if (!found.estimate) return count_of(count, noun);
    return fmt::format("about {} (estimated from a sample)", count_of(count, noun));
  }

  std::string class_of(Index position) const {
    return printable(data_.label_text(samples_.label(position)));
  }

  Finding& add_pairs(const char* kind, const Duplicates::Kind& found, Index total) {
    const Index count = std::min(found.estimate.value_or(std::ssize(found.pairs)), total);
    Finding finding{kind, count, "", {}, count * kImagesPerRareFault <= total};
    for (const auto& [first, second] : found.pairs) {
      finding.cases.push_back(
          {printable(samples_.name_of(first)), printable(samples_.name_of(second))});
    }
    return findings.emplace_back(std::move(finding));
  }

  void add_blank_kind(const char* kind, const std::vector<Index>& positions,
                      std::optional<Index> sampled, std::string_view advice) {
    if (positions.empty()) return;
    Finding finding{kind, std::ssize(positions), ""};
    for (const Index position : positions)
      finding.cases.push_back({printable(samples_.name_of(position))});
    finding.message = fmt::format(
        "{} {} out blank or nearly black, such as {}{}",
        sampled ? fmt::format("{} of {}", finding.count, count_of(*sampled, "sampled image"))
                : count_of(finding.count, "image"),
        finding.count == 1 ? "comes" : "come", finding.cases[0][0], advice);
    findings.push_back(std::move(finding));
  }

  const Data& data_;
  const BothSplits& samples_;
};

std::vector<std::future<std::optional<SeenImage>>> start_decoding(const BothSplits& samples,
                                                                  ThreadPool& pool) {
  std::vector<std::future<std::optional<SeenImage>>> pending;
  for (const Range split : {samples.training(), samples.validation()}) {
    const Index count = std::min(kDecodedPerSplit, split.size());
    for (Index i = 0; i < count; ++i) {
      const Index position = split.begin + i * split.size() / count;
      pending.push_back(pool.start([samples, position]() -> std::optional<SeenImage> {
        try {
          return SeenImage{position, appearance_of(samples.read(position))};
        } catch (const BadRecord&) {
          return std::nullopt;  // The loader counts and logs it when a step needs it.
        }
      }));
    }
  }
  return pending;
}

}  // namespace

std::vector<Finding> audit_sample(const Data& data) {
  const BothSplits samples(data);
  ThreadPool pool(data.is_in_memory ? 1 : 16);  // Parallel reads hide a file server's latency.
  auto decoding = start_decoding(samples, pool);
  AuditReport report(data, samples);
  report.add_duplicates(estimate_duplicates(samples, pool));
  report.add_many_classes();
  std::vector<SeenImage> seen;
  for (auto& pending : decoding) {
    if (const std::optional<SeenImage> image = samples.await(pending)) seen.push_back(*image);
  }
  report.add_blanks(seen, std::ssize(seen));
  return std::move(report.findings);
}

FullAudit::FullAudit(const Data& data)
    : data_(data), samples_(data), hashes_(samples_.size()), appearances_(samples_.size()) {}

void FullAudit::add(const Dataset& split, Index sample, const StoredImage& image) {
  const Index position =
      sample + (&split == data_.training.get() ? 0 : samples_.validation().begin);
  appearances_[position] = appearance_of(image);
  hashes_[position] = content_hash(image);
}

std::vector<Finding> FullAudit::findings() const {
  AuditReport report(data_, samples_);
  report.add_duplicates(find_duplicates(samples_, hashes_));
  report.add_many_classes();
  std::vector<SeenImage> seen;
  for (Index position = 0; position < samples_.size(); ++position) {
    const Appearance& appearance = appearances_[position];
    if (appearance.is_blank || appearance.values) seen.push_back({position, appearance});
  }
  report.add_blanks(seen, std::nullopt);
  return std::move(report.findings);
}

}  // namespace trainerd::inline data
