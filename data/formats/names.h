// These functions infer a split or a file type from the name of a file or folder.

#pragma once

#include <string>
#include <string_view>

#include "base/file.h"

namespace trainerd::inline data {

// The test split is used only if there is no validation split.
enum class Split { unnamed, training, validation, test, unused };

// The whole word must name a split, as "train" and "val" do.
Split split_from_word(std::string_view word);
// The last such word in the name decides, as in "imagenet1k-validation-00.tar". "TrainImages",
// "trainset" and "train_val" are all for training.
Split split_from_name(std::string_view name);
// A table is named by its file or else by the nearest folder. "train_val.csv" is for training, and
// "train_test.csv" is for no split.
Split split_of_table(const Path& file);

// These two recognize the folders "images" and "masks" under their usual names.
bool is_named_like_image_folder(std::string_view name);
bool is_named_like_mask_folder(std::string_view name);

// This keeps only the letters, in lower case.
std::string letters_of(std::string_view name);
// The extension is in lower case and has no dot.
std::string extension_of(std::string_view name);

// Unsupported image formats match too, so that such files are reported rather than ignored.
bool is_named_like_image(std::string_view name);
bool is_named_like_table(std::string_view name);
// These are spreadsheets and annotation files that may hold labels, in formats that are not read.
bool is_named_like_foreign_table(std::string_view name);
// Such a table holds a model's outputs, or a form for them.
bool is_named_like_predictions(std::string_view name);
bool is_named_like_tar(std::string_view name);
bool is_named_like_shard(std::string_view name);
// Sidecar files are notes, annotations, checksums, scripts, unfinished downloads and cameras' raw
// files.
bool is_named_like_sidecar(std::string_view name);

}  // namespace trainerd::inline data
