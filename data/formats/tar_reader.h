#pragma once

#include <deque>
#include <exception>

#include "data/formats/scan.h"

struct archive;

namespace trainerd {

// The files in a tar archive, and where their bytes are. Damage goes to the builder.
class TarReader {
 public:
  struct Member {
    std::string path;
    Range bytes;
  };

  TarReader(Stream& stream, ScanBuilder& builder);

  std::optional<Member> next();
  // The member's next bytes: fewer than `count` only at its end, or if the archive is cut.
  std::string read(Index count);

 private:
  void find_zeros(std::string_view piece);
  void check_zeros(Index header, bool is_last);
  void end_early();

  Stream& stream_;
  ScanBuilder& builder_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  Index lent_bytes_ = 0;
  std::exception_ptr storage_error_;
  Range last_member_;
  std::deque<Range> zeros_;  // Whole blocks of them, behind the last member's start.
  bool has_ended_ = false;
};

}  // namespace trainerd
