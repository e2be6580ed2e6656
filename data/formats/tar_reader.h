// TarReader lists the files in a tar archive with their offsets, and reports damage to a builder.

#pragma once

#include <deque>
#include <exception>

#include "data/formats/scan.h"

struct archive;

namespace trainerd::inline data {

class TarReader {
 public:
  struct Member {
    std::string path;
    Range bytes;
  };

  TarReader(Stream& stream, ScanBuilder& builder);

  std::optional<Member> next();
  // This reads on in the current member. The result is short at its end or in a truncated archive.
  std::string read(Index count);

 private:
  void find_zeros(std::string_view piece);
  void check_zeros(Index header, bool is_last);
  void stop_at_damage();

  Stream& stream_;
  ScanBuilder& builder_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  Index peeked_bytes_ = 0;
  std::exception_ptr storage_error_;
  Range last_member_;
  std::deque<Range> zeros_;  // These runs of zero blocks follow the last member's start.
  bool has_ended_ = false;
};

}  // namespace trainerd::inline data
