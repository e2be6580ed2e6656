#include <numeric>
#include <set>

#include "base/encoding.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/report/console.h"
#include "daemon/tools/tools.h"
#include "daemon/weights/trained_model.h"
#include "data/formats/names.h"

namespace trainerd {
namespace {

namespace fs = std::filesystem;

class ImageFiles final : public Dataset {
 public:
  // Throws BadInput.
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

  Index size() const override { return std::ssize(paths_); }
  std::int32_t label(Index /*index*/) const override { return 0; }
  std::string name_of(Index index) const override { return paths_[index]; }

  std::vector<StoredImage> read(std::span<const Index> samples) const override {
    std::vector<StoredImage> images;
    for (const Index sample : samples) {
      try {
        images.push_back({read_text(paths_[sample], kMostImageBytes)});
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
};

// A spreadsheet would run a cell that begins like a formula.
std::string csv_cell(const std::string& text) {
  const std::size_t first = text.find_first_not_of(' ');
  const bool is_like_formula =
      first != text.npos && std::string_view("=+-@\t\r\n").find(text[first]) != text.npos;
  std::string cell = is_like_formula ? "\"'" : "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

class Printer {
 public:
  Printer(std::string format, const ClassMap& classes, const Dataset& images)
      : format_(std::move(format)), classes_(classes) {
    constexpr std::size_t kMostWidth = 60;
    for (Index i = 0; i < images.size(); ++i)
      width_ = std::clamp(images.name_of(i).size(), width_, kMostWidth);
    if (format_ == "csv") print_now("file,rank,label,class,score\n");
    if (format_ == "table")
      print_now(fmt::format("{:<{}}  {:>6}  Class\n", "File", width_, "Score"));
  }

  void print(const std::string& file, const std::vector<Guess>& guesses) const {
    std::vector<std::string> parts;
    for (const Guess& guess : guesses) {
      const std::string& name = classes_.names[guess.label];
      if (format_ == "json") {
        parts.push_back(
            json_object({{"label", guess.label}, {"class", name}, {"score", guess.score}}));
      } else if (format_ == "csv") {
        parts.push_back(fmt::format("{},{},{},{},{:.6g}\n", csv_cell(file), parts.size() + 1,
                                    guess.label, csv_cell(name), guess.score));
      } else {
        parts.push_back(fmt::format("{:<{}}  {:.4f}  {}\n",
                                    parts.empty() ? printable(as_utf8(file)) : "", width_,
                                    guess.score, printable(name)));
      }
    }
    if (format_ != "json") return print_now(join(parts, ""));
    const std::string head = json_object({{"file", file}});
    print_now(
        fmt::format("{}, \"top\": [{}]}}\n", head.substr(0, head.size() - 1), join(parts, ", ")));
  }

 private:
  std::string format_;
  const ClassMap& classes_;
  std::size_t width_ = 4;
};

}  // namespace

void predict(const Command& command) {
  Command rest = command;
  const Settings given = with_weights_from(rest);
  if (rest.operands.empty()) throw BadInput("name some images or folders after the weights");
  const auto images = std::make_shared<ImageFiles>();
  for (const std::string& path : rest.operands) images->add(path);

  const TrainedModel trained(given);
  const Printer printer(given.text("format"), trained.classes, *images);
  std::vector<Index> all(images->size());
  std::iota(all.begin(), all.end(), 0);
  const std::vector<BadSample> bad = trained.classify(
      images, all, trained.input(),
      [&](Index sample, std::span<const float> logits, auto /*pixels*/) {
        printer.print(images->name_of(sample), best_guesses(logits, given.integer("top")));
        if (std::ferror(stdout) != 0)
          throw Failure("cannot write the answers: {}", system_error_text());
      });
  if (bad.empty()) return;
  if (images->size() == 1) throw BadInput("{}", printable(bad[0].message));
  for (const BadSample& sample : bad) log_warning(printable(sample.message));
  throw BadInput("{} of the {} images could not be read", bad.size(), images->size());
}

}  // namespace trainerd
