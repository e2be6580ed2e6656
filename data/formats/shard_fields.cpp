#include "data/formats/shard_fields.h"

#include "base/error.h"
#include "base/text.h"

namespace trainerd::inline data {
namespace {

std::string stated_text(const Label& label) {
  return label.number ? std::to_string(*label.number) : label.name;
}

}  // namespace

Label LabelChooser::choose(std::span<const LabelField> fields, std::string_view sample) {
  const LabelField& first = fields.front();
  for (const LabelField& other : fields.subspan(1)) {
    if (agree(first, other)) continue;
    throw BadInput(
        "the sample {0} has the label '{1}' in the field '{2}' and '{3}' in '{4}', and these "
        "fields "
        "disagree. Choose one with --label_column={2} or --label_column={4}",
        printable(sample), printable(stated_text(first.label)), printable(first.name),
        printable(stated_text(other.label)), printable(other.name));
  }
  return first.label;
}

bool LabelChooser::agree(const LabelField& first, const LabelField& other) {
  if (first.label.is_missing() || other.label.is_missing()) return true;
  if (first.label.number.has_value() == other.label.number.has_value()) {
    return stated_text(first.label) == stated_text(other.label);
  }
  const auto has_one_partner = [&](const LabelField& from, const LabelField& to) {
    return partners_.try_emplace({from.name, to.name, from.label}, to.label).first->second ==
           to.label;
  };
  return has_one_partner(first, other) && has_one_partner(other, first);
}

}  // namespace trainerd::inline data
