#include "daemon/train/gpu/libraries.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/host.h"
#include "base/text.h"

namespace trainerd::train {
namespace {

namespace fs = std::filesystem;

std::vector<Path> latest_first(const Path& folder) {
  std::vector<Path> paths = entries_of(folder);
  std::reverse(paths.begin(), paths.end());
  return paths;
}

// With virtual environments and shims, only Python itself knows where its packages are.
std::vector<std::string> python_path() {
  // NOLINTNEXTLINE(bugprone-command-processor): the command is fixed.
  FILE* pipe = popen("python3 -c 'import sys; print(*sys.path, sep=chr(10))' 2>/dev/null", "r");
  if (pipe == nullptr) return {};
  std::string text;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) text += static_cast<char>(c);
  pclose(pipe);
  return split(text, '\n');
}

}  // namespace

std::vector<LibraryFinder::Installation> LibraryFinder::toolkits() {
  std::vector<Path> homes;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (const std::string home = environment(variable).value_or(""); !home.empty()) {
      homes.emplace_back(home);
    }
  }
  for (const Path& parent : {Path(cache_folder()), Path("/usr/local")}) {
    for (const Path& path : latest_first(parent)) {
      if (path.filename().string().starts_with("cuda")) homes.push_back(path);
    }
  }
  std::vector<Installation> all{{Path()}};
  for (const Path& home : homes) all.push_back({home / "lib64", home / "lib"});
  return all;
}

std::vector<LibraryFinder::Installation> LibraryFinder::wheels() {
  std::vector<Installation> all;
  for (const Path packages : python_path()) {
    if (!packages.is_absolute()) continue;  // Nothing is loaded from the working folder.
    Installation& folders = all.emplace_back(latest_first(packages / "nvidia"));
    for (Path& folder : folders) folder /= "lib";
  }
  return all;
}

bool LibraryFinder::load(const std::string& name) {
  if (load_from_known(name, 0)) return true;
  if (std::exchange(has_asked_python_, true)) return false;
  const std::size_t known = installations_.size();
  for (Installation& folders : wheels()) installations_.push_back(std::move(folders));
  return load_from_known(name, known);
}

bool LibraryFinder::load_from_known(const std::string& name, std::size_t first) {
  for (auto folders = installations_.begin() + first; folders != installations_.end(); ++folders) {
    for (const Path& folder : *folders) {
      if (dlopen((folder / name).c_str(), RTLD_NOW) != nullptr) {
        std::rotate(installations_.begin(), folders, folders + 1);
        return true;
      }
      const std::string reason = dlerror();
      std::error_code ignored;
      if (!folder.empty() && fs::exists(folder / name, ignored)) load_error_ = reason;
    }
  }
  return false;
}

}  // namespace trainerd::train
