#include "daemon/job/flag_file.h"

#include "base/encoding.h"
#include "base/error.h"
#include "base/text.h"

namespace trainerd {
namespace {

constexpr Index kMostBytes = 1 << 20;

}  // namespace

std::vector<std::string> read_flag_file(const Path& path) {
  std::vector<std::string> words;
  for (const std::string& raw : split(read_typed_text(path, kMostBytes, "--flagfile"), '\n')) {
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
