#include "data/formats/tar_writer.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/error.h"

namespace trainerd::inline data {

TarWriter::TarWriter(const Path& path)
    : file_(File::for_rewriting(path)), archive_(archive_write_new(), archive_write_free) {
  constexpr int kWriteBytes = 1 << 20;
  archive_write_set_format_ustar(archive_.get());
  archive_write_set_bytes_per_block(archive_.get(), kWriteBytes);
  archive_write_set_bytes_in_last_block(archive_.get(), 512);
  check(archive_write_open_fd(archive_.get(), file_.descriptor()) == ARCHIVE_OK);
}

void TarWriter::add(const std::string& name, std::string_view content) {
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                       archive_entry_free);
  archive_entry_set_pathname(entry.get(), name.c_str());
  archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
  archive_entry_set_size(entry.get(), std::ssize(content));
  check(archive_write_header(archive_.get(), entry.get()) == ARCHIVE_OK &&
        archive_write_data(archive_.get(), content.data(), content.size()) == std::ssize(content));
}

Index TarWriter::size() const { return archive_filter_bytes(archive_.get(), 0); }

void TarWriter::finish() {
  check(archive_write_close(archive_.get()) == ARCHIVE_OK);
  file_.sync();
}

void TarWriter::check(bool succeeded) const {
  if (succeeded) return;
  throw Failure("cannot write {}: {}", file_.path().string(),
                std::generic_category().message(archive_errno(archive_.get())));
}

}  // namespace trainerd::inline data
