#include "daemon/config/assignments.h"

#include <array>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/config/data_location.h"
#include "daemon/config/dialects/dialects.h"
#include "daemon/config/dialects/foreign_flags.h"
#include "daemon/config/model_spec.h"

namespace trainerd::config {
namespace {

// Turning a flag on removes its earlier rivals, since they cannot apply together.
struct Rivalry {
  std::string_view flag;
  const char* rivals;
  // Two such flags that are both typed are more likely a mistake than an override, so they are
  // both kept, for the config to refuse.
  bool yields_only_from_files = false;
};

constexpr auto kRivalries = std::to_array<Rivalry>({
    {"num_epochs", "num_batches", true},
    {"num_batches", "num_epochs", true},
    {"hosts", "hostfile", true},
    {"hostfile", "hosts", true},
    {"init_learning_rate", "piecewise_learning_rate_schedule"},
    {"cosine_decay",
     "piecewise_learning_rate_schedule num_epochs_per_decay learning_rate_decay_factor"},
    {"num_epochs_per_decay", "piecewise_learning_rate_schedule cosine_decay"},
    {"piecewise_learning_rate_schedule",
     "init_learning_rate learning_rate cosine_decay num_epochs_per_decay "
     "learning_rate_decay_factor minimum_learning_rate"},
});

// Returns the name of trainerd's own flag for the same setting.
std::string_view own_name_of(const Flag& flag) {
  for (const Spelling& spelling : foreign_spellings()) {
    if (spelling.foreign == flag.name) return spelling.own;
  }
  return flag.name;
}

class Merger {
 public:
  void add(const Assignment& assignment) {
    const auto& [flag, value, source, is_typed] = assignment;
    const std::string_view own_name = own_name_of(*flag);
    // A run's flags have been translated, so another tool's flag among them replaces nothing.
    const bool is_from_run = source == Assignment::Source::run;
    if (own_name != flag->name && !is_from_run) replace_own_flag(assignment);
    if (value.empty()) {
      warn_of_empty_path(*flag);
      take_back(own_name);
    } else if (flag->type.kind == Flag::Type::Kind::list) {
      lists_[flag->name].append("\n").append(value);
    } else {
      given_.set(flag->name, value);
      const bool is_on = given_.text(flag->name) != find_flag(own_name)->default_value;
      if (is_on && (own_name == flag->name || !is_from_run)) remove_rivals(assignment);
      is_typed_[flag->name] = is_typed;
    }
    // A run's saved flags give a model file's name and then its text. The zoo may have taken that
    // name since.
    if (flag->name == std::string_view("model_text")) given_ = with_distinct_model_name(given_);
    if (is_from_run) from_run_.set(flag->name, value);
    for (const std::string_view name : {std::string_view(flag->name), own_name})
      is_from_user_[name] = source == Assignment::Source::user;
  }

  Settings finish() && {
    for (const auto& [name, lines] : lists_) given_.set(name, lines);
    const Settings kept = without_replaced_data(from_run_, given_.only(from_user()));
    for (const char* flag : kDataLocationFlags) {
      if (from_run_.has(flag) && !is_from_user_[flag]) given_.set(flag, kept.text(flag));
    }
    Settings all = with_model_file(translated(given_));
    std::vector<std::string> implied;
    if (all.has("implied_flags")) implied.push_back(all.text("implied_flags"));
    for (const auto& [name, value] : all.values()) {
      const Flag& flag = *find_flag(name);
      const bool is_of_model_file = is_among(name, {"model_text", "model_origin"});
      if (flag.scope < Flag::Scope::action && !from_user()(flag) && !is_of_model_file)
        implied.push_back(name);
    }
    all.set("implied_flags", join(implied, ","));
    return all;
  }

 private:
  Settings::Filter from_user() {
    return [this](const Flag& flag) { return is_from_user_[flag.name]; };
  }

  // The translation fills in only those of trainerd's flags that have no value.
  void replace_own_flag(const Assignment& assignment) {
    const Flag& flag = *assignment.flag;
    // --nouse_fp16 has nothing against bf16.
    const bool spares_precision = flag.name == std::string_view("use_fp16") &&
                                  given_.text("precision") != "fp16" && !assignment.value.empty() &&
                                  canonical_value(flag, assignment.value) == "false";
    if (!spares_precision) given_.set(own_name_of(flag), "");
  }

  // An empty path that undoes no earlier flag usually comes from an unset variable in a script.
  void warn_of_empty_path(const Flag& flag) const {
    const bool is_own_path =
        flag.type.kind == Flag::Type::Kind::path && flag.scope != Flag::Scope::foreign;
    if (!is_own_path || given_.has(flag.name)) return;
    log_warning(fmt::format("--{} is empty, which {}", flag.name,
                            flag.scope == Flag::Scope::free
                                ? "is like leaving it out, and takes back any saved path"
                                : "is like leaving it out"));
  }

  void take_back(std::string_view name) {
    given_.take_back(name);
    lists_.erase(name);
    for (const Spelling& spelling : foreign_spellings()) {
      if (spelling.own == name) given_.set(spelling.foreign, "");
    }
  }

  void remove_rivals(const Assignment& assignment) {
    const Flag& flag = *assignment.flag;
    const auto* rivalry = std::ranges::find(kRivalries, own_name_of(flag), &Rivalry::flag);
    if (rivalry == kRivalries.end()) return;
    std::vector<std::string> removed;
    for (const std::string& rival : split(rivalry->rivals, ' ')) {
      const char* off = find_flag(own_name_of(*find_flag(rival)))->default_value;
      if (!given_.has(rival) || given_.text(rival) == off) continue;
      const bool are_both_typed = assignment.is_typed && is_typed_[find_flag(rival)->name];
      if (rivalry->yields_only_from_files && are_both_typed && rivalry->flag == flag.name) continue;
      removed.push_back("--" + rival);
      given_.set(rival, "");
    }
    if (!removed.empty())
      log_info(fmt::format("--{} replaces the earlier {}", flag.name, join(removed, " and ")));
  }

  Settings given_;
  Settings from_run_;
  std::map<std::string_view, std::string> lists_;
  std::map<std::string_view, bool> is_from_user_;
  std::map<std::string_view, bool> is_typed_;
};

}  // namespace

Settings settings_from(const std::vector<Assignment>& assignments) {
  Merger merger;
  for (const Assignment& assignment : assignments) merger.add(assignment);
  return std::move(merger).finish();
}

Settings written_by_user(const Settings& given) {
  const std::vector<std::string> implied = split(given.text("implied_flags"), ',');
  return given.only([&](const Flag& flag) { return std::ranges::count(implied, flag.name) == 0; });
}

}  // namespace trainerd::config
