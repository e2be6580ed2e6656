#include "data/formats/webdataset.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

namespace trainerd::inline data {
namespace {

constexpr int kMaxDotsInKey = 16;
constexpr std::array kJsonLabelKeys{"label", "cls", "class"};

// The field "output.cls" ends in "cls" and in "output.cls", but not in "put.cls".
bool field_ends_in(std::string_view field, std::string_view parts) {
  return field.ends_with(parts) &&
         (field.size() == parts.size() || field[field.size() - parts.size() - 1] == '.');
}

bool is_class_field(std::string_view field) {
  if (field.ends_with(".txt")) field.remove_suffix(4);
  return field_ends_in(field, "cls") || field_ends_in(field, "class") ||
         field_ends_in(field, "label");
}

// A flag may leave out the start of a field, or its extension.
bool is_field_named(std::string_view field, std::string_view flag) {
  return field_ends_in(field, flag) || field_ends_in(field.substr(0, field.rfind('.')), flag);
}

// If a field is called exactly as the flag says, this drops those that only end so.
template <class Item, class NameOf>
void prefer_exact(std::vector<Item>& items, std::string_view flag, NameOf name_of) {
  const auto is_other = [&](const Item& item) { return name_of(item) != flag; };
  if (!std::ranges::all_of(items, is_other)) std::erase_if(items, is_other);
}

void remember(std::set<std::string>& names, const std::string& name) {
  constexpr std::size_t kMaxNames = 8;
  if (names.size() < kMaxNames) names.insert(name);
}

std::string quoted_fields(const std::set<std::string>& names) {
  return "'" + printable(join(std::vector(names.begin(), names.end()), "', '")) + "'";
}

// The result is empty for a field that is only an extension.
std::string first_part_of(const std::string& field) {
  const std::size_t dot = field.find('.');
  const bool is_plain =
      dot == std::string::npos || is_among(field, {"cls.txt", "class.txt", "label.txt"});
  return is_plain ? "" : field.substr(0, dot + 1);
}

void add_samples(TarSample run, int dots, std::vector<TarSample>& samples) {
  const auto is_plain = [](const SampleMember& member) {
    return first_part_of(member.field).empty();
  };
  std::map<std::string, TarSample> parts;
  if (dots < kMaxDotsInKey && run.has_label() && !std::ranges::all_of(run.members, is_plain)) {
    for (SampleMember member : run.members) {
      const std::string part = first_part_of(member.field);
      member.field.erase(0, part.size());
      parts[part].members.push_back(std::move(member));
    }
  }
  const bool splits = std::ranges::any_of(parts, [](const auto& entry) {
    return !entry.first.empty() && entry.second.has_image() && entry.second.has_label();
  });
  if (!splits) return samples.push_back(std::move(run));
  for (auto& [part, sample] : parts) {
    sample.key = part.empty() ? run.key : run.key + "." + part.substr(0, part.size() - 1);
    add_samples(std::move(sample), dots + 1, samples);
  }
}

}  // namespace

bool TarSample::has_image() const {
  return std::ranges::any_of(
      members, [](const SampleMember& member) { return member.image_checksum.has_value(); });
}

bool TarSample::has_label() const {
  return std::ranges::any_of(members,
                             [](const SampleMember& member) { return !member.labels.empty(); });
}

std::vector<TarSample> split_at_dots(TarSample run) {
  std::vector<TarSample> samples;
  if (!run.members.empty()) add_samples(std::move(run), 0, samples);
  std::ranges::sort(samples, {},
                    [](const TarSample& sample) { return sample.members[0].bytes.begin; });
  return samples;
}

SampleReader::SampleReader(const ShardFields& flags)
    : image_flag_(lower_case(flags.image)), label_flag_(lower_case(flags.label)) {}

bool SampleReader::may_hold_labels(std::string_view field) const {
  if (field_ends_in(field, "json")) return true;
  if (label_flag_.empty()) return is_class_field(field);
  return is_field_named(field, label_flag_) && !is_named_like_image(fmt::format(".{}", field));
}

std::vector<LabelField> SampleReader::labels_in(std::string_view field, std::string text) {
  if (!field_ends_in(field, "json")) {
    return {{"", Label::of(plain_text(std::move(text)).value_or(""))}};
  }
  std::vector<LabelField> labels;
  for (const auto& [spelling, value] : parse_json_object(text)) {
    remember(json_keys_, spelling);
    const std::string key = lower_case(spelling);
    const bool is_wanted = label_flag_.empty()
                               ? std::ranges::count(kJsonLabelKeys, key) > 0
                               : field_ends_in(fmt::format("{}.{}", field, key), label_flag_);
    if (!is_wanted) continue;
    const auto as_text = [](const auto& stated) { return fmt::format("{}", stated); };
    labels.insert(key == kJsonLabelKeys[0] ? labels.begin() : labels.end(),
                  {key, Label::of(std::visit(as_text, value))});
  }
  const bool is_own_list = is_among(field, {kTagsField, kValuesField});
  const auto list = labels.empty() && (is_own_list || !label_flag_.empty())
                        ? json_list_in(text, label_flag_)
                        : std::nullopt;
  if (list) labels.push_back({is_own_list ? "list" : label_flag_, {.name = json_strings(*list)}});
  return labels;
}

// A member of its own goes before a key in JSON.
Label SampleReader::label_of(const TarSample& sample) {
  std::vector<LabelField> fields;
  for (const bool is_json : {false, true}) {
    for (const SampleMember& member : sample.members) {
      for (const auto& [key, label] : member.labels) {
        if (key.empty() == is_json) continue;
        fields.push_back({is_json ? member.field + "." + key : member.field, label});
      }
    }
  }
  // A sample that has a class keeps it, whatever lists come with it.
  const auto is_list = [](const LabelField& field) { return field.name.ends_with(".json.list"); };
  if (!std::ranges::all_of(fields, is_list)) std::erase_if(fields, is_list);
  prefer_exact(fields, label_flag_, [](const LabelField& field) { return field.name; });
  return chooser_.choose(fields, sample.key);
}

// Without a label of its own, a sample is only a run of files with similar names, and all count.
std::vector<const SampleMember*> SampleReader::images_of(const TarSample& sample) {
  std::vector<const SampleMember*> images;
  if (!sample.has_image()) return images;
  for (const SampleMember& member : sample.members) {
    member.image_checksum ? images.push_back(&member) : remember(side_fields_, member.field);
  }
  const auto is_unwanted = [&](const SampleMember* image) {
    return image_flag_.empty() ? image->field.find('.') != std::string::npos
                               : !is_field_named(image->field, image_flag_);
  };
  const bool has_wanted = !std::ranges::all_of(images, is_unwanted);
  const bool is_labeled = sample.has_label();
  if (image_flag_.empty() ? is_labeled && has_wanted : is_labeled || has_wanted) {
    for (const SampleMember* image : images) {
      if (is_unwanted(image)) remember(unused_image_fields_, image->field);
    }
    std::erase_if(images, is_unwanted);
    prefer_exact(images, image_flag_, [](const SampleMember* image) { return image->field; });
  }
  if (!is_labeled || images.size() <= 1) return images;
  throw BadInput(
      "the sample {0} has a label and images in both '{1}' and '{2}'. Choose one with "
      "--path_column={1} or --path_column={2}",
      printable(sample.key), printable(images[0]->field), printable(images[1]->field));
}

std::vector<std::string> SampleReader::notes_of_unused_images() const {
  if (unused_image_fields_.empty()) return {};
  return {fmt::format("has images in {}, which are not used. --path_column chooses the field",
                      quoted_fields(unused_image_fields_))};
}

std::string SampleReader::note_of_missing_labels() const {
  const std::string wanted = label_flag_.empty()
                                 ? "a .cls file, or under 'label', 'cls' or 'class' in JSON"
                                 : fmt::format("the field '{}'", printable(label_flag_));
  const std::string keys =
      json_keys_.empty() ? "" : " with the JSON keys " + quoted_fields(json_keys_);
  return fmt::format(
      "has no labels: no sample has a single number or name in {}. Its images come with {}{}. "
      "--label_column names the field or key, and --label_from=folder takes the name of the folder "
      "or tar",
      wanted, quoted_fields(side_fields_), keys);
}

}  // namespace trainerd::inline data
