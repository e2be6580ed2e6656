#include "data/formats/names.h"

#include "base/text.h"

namespace trainerd {

Split split_called(std::string_view word) {
  const std::string lower = lower_case(word);
  if (is_among(lower, {"train", "training"})) return Split::training;
  if (is_among(lower, {"val", "valid", "validation", "eval"})) return Split::validation;
  return is_among(lower, {"test", "testing", "t10k"}) ? Split::test : Split::unnamed;
}

Split split_in(std::string_view name) {
  std::string letters = lower_case(name);
  std::replace_if(
      letters.begin(), letters.end(), [](char c) { return c < 'a' || c > 'z'; }, ' ');
  Split last = Split::unnamed;
  for (const std::string& word : split(letters, ' ')) {
    const Split named = word == "trainval" ? Split::training : split_called(word);
    if (named != Split::unnamed) last = named;
  }
  return last;
}

std::string letters_of(std::string_view name) {
  std::string letters = lower_case(name);
  std::erase_if(letters, [](char c) { return c < 'a' || c > 'z'; });
  return letters;
}

std::string extension_of(std::string_view name) {
  const std::size_t dot = name.find_last_of("./");
  return dot == std::string_view::npos || name[dot] == '/' ? "" : lower_case(name.substr(dot + 1));
}

bool is_named_like_image(std::string_view name) {
  return is_among(extension_of(name), {"jpeg", "jpg", "png", "jpe", "jfif", "webp", "gif", "bmp",
                                       "tif", "tiff", "heic", "avif", "ppm", "pgm"});
}

bool is_named_like_table(std::string_view name) {
  return is_among(extension_of(name), {"csv", "tsv", "txt"});
}

bool is_named_like_tar(std::string_view name) {
  return is_among(extension_of(name), {"tar", "tgz"}) || lower_case(name).ends_with(".tar.gz");
}

bool is_named_like_shard(std::string_view name) {
  const std::string lower = lower_case(name);
  return is_named_like_tar(name) || lower.find(".tfrec") != std::string::npos ||
         lower.find("-of-0") != std::string::npos;
}

bool is_named_like_side_file(std::string_view name) {
  return is_named_like_table(name) || name.ends_with('~') ||
         is_among(extension_of(name),
                  {"json", "jsonl", "xml",  "md",      "html",       "yaml",      "yml",
                   "log",  "py",    "sh",   "ipynb",   "mat",        "md5",       "sha256",
                   "sha1", "lock",  "idx",  "index",   "cls",        "tmp",       "aria2",
                   "bak",  "orig",  "part", "partial", "crdownload", "incomplete"});
}

}  // namespace trainerd
