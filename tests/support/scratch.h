#pragma once

#include <cstdlib>

#include "base/error.h"
#include "base/file.h"

namespace trainerd {

// A folder that lasts for one test.
class Scratch {
 public:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "trainerd-test-XXXXXX";
    ensure(mkdtemp(name.data()) != nullptr, "a temporary folder can be made");
    path_ = name;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }

  Path write(const Path& name, std::string_view bytes) const {
    std::filesystem::create_directories((path_ / name).parent_path());
    File::for_rewriting(path_ / name).write(bytes);
    return path_ / name;
  }

 private:
  Path path_;
};

inline std::string contents(const Path& path) { return read_text(path, Index{1} << 30); }

}  // namespace trainerd
