// This file scans a tar. webdataset.h reads the samples that have labels, and tar_folders.h labels
// the other images.

#include "base/checksum.h"
#include "base/text.h"
#include "data/formats/shard.h"
#include "data/formats/tar_folders.h"
#include "data/formats/tar_reader.h"
#include "data/formats/webdataset.h"
#include "data/image/decode.h"

namespace trainerd::inline data {
namespace {

constexpr Index kPieceBytes = 1 << 20;

class TarScanner {
 public:
  TarScanner(Stream& stream, std::string_view name, const ShardFields& flags, bool is_inner)
      : stem_(name.substr(0, name.find('.'))),
        flags_(flags),
        is_inner_(is_inner),
        reader_(stream, builder_),
        samples_(flags) {}

  Scan run() && {
    while (const std::optional<TarReader::Member> member = reader_.next()) scan_member(*member);
    const std::vector<ScanError>& errors = builder_.scan.errors;
    end_run(/*is_truncated=*/!errors.empty() && errors.back().message == "is truncated");
    add_notes(samples_.notes_of_unused_images());
    label_by_folder(without_masks());
    return std::move(builder_.scan);
  }

 private:
  void scan_member(const TarReader::Member& member) {
    Folders folders = split(member.path, '/');
    std::erase_if(folders, [](const std::string& part) { return part.empty() || part == "."; });
    if (folders.empty() || std::ranges::any_of(folders, is_junk_name)) return;
    const std::string name = folders.back();
    const std::size_t dot = std::min(name.find('.'), name.size());
    folders.back().resize(dot);
    if (std::string key = join(folders, "/"); key != run_.key) {
      end_run(/*is_truncated=*/false);
      run_.key = std::move(key);
      folders_.assign(folders.begin(), folders.end() - 1);
    }
    const std::string field = lower_case(name.substr(std::min(dot + 1, name.size())));
    const auto text = [&] { return reader_.read(std::min(member.bytes.size(), kPieceBytes)); };
    if (is_class_list(name)) {
      builder_.scan.class_names = class_list(text());
    } else if (!flags_.labels_are_folders && samples_.may_hold_labels(field)) {
      run_.members.push_back(
          {.field = field, .bytes = member.bytes, .labels = samples_.labels_in(field, text())});
    } else if (field == "bin") {
      scan_cifar_batch(member, name);
    } else if (extension_of(name) == "tar" && !is_inner_) {
      scan_inner_tar(member, name);
    } else {
      scan_image_or_side_file(member, name, field);
    }
  }

  StoredFile content_of(const TarReader::Member& member) {
    return {member.bytes.size(), [this](Range bytes) { return reader_.read(bytes.size()); }};
  }

  // ImageNet comes as one tar with a tar for each class.
  void scan_inner_tar(const TarReader::Member& member, std::string_view name) {
    Stream stream(content_of(member), Stream::Compression::none);
    const Scan inner = TarScanner(stream, name, flags_, /*is_inner=*/true).run();
    const Split split = split_from_name(join(folders_, "/"));
    for (const Record& record : inner.records) {
      Label label = inner.labels[record.label];
      if (label.split == Split::unnamed) label.split = split;
      if (label.split == Split::unnamed && label.number) label.split = split_from_name(name);
      const Index begin = member.bytes.begin + static_cast<Index>(record.offset);
      builder_.add_image(label, {begin, begin + record.size}, record.checksum);
    }
    add_notes(inner.notes);
    for (const ScanError& error : inner.errors) {
      builder_.add_error(member.bytes.begin, fmt::format("contains {}, which at {} {}", name,
                                                         error.location, error.message));
    }
  }

  void scan_cifar_batch(const TarReader::Member& member, std::string_view name) {
    Stream batch(content_of(member), Stream::Compression::none);
    const Split split = split_from_name(name);
    scan_cifar(batch, member.bytes.begin, split == Split::unnamed ? Split::training : split,
               builder_);
  }

  void scan_image_or_side_file(const TarReader::Member& member, std::string_view name,
                               const std::string& field) {
    const Index size = member.bytes.size();
    std::string piece = reader_.read(std::min(size, kPieceBytes));
    const bool is_camera_raw = is_tiff(piece) && is_named_like_sidecar(name);
    if (is_camera_raw || (!is_image(piece) && !is_named_like_image(name))) {
      return run_.members.push_back({field, member.bytes});
    }
    if (size > kMaxImageBytes) return builder_.add_error(member.bytes.begin, too_large_error(size));
    std::uint32_t checksum = 0;
    Index seen = 0;
    for (; !piece.empty(); piece = reader_.read(std::min(size - seen, kPieceBytes))) {
      checksum = crc32c(bytes_of(piece), checksum);
      seen += std::ssize(piece);
    }
    if (seen == size) run_.members.push_back({field, member.bytes, checksum});
  }

