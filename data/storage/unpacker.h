#pragma once

#include <list>
#include <mutex>
#include <span>

#include "data/storage/stream.h"

namespace trainerd {

// Reads any part of the content of gzipped files. It starts from an access point or, if that is
// nearer, from where an earlier read ended. Any thread may call it.
class Unpacker {
 public:
  // `id` names the file. There are fewer bytes than asked for if it is damaged.
  std::string read(Index id, const StoredFile& file, std::span<const AccessPoint> points,
                   Range bytes);

 private:
  struct Cursor {
    Index id;
    std::unique_ptr<Stream> stream;
  };

  std::unique_ptr<Stream> take_cursor(Index id, Range positions);

  std::mutex mutex_;
  std::list<Cursor> cursors_;  // Newest first.
};

}  // namespace trainerd
