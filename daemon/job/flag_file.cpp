#include "daemon/job/flag_file.h"

#include "base/encoding.h"
#include "base/error.h"
#include "base/text.h"

namespace trainerd {
namespace {

constexpr Index kMostBytes = 1 << 20;

std::string text_of(const Path& path) {
  try {
    if (std::optional<std::string> text = plain_text(read_text(path, kMostBytes))) return *text;
  } catch (const Failure& failure) {
    throw BadInput("--flagfile: {}", failure.what());
  }
  throw BadInput("--flagfile: {} is not text. Save it as UTF-8", path.string());
}

}  // namespace

std::vector<std::string> read_flag_file(const Path& path) {
  std::vector<std::string> words;
  for (const std::string& raw : split(text_of(path), '\n')) {
    const std::string_view line = trim(raw);
    if (line.empty() || line.starts_with('#') || line.starts_with("//")) continue;
    const std::size_t gap = line.find_first_of("= \t");
    if (!line.starts_with('-') || gap == std::string_view::npos) {
      words.emplace_back(line);
      continue;
    }
    // "--name value" and "--name = value" can mean only one thing.
    std::string_view value = trim(line.substr(gap));
    if (value.starts_with('=')) value = trim(value.substr(1));
    words.push_back(fmt::format("{}={}", line.substr(0, gap), value));
  }
  return words;
}

}  // namespace trainerd