  void end_run(bool is_truncated) {
    for (const TarSample& sample : split_at_dots(std::exchange(run_, {}))) {
      // The truncation is a bad record already, so the half of a sample before it is no other.
      const bool expects_label = has_label_files_ || builder_.scan.records.empty();
      const bool is_whole = sample.has_image() && (sample.has_label() || !expects_label);
      if (is_whole || !is_truncated) add_sample(sample);
    }
  }

  void add_sample(const TarSample& sample) {
    const std::vector<const SampleMember*> images = samples_.images_of(sample);
    if (!sample.has_label()) {
      for (const SampleMember* image : images) {
        // The leading slash marks a placeholder label, which label_by_folder() replaces.
        builder_.add_image({.name = "/" + join(folders_, "/")}, image->bytes,
                           *image->image_checksum);
        placeholders_.try_emplace(folders_, static_cast<Index>(builder_.scan.records.back().label));
      }
      return;
    }
    if (images.empty()) {
      const std::string field =
          sample.has_image() ? fmt::format(" in the field '{}'", printable(flags_.image)) : "";
      return builder_.add_error(sample.members[0].bytes.begin, "has a label but no image" + field);
    }
    has_label_files_ = true;
    Label label = samples_.label_of(sample);
    label.split = split_of(folders_);
    builder_.add_image(label, images[0]->bytes, *images[0]->image_checksum);
  }

  static Split split_of(const Folders& folders) {
    for (const std::string& folder : folders) {
      if (split_from_word(folder) != Split::unnamed) return split_from_word(folder);
    }
    return Split::unnamed;
  }

  // This drops the records of masks, and returns the other folders of images without labels.
  std::set<Folders> without_masks() {
    std::set<Folders> all;
    for (const auto& [folders, id] : placeholders_) all.insert(folders);
    std::set<Folders> kept;
    std::set<Index> masks;
    for (const auto& [folders, id] : placeholders_) {
      if (!is_folder_of_masks(folders, all)) {
        kept.insert(folders);
        continue;
      }
      if (masks.empty()) {
        add_notes({fmt::format("has folders such as {} beside 'images', which are not used",
                               printable(join(folders, "/")))});
      }
      masks.insert(id);
      builder_.scan.labels[id] = {};
    }
    std::erase_if(builder_.scan.records,
                  [&](Record record) { return masks.contains(static_cast<Index>(record.label)); });
    return kept;
  }

  // Folder names become labels only if the archive has no labels of its own. Side files mark a
  // WebDataset shard, whose name says nothing of its samples.
  void label_by_folder(const std::set<Folders>& all) {
    const bool has_own_labels = has_label_files_ || builder_.scan.format == Scan::Format::cifar;
    const bool has_side_files = samples_.has_side_files() && !flags_.labels_are_folders;
    const bool lacks_chosen_field = has_side_files && !flags_.label.empty();
    const bool is_stem_a_class = flags_.labels_are_folders || could_be_class(stem_);
    bool has_labels = has_own_labels;
    for (auto& [folders, label] :
         labels_of_folders(all, is_stem_a_class ? stem_ : "", !has_side_files)) {
      if (has_own_labels || lacks_chosen_field) label.name.clear();
      has_labels |= !label.is_missing();
      builder_.scan.labels[placeholders_.at(folders)] = label;
    }
    if (has_side_files && !has_labels) add_notes({samples_.note_of_missing_labels()});
  }

  void add_notes(const std::vector<std::string>& notes) {
    std::vector<std::string>& all = builder_.scan.notes;
    for (const std::string& note : notes) {
      if (std::ranges::find(all, note) == all.end()) all.push_back(note);
    }
  }

  std::string stem_;
  const ShardFields& flags_;
  bool is_inner_;
  ScanBuilder builder_{Scan::Format::tar};
  TarReader reader_;
  SampleReader samples_;
  TarSample run_;    // These members agree up to the first dot of their names.
  Folders folders_;  // They hold that run.
  std::map<Folders, Index> placeholders_;  // The values are the IDs of labels.
  bool has_label_files_ = false;
};

}  // namespace

Scan scan_tar(Stream& stream, std::string_view name, const ShardFields& fields) {
  return TarScanner(stream, name, fields, /*is_inner=*/false).run();
}

}  // namespace trainerd::inline data
