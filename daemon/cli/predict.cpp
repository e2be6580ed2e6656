// `trainerd predict` classifies image files, and prints the results as a table, CSV or JSON.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/encoding.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/cli/commands.h"
#include "daemon/cli/trained_model.h"
#include "data/formats/names.h"

namespace trainerd::cli {
namespace {

namespace fs = std::filesystem;

class ImageFiles final : public Dataset {
 public:
  // Adds a file, or all the images below a folder. Throws BadInput.
  void add(const Path& path) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (error) throw BadInput("cannot read {}: {}", printable(path.native()), error.message());
    if (!is_directory(status)) return paths_.push_back(path);
    const Index before = size();
    std::set<Path> seen;
    add_folder(path, seen);
    if (size() == before) throw BadInput("{} has no image files", printable(path.native()));
  }

  void set_pixel_options(const PixelOptions& options) { pixel_options_ = options; }

  // Returns the median width over height of a few images. A pipe is left out, as it reads only
  // once.
  std::optional<double> typical_aspect_ratio() const {
    constexpr Index kProbes = 9;
    const Index count = std::min(kProbes, size());
    std::vector<double> ratios;
    for (Index probe = 0; probe < count; ++probe) {
      const Index index = probe * size() / count;
      if (std::error_code ignored; !is_regular_file(paths_[index], ignored)) continue;
      try {
        const ImageShape shape = upright_shape(*open_image(read(std::span(&index, 1))[0]));
        ratios.push_back(static_cast<double>(shape.width) / static_cast<double>(shape.height));
      } catch (const BadRecord&) {
        continue;  // The loader will meet the same error and report it.
      }
    }
    std::ranges::sort(ratios);
    return ratios.empty() ? std::nullopt : std::optional(ratios[ratios.size() / 2]);
  }

  Index size() const override { return std::ssize(paths_); }
  std::int32_t label(Index /*index*/) const override { return 0; }
  std::string name_of(Index index) const override { return paths_[index]; }

  std::vector<StoredImage> read(std::span<const Index> samples) const override {
    std::vector<StoredImage> images;
    for (const Index sample : samples) {
      try {
        images.push_back(
            {.bytes = read_text(paths_[sample], kMaxImageBytes), .pixel_options = pixel_options_});
      } catch (const Failure& failure) {
        images.push_back({"", std::nullopt, fmt::format("was not read: {}", failure.what())});
      }
    }
    return images;
  }

 private:
  void add_folder(const Path& folder, std::set<Path>& seen) {
    std::error_code error;
    if (!seen.insert(canonical(folder, error)).second) return;
    const std::vector<Path> entries = entries_of(folder, error);
    if (error) throw BadInput("cannot read {}: {}", printable(folder.native()), error.message());
    for (const Path& entry : entries) {
      const std::string name = entry.filename();
      if (name.starts_with('.') || name == "__MACOSX") continue;
      if (is_directory(entry, error)) {
        add_folder(entry, seen);
      } else if (is_named_like_image(name) && !is_other(entry, error)) {
        paths_.push_back(entry);
      }
    }
  }

  std::vector<Path> paths_;
  PixelOptions pixel_options_;
};

// A cell that begins like a formula gets an apostrophe, or a spreadsheet would evaluate it.
std::string csv_cell(const std::string& name) {
  const std::string text = printable(name);
  const std::size_t first = text.find_first_not_of(' ');
  const bool is_like_formula =
      first != text.npos && std::string_view("=+-@").find(text[first]) != text.npos;
  std::string cell = is_like_formula ? "\"'" : "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

// JSON can spell any valid name, so only one that is not UTF-8 is escaped as in the other formats.
std::string json_name(const std::string& name) {
  return as_utf8(name) == name ? name : printable(name);
}

// The line has the file's name, and a list of JSON values under `key`.
std::string json_line(const std::string& file, const char* key,
                      const std::vector<std::string>& values) {
  std::string head = json_object({{"file", json_name(file)}});
  head.pop_back();
  return fmt::format("{}, \"{}\": [{}]}}\n", head, key, join(values, ", "));
}

std::string lines_for(const std::string& file, const std::vector<Prediction>& predictions,
                      const ClassMap& classes, const std::string& format, std::size_t width) {
  std::vector<std::string> parts;
  for (const auto& [label, score] : predictions) {
    const std::string& name = classes.names[label];
    if (format == "json") {
      parts.push_back(
          json_object({{"label", label}, {"class", json_name(name)}, {"score", score}}));
    } else if (format == "csv") {
      parts.push_back(fmt::format("{},{},{},{},{:.6g}\n", csv_cell(file), parts.size() + 1, label,
                                  csv_cell(name), score));
    } else {
      parts.push_back(fmt::format("{:<{}}  {:.4f}  {}\n", parts.empty() ? printable(file) : "",
                                  width, score, printable(name)));
    }
  }
  return format == "json" ? json_line(file, "top", parts) : join(parts, "");
}

std::string logits_line(const std::string& file, std::span<const float> logits) {
  std::vector<std::string> numbers;
  for (const float logit : logits)
    numbers.push_back(std::isfinite(logit) ? fmt::format("{}", logit) : "null");
  return json_line(file, "logits", numbers);
}

}  // namespace

void predict(const config::PredictConfig& config) {
  const auto images = std::make_shared<ImageFiles>();
  for (const std::string& path : config.images) images->add(path);

  const bool prints_logits = config.format == "logits";
  using enum TrainedModel::Backbone;
  const TrainedModel trained(config.model, prints_logits ? gives_features : refused);
  const config::InputOptions& input = trained.config.input;
  images->set_pixel_options(input.data.pixels);
  if (const std::optional<double> ratio = images->typical_aspect_ratio())
    input.warn_if_crop_drops_most(*ratio, trained.input());
  constexpr std::size_t kMaxWidth = 60;
  std::size_t width = 4;
  for (Index i = 0; i < images->size(); ++i)
    width = std::clamp(printable(images->name_of(i)).size(), width, kMaxWidth);
  if (config.format == "csv") print_result("file,rank,label,class,score\n");
  if (config.format == "table")
    print_result(fmt::format("{:<{}}  {:>6}  Class\n", "File", width, "Score"));
  std::vector<Index> all(images->size());
  std::iota(all.begin(), all.end(), 0);
  const std::vector<BadSample> bad = trained.classify(
      images, all, trained.input(),
      [&](Index sample, std::span<const float> logits, auto /*pixels*/) {
        if (prints_logits) return print_result(logits_line(images->name_of(sample), logits));
        print_result(lines_for(images->name_of(sample), top_predictions(logits, config.top),
                               trained.classes, config.format, width));
      });
  if (bad.empty()) return;
  if (images->size() == 1) throw BadInput("{}", printable(bad[0].message));
  for (const BadSample& sample : bad) log_warning(printable(sample.message));
  throw BadInput("{} of the {} images could not be read", bad.size(), images->size());
}

}  // namespace trainerd::cli
