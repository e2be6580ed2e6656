#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "base/index.h"

namespace trainerd {

// Flat JSON objects, for those who need not pay for the JSON library's header.
using JsonValue = std::variant<Index, double, std::string>;
using JsonFields = std::vector<std::pair<std::string, JsonValue>>;

// On one line, with the fields in the order given.
std::string json_object(const JsonFields& fields);

// The numbers and strings of an object, or of the one that it has under `key`. Empty for anything
// else.
std::map<std::string, JsonValue> parse_json_object(std::string_view text,
                                                   const std::string& key = "");

std::string json_strings(const std::vector<std::string>& strings);
// A list of strings, or those that objects have under `key`, at any depth.
std::vector<std::string> json_strings_in(std::string_view text, const std::string& key = "");

}  // namespace trainerd
