// These functions shorten a long text for places that take only printable characters, such as a
// command line. The short form is the Base64 of a zlib stream.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace trainerd::inline models {

std::string deflate_text(std::string_view text);
// This returns nothing if the short form is damaged, or holds more than `max_bytes`.
std::optional<std::string> inflate_text(std::string_view deflated, std::size_t max_bytes);

}  // namespace trainerd::inline models
