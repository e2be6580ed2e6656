#include "data/formats/image_search.h"

#include <array>
#include <deque>
#include <set>

#include "base/encoding.h"
#include "base/text.h"
#include "data/formats/folder.h"

namespace trainerd::inline data {
namespace {

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return static_cast<unsigned char>(c) < 0x80; });
}

// Two spellings of a name have the same key if they differ only in their Unicode form, or in the
// letter case of an image's extension.
std::string search_key(std::string_view name) {
  std::string key = is_ascii(name) ? std::string(name) : composed(std::string(name));
  if (!is_named_like_image(key)) return key;
  const std::size_t dot = key.rfind('.');
  return key.replace(dot, key.size() - dot, lower_case(key.substr(dot)));
}

std::string_view file_name_in(std::string_view cell) { return cell.substr(cell.rfind('/') + 1); }

// If several files fit one cell, the lowest cost wins: the exact name, and then a photograph.
Index cost_of_match(std::string_view cell, std::string_view name) {
  constexpr std::array kUsual{"jpg", "jpeg", "png"};
  if (file_name_in(cell) == name) return 0;
  return 1 + (std::ranges::find(kUsual, extension_of(name)) - kUsual.begin());
}

using Preference = ImageSearch::Preference;

Preference preference_for(const Path& base, Split split) {
  Split named = Split::unnamed;
  for (const Path& part : base) {
    if (is_named_like_mask_folder(part.native())) return Preference::masks;
    if (const Split own = split_from_name(part.native()); own != Split::unnamed) named = own;
  }
  if (named == Split::unnamed) return Preference::no_split;
  const bool is_own = named == (split == Split::unnamed ? Split::training : split);
  if (is_own) return Preference::own_split;
  // People often validate on the folder "test".
  return named > Split::training && split > Split::training ? Preference::no_split
                                                            : Preference::other_split;
}

}  // namespace

// Cells sorts a table's cells by folder and name, so that a file can look up the cells that name
// it.
class ImageSearch::Cells {
 public:
  using Named = std::pair<std::string_view, std::uint32_t>;

  explicit Cells(const std::vector<std::string>& cells) : texts(cells) {
    std::string_view last_folder;
    std::vector<Named>* group = nullptr;
    for (std::uint32_t i = 0; i < cells.size(); ++i) {
      std::string_view name = file_name_in(cells[i]);
      const std::string_view folder = std::string_view(cells[i]).substr(0, cells[i].rfind('/') + 1);
      if (i == 0 || folder != last_folder) group = group_of(last_folder = folder);
      if (group == nullptr) continue;
      if (std::string key = search_key(name); key != name) name = keys_.emplace_back(key);
      group->emplace_back(name, i);
      ++count;
    }
    for (auto& [folder, names] : by_folder) std::ranges::sort(names);
  }

  const std::vector<std::string>& texts;
  std::map<std::string, std::vector<Named>> by_folder;  // A folder ends in "/", unless it is "".
  Index count = 0;

 private:
  std::vector<Named>* group_of(std::string_view folder) {
    std::string key = composed(Path(folder).lexically_normal());
    if (key == ".") key.clear();
    if (key.ends_with("..")) key += '/';
    const bool fits = std::ssize(by_folder) < kMaxFolders / 2 || by_folder.contains(key);
    return fits ? &by_folder[key] : nullptr;
  }

  std::deque<std::string> keys_;
};

// A Base is a folder where the cells may start, with the files that they then name.
struct ImageSearch::Base {
  Path path;
  Preference preference;
  int level = 0;
  std::vector<std::pair<std::uint32_t, File>> matches{};
};

std::string ImageSearch::Result::path_of(Index index, const std::string& cell) const {
  const File& file = files[index];
  if (file.folder == nullptr) return base / (is_named_like_image(cell) ? cell : cell + extension);
  const std::string& folder = file.folder->first;
  return folder.empty() ? file.entry->name : folder + '/' + file.entry->name;
}

const ImageSearch::Listing* ImageSearch::list(const Path& folder) try {
  if (const auto known = listings_.find(folder); known != listings_.end()) return &*known;
  const FileInfo info = storage_.stat(root_ / folder).value_or(FileInfo());
  if (!info.is_folder) return nullptr;
  listed_.emplace_back(folder, info);
  return &*listings_.emplace(folder, storage_.list(root_ / folder)).first;
} catch (const BadInput&) {
  return nullptr;
}

// `folder` is in composed form, so a name that is not ASCII is looked up in its parent's listing.
const ImageSearch::Listing* ImageSearch::list_below(const Path& base, const std::string& folder) {
  Path path = base;
  for (const Path& part : Path(folder)) {
    if (part.empty()) continue;
    const Listing* parent = is_ascii(part.native()) ? nullptr : list(path);
    std::string name = part;
    for (const FolderEntry& entry :
         parent != nullptr ? std::span(parent->second) : std::span<const FolderEntry>()) {
      if (entry.is_folder && composed(entry.name) == part) name = entry.name;
    }
    path /= name;
  }
  // Each folder gets one name, so that the paths of two tables can be compared.
  const Path inside = absolute_path(root_ / path).lexically_relative(absolute_path(root_));
  if (inside == ".") return list("");
  const bool is_inside = inside.native().find("..") == std::string::npos;
  return list(is_inside ? inside : path);
}

