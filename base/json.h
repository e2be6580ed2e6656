// These functions read and write flat JSON, so that callers need not compile nlohmann's header.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/index.h"

namespace trainerd {

using JsonValue = std::variant<Index, double, std::string>;
using JsonFields = std::vector<std::pair<std::string, JsonValue>>;

// Returns a JSON object on one line, with the fields in the order given.
std::string json_object(const JsonFields& fields);

// Returns the number and string fields of a JSON object, or of its member `key` if it has one. Text
// that is not a JSON object gives an empty map.
std::map<std::string, JsonValue> parse_json_object(std::string_view text,
                                                   const std::string& key = "");

// Returns the strings and numbers of a JSON array as text, or of the array that is the member `key`
// of an object. Anything else gives nothing.
std::optional<std::vector<std::string>> json_list_in(std::string_view text,
                                                     const std::string& key = "");

std::string json_strings(const std::vector<std::string>& strings);
// Returns the strings of a top-level JSON array, or of the arrays named `key` at any depth.
std::vector<std::string> json_strings_in(std::string_view text, const std::string& key = "");

}  // namespace trainerd
