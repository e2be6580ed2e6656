#include "models/io/deflated_text.h"

#include <openssl/evp.h>
#include <zlib.h>

#include <vector>

#include "base/error.h"

namespace trainerd::inline models {

std::string deflate_text(std::string_view text) {
  uLongf size = compressBound(text.size());
  std::vector<Bytef> stream(size);
  const int status = compress2(stream.data(), &size, reinterpret_cast<const Bytef*>(text.data()),
                               text.size(), Z_BEST_COMPRESSION);
  ensure(status == Z_OK, "zlib compresses within its own bound");
  std::string encoded((size + 2) / 3 * 4 + 1, '\0');  // OpenSSL appends a null character.
  encoded.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(encoded.data()), stream.data(),
                                 static_cast<int>(size)));
  return encoded;
}

std::optional<std::string> inflate_text(std::string_view deflated, std::size_t max_bytes) {
  if (deflated.empty()) return std::nullopt;
  std::vector<Bytef> stream(deflated.size());
  // The result may end in Base64's padding, which zlib ignores after the stream's end.
  const int stream_size =
      EVP_DecodeBlock(stream.data(), reinterpret_cast<const unsigned char*>(deflated.data()),
                      static_cast<int>(deflated.size()));
  if (stream_size < 0) return std::nullopt;
  std::string text(max_bytes, '\0');
  uLongf size = max_bytes;
  if (uncompress(reinterpret_cast<Bytef*>(text.data()), &size, stream.data(), stream_size) != Z_OK)
    return std::nullopt;
  return text.substr(0, size);
}

}  // namespace trainerd::inline models
