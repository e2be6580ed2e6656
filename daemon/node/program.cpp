#include "daemon/node/program.h"

#include <link.h>
#include <sys/mman.h>

#include "base/checksum.h"
#include "base/error.h"
#include "base/host.h"
#include "base/text.h"
#include "data/formats/tar_writer.h"

namespace trainerd::node {
namespace {

namespace fs = std::filesystem;

constexpr Index kMaxFileBytes = Index{1} << 30;

Path programs_folder() { return Path(cache_folder()) / "programs"; }

std::vector<Path> plugins() {
  std::vector<Path> found;
  const Path folder = Path(own_program()).parent_path();
  for (const Path& place : {folder, folder.parent_path() / "lib"}) {
    for (const Path& file : entries_of(place)) {
      if (file.filename().native().starts_with("libtrainerd-") && file.extension() == ".so")
        found.push_back(file);
    }
  }
  return found;
}

std::vector<Path> loaded_libraries() {
  std::vector<Path> libraries;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* list) {
        static_cast<std::vector<Path>*>(list)->emplace_back(info->dlpi_name);
        return 0;
      },
      &libraries);
  std::erase_if(libraries, [](const Path& library) {
    const std::string name = library.filename();
    return !library.has_parent_path() || name.starts_with("ld-") || name.starts_with("libnss_") ||
           is_among(name.substr(0, name.find('.')),
                    {"libc", "libm", "libdl", "librt", "libpthread", "libutil", "libresolv"});
  });
  return libraries;
}

}  // namespace

const std::string& own_build() {
  static const std::string build = [] {
    std::string digests = short_digest(read_text("/proc/self/exe", kMaxFileBytes));
    for (const Path& plugin : plugins()) digests += short_digest(read_text(plugin, kMaxFileBytes));
    return short_digest(digests);
  }();
  return build;
}

Path installed_program(const std::string& build) {
  return programs_folder() / build / "bin/trainerd";
}

void remove_old_programs() {
  const fs::file_time_type now = fs::file_time_type::clock::now();
  for (const Path& folder : entries_of(programs_folder())) {
    std::error_code error;
    const fs::file_time_type used = fs::last_write_time(folder, error);
    if (!error && now - used > std::chrono::days(30)) fs::remove_all(folder, error);
  }
}

const Descriptor& packed_program() {
  static const Descriptor packed = [] {
    Descriptor memory(memfd_create("trainerd", MFD_CLOEXEC));
    TarWriter tar(fmt::format("/proc/self/fd/{}", memory.number()));
    tar.add("bin/trainerd", read_text("/proc/self/exe", kMaxFileBytes));
    for (const std::vector<Path>& files : {plugins(), loaded_libraries()}) {
      for (const Path& file : files)
        tar.add("lib" / file.filename(), read_text(file, kMaxFileBytes));
    }
    tar.finish();
    return memory;
  }();
  return packed;
}

}  // namespace trainerd::node
