#include "models/io/zip_index.h"

#include <archive.h>
#include <archive_entry.h>

#include <clocale>
#include <memory>

#include "base/error.h"

namespace trainerd::inline models {
namespace {

constexpr std::size_t kMaxMembers = 1 << 20;
constexpr std::size_t kBlockBytes = 4096;

// libarchive drops a name that the thread's locale cannot spell, and ours is otherwise plain ASCII.
class Utf8Locale {
 public:
  Utf8Locale() : utf8_(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)), previous_(uselocale(utf8_)) {}
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() {
    uselocale(previous_);
    if (utf8_ != nullptr) freelocale(utf8_);
  }

 private:
  locale_t utf8_;
  locale_t previous_;
};

[[noreturn]] void refuse_archive() { throw BadInput("its zip archive is damaged or cut short"); }

}  // namespace

std::map<std::string, ZipMember> index_zip(const File& file) {
  const Utf8Locale locale;
  const std::unique_ptr<archive, int (*)(archive*)> zip(archive_read_new(), archive_read_free);
  archive_read_support_format_zip_seekable(zip.get());
  archive_read_set_format_option(zip.get(), "zip", "mac-ext", nullptr);
  if (archive_read_open_fd(zip.get(), file.descriptor(), kBlockBytes) != ARCHIVE_OK)
    refuse_archive();

  const Index file_size = file.size();
  std::map<std::string, ZipMember> members;
  for (std::size_t count = 0; count <= kMaxMembers; ++count) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(zip.get(), &entry);
    if (status == ARCHIVE_EOF) return members;
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) refuse_archive();
    const char* name = archive_entry_pathname(entry);
    if (name == nullptr || archive_entry_filetype(entry) != AE_IFREG) continue;
    // libarchive tells the method of compression only in the name of the member's format.
    if (!std::string_view(archive_format_name(zip.get())).ends_with("(uncompressed)")) {
      members[name] = {{}, true};
      continue;
    }
    const Index begin = archive_filter_bytes(zip.get(), 0);
    const Index size = archive_entry_size(entry);
    if (begin < 0 || size < 0 || size > file_size - begin) refuse_archive();
    members[name] = {{begin, begin + size}};
  }
  throw BadInput("its zip archive has more than {} members", kMaxMembers);
}

}  // namespace trainerd::inline models
