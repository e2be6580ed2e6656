// GzipReader gives any thread random access to the content of gzip files. Each read starts from an
// access point or, if that is nearer, from where an earlier read ended.

#pragma once

#include <list>
#include <mutex>
#include <span>

#include "data/storage/stream.h"

namespace trainerd::inline data {

class GzipReader {
 public:
  // `id` must be unique to the file. The result is short if the file is damaged.
  std::string read(Index id, const StoredFile& file, std::span<const AccessPoint> points,
                   Range bytes);

 private:
  struct Cursor {
    Index id;
    std::unique_ptr<Stream> stream;
  };

  std::unique_ptr<Stream> take_cursor(Index id, Range positions);

  std::mutex mutex_;
  std::list<Cursor> cursors_;  // The most recently used cursor is first.
};

}  // namespace trainerd::inline data
