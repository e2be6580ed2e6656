#pragma once

#include <string>
#include <string_view>

namespace trainerd {

// What the names of files and folders say.

// A test split stands in only where there is no validation split.
enum class Split { unnamed, training, validation, test };

// For a word such as "train" or "val".
Split split_called(std::string_view word);
// By the last such word in a name, as in "imagenet1k-validation-00.tar".
Split split_in(std::string_view name);

// In lower case.
std::string letters_of(std::string_view name);
// In lower case, without the dot.
std::string extension_of(std::string_view name);

// Formats that are not decoded count too, so that such a file is named and not passed over.
bool is_named_like_image(std::string_view name);
bool is_named_like_table(std::string_view name);
bool is_named_like_tar(std::string_view name);
bool is_named_like_shard(std::string_view name);
// Notes, annotations, checksums, scripts and unfinished downloads.
bool is_named_like_side_file(std::string_view name);

}  // namespace trainerd
