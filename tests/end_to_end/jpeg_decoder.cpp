// Usage: jpeg_decoder IMAGE CHANNELS
//
// test_libjpeg.py builds this program against another libjpeg-turbo than trainerd's own. It writes
// the pixels of a JPEG, less 40 rows and columns at the top left, and says who decoded its codes.

#include <fstream>
#include <iostream>
#include <sstream>

#include "data/image/codec.h"

int main(int /*count*/, char** arguments) try {
  using namespace trainerd;
  constexpr Index kMargin = 40;
  std::stringstream file;
  file << std::ifstream(arguments[1]).rdbuf();
  const std::string bytes = file.str();
  const std::unique_ptr<ImageReader> reader = open_jpeg(bytes);
  const Range columns{kMargin, reader->shape().width};
  const Range rows{kMargin, reader->shape().height};
  const Index channels = std::stol(arguments[2]);
  Patch patch;
  reader->read(1, columns, rows, channels, patch);
  for (Index y = rows.begin; y < rows.end; ++y) {
    const auto* row = reinterpret_cast<const char*>(patch.row(y - patch.rows.begin));
    std::cout.write(row + (kMargin - patch.columns.begin) * channels, columns.size() * channels);
  }
  std::cerr << (builtin_huffman_works() ? "builtin" : "libjpeg");
} catch (const trainerd::BadRecord& error) {
  std::cerr << error.what();
  return 2;
}