ImageSearch::Base ImageSearch::match(const Cells& cells, const Path& base, bool is_start,
                                     Split split) {
  Base result{base, preference_for(base, split)};
  const auto match_folder = [&](const std::string& folder, const std::vector<Cells::Named>& names) {
    const Listing* listing = list_below(base, folder);
    if (listing == nullptr) return;
    std::optional<bool> are_images;  // Files with no image extension are judged by the first.
    for (const FolderEntry& entry : listing->second) {
      if (entry.is_folder) continue;
      const std::string key = search_key(entry.name);
      const bool has_extension = is_named_like_image(key);
      const auto add = [&](std::string_view name) {
        for (const auto& named : std::ranges::equal_range(names, name, {}, &Cells::Named::first)) {
          if (!has_extension && !are_images)
            are_images = is_image_file(storage_, root_ / listing->first, entry);
          if (has_extension || are_images == true)
            result.matches.emplace_back(named.second, File{listing, &entry});
        }
      };
      if (has_extension || !is_named_like_sidecar(key)) add(key);
      if (has_extension) add(std::string_view(key).substr(0, key.rfind('.')));
    }
  };
  const auto match_prefix = [&](const std::string& prefix) {
    for (auto group = cells.by_folder.lower_bound(prefix);
         group != cells.by_folder.end() && group->first.starts_with(prefix); ++group) {
      match_folder(group->first, group->second);
    }
  };
  if (cells.by_folder.contains("")) match_folder("", cells.by_folder.at(""));
  if (is_start) match_prefix("../");
  if (base == starts_.front()) match_prefix("/");
  if (const Listing* listing = list(base)) {
    for (const FolderEntry& entry : listing->second) {
      if (entry.is_folder) match_prefix(composed(entry.name) + '/');
    }
  }
  const auto order = [&](const auto& match) {
    return std::pair(match.first,
                     cost_of_match(cells.texts[match.first], match.second.entry->name));
  };
  const auto cell = &std::pair<std::uint32_t, File>::first;
  std::ranges::stable_sort(result.matches, [&](const auto& a, const auto& b) {
    return a.first != b.first ? a.first < b.first : order(a) < order(b);
  });
  result.matches.erase(std::ranges::unique(result.matches, {}, cell).begin(), result.matches.end());
  return result;
}

ImageSearch::Result ImageSearch::find(const std::vector<std::string>& texts, Split split) {
  const Cells cells(texts);
  std::vector<Base> bases;
  Result result;
  // The best bases come first, and a base that names any of their cells again is passed over.
  // This returns the number of cells that were found outside other splits and masks.
  const auto choose = [&] {
    std::ranges::stable_sort(bases, {}, [](const Base& base) {
      return std::tuple(base.preference, -std::ssize(base.matches), base.level);
    });
    result = {.files = std::vector<File>(texts.size()), .base = starts_.front()};
    std::vector<const Base*> owners(texts.size());
    Index well_placed = 0;
    for (const Base& base : bases) {
      const auto is_taken = [&](const auto& match) { return owners[match.first] != nullptr; };
      if (const auto taken = std::ranges::find_if(base.matches, is_taken);
          taken != base.matches.end()) {
        const Base& owner = *owners[taken->first];
        const bool is_small_copy = std::ranges::all_of(base.matches, is_taken) &&
                                   2 * base.matches.size() < owner.matches.size();
        if (base.preference == owner.preference && base.level == owner.level && !is_small_copy &&
            base.level > 0 && !result.rival) {
          result.base = owner.path;
          result.rival = base.path;
        }
        continue;
      }
      if (result.found == 0) {
        const auto& [cell, file] = base.matches.front();
        const std::string& name = file.entry->name;
        const bool lacks_extension = !is_named_like_image(texts[cell]) && is_named_like_image(name);
        result.base = base.path;
        result.extension = lacks_extension ? name.substr(name.rfind('.')) : "";
      }
      for (const auto& [cell, file] : base.matches) {
        owners[cell] = &base;
        result.files[cell] = file;
      }
      result.found += std::ssize(base.matches);
      if (base.preference <= Preference::no_split) well_placed += std::ssize(base.matches);
    }
    result.missing = cells.count - result.found;
    return well_placed;
  };

  std::set<Path> seen(starts_.begin(), starts_.end());
  std::vector<Path> folders = starts_;
  for (int level = 0; level == 0 || (level <= levels_ && !folders.empty()); ++level) {
    for (const Path& folder : folders) {
      Base base = match(cells, folder, level == 0, split);
      base.level = level;
      // Paths are usually relative to the table, so nothing outranks a good fit there.
      if (folder == starts_.front() && 2 * std::ssize(base.matches) > cells.count)
        base.preference = Preference::own_split;
      if (!base.matches.empty()) bases.push_back(std::move(base));
    }
    const bool is_enough = 10 * choose() >= 9 * cells.count;
    if (is_enough && (bases.empty() || bases.front().preference == Preference::own_split)) break;
    std::vector<Path> below;
    for (const Path& folder : folders) {
      const Listing* listing = list(folder);
      if (listing == nullptr) continue;
      for (const FolderEntry& entry : listing->second) {
        if (!entry.is_folder || std::ssize(seen) >= kMaxFolders) continue;
        const Path path = folder / entry.name;
        // Once the cells are found, only the split's own folders could still be a better fit.
        if (is_enough && preference_for(path, split) != Preference::own_split) continue;
        if (seen.insert(path).second) below.push_back(path);
      }
    }
    folders = std::move(below);
  }
  return result;
}

}  // namespace trainerd::inline data
