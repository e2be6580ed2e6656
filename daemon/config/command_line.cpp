#include "daemon/config/command_line.h"

#include <set>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/config/assignments.h"
#include "daemon/config/data_options.h"
#include "daemon/config/flag_file.h"

namespace trainerd::config {
namespace {

using Kind = Flag::Type::Kind;
using Words = std::vector<std::string>;

constexpr Index kMaxFlagFiles = 256;
constexpr Index kMaxFlagFileBytes = 4 << 20;

// This error is about all flag files together, so its message does not list those that are open.
class TooManyFlagFiles : public BadInput {
 public:
  using BadInput::BadInput;
};

bool is_boolean(const Flag* flag) { return flag != nullptr && flag->type.kind == Kind::boolean; }

// Returns the unknown flags that --undefok allows. It may come after them.
Words undefok_names(const Words& words) {
  std::string lists;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string word = words[i].substr(words[i].starts_with("--") ? 1 : 0);
    if (word.starts_with("-undefok=")) lists += "," + word.substr(word.find('=') + 1);
    if (word == "-undefok" && i + 1 < words.size()) lists += "," + words[i + 1];
  }
  Words names;
  for (const std::string& name : split(lists, ',')) {
    if (!name.empty()) names.insert(names.end(), {name, "no" + name});
  }
  return names;
}

Path find_recipe_file(const std::string& name) {
  const Path top = Path(own_program()).parent_path().parent_path();
  // An installation has the first folder, a bundle or build/ the second, and build/*/ the third.
  for (const Path& folder : {top / "share/trainerd/recipes", top / "recipes", top / "../recipes"}) {
    Words names;
    for (const Path& file : entries_of(folder)) {
      if (file.extension() == ".flags" && names.emplace_back(file.stem()) == name) return file;
    }
    if (names.empty()) continue;
    const std::string guess = close_match(name, names);
    throw BadInput(
        "there is no recipe '{}'.{} The recipes are {}. --flagfile reads one of your own",
        printable(name), guess.empty() ? "" : fmt::format(" Did you mean {}?", guess),
        join(names, ", "));
  }
  throw BadInput("no recipes are installed under {}. Give --flagfile with a path", top.string());
}

bool is_request(std::string_view name) {
  return is_among(name, {"h", "help", "helpshort", "helpfull", "version"});
}

class Parser {
 public:
  Parser(const Syntax& syntax, std::string_view program) : syntax_(syntax), program_(program) {}

  CommandLine run(Words words) && {
    if (syntax_.leading_flag != nullptr && !words.empty() && !words[0].starts_with('-'))
      words[0] = fmt::format("--{}={}", syntax_.leading_flag, words[0]);
    try {
      parse(words);
    } catch (const BadInput&) {
      // A request for help is answered even after a wrong flag.
      const auto request = std::ranges::find_if(words, [](const std::string& word) {
        return word.starts_with('-') && is_request(word.substr(word.starts_with("--") ? 2 : 1));
      });
      if (request == words.end()) throw;
      parse_flag(*request, nullptr);
    }
    if (line_.wants_help || line_.wants_version) return line_;
    if (!recipe_.empty()) put_recipe_first();
    line_.given = settings_from(assignments_);
    // Without data, a recipe's many epochs would be spent on a benchmark's synthetic images.
    if (!recipe_.empty() && !names_data(line_.given)) throw BadInput("--recipe needs --data_dir");
    return line_;
  }

 private:
  void parse(const Words& words) {
    std::ranges::copy(undefok_names(words), std::back_inserter(allowed_unknown_));
    Words& operands = line_.operands;
    for (std::span rest(words); !rest.empty() && !line_.wants_help && !line_.wants_version;) {
      const std::string& word = rest.front();
      rest = rest.subspan(1);
      if (word == "--" && operands.size() + rest.size() <= syntax_.max_operands) {
        operands.insert(operands.end(), rest.begin(), rest.end());
        return;
      }
      if (word.starts_with('-') && word != "-" && word != "--") {
        if (parse_flag(word, rest.empty() ? nullptr : &rest.front())) rest = rest.subspan(1);
      } else if (!word.starts_with('-') && operands.size() < syntax_.max_operands) {
        operands.push_back(word);
      } else {
        throw BadInput(
            "unexpected word '{}'. Flags look like --name=value, and booleans like --name, "
            "--noname or --name=false",
            word);
      }
    }
  }

  // Returns whether it used the `next` word as the flag's value.
  bool parse_flag(const std::string& word, const std::string* next) {
    const std::size_t start = word.starts_with("--") ? 2 : 1;
    const std::size_t equals = word.find('=');
    const bool has_value = equals != std::string::npos;
    const std::string name = word.substr(start, equals - start);
    const Flag* flag = find(name);
    if (is_request(name)) {
      (name == "version" ? line_.wants_version : line_.wants_help) = true;
    } else if (name.starts_with("no") && is_boolean(find(name.substr(2)))) {
      if (has_value) throw BadInput("--{} takes no value", name);
      assign(*find(name.substr(2)), "false");
    } else if (flag == nullptr) {
      if (std::ranges::count(allowed_unknown_, name) == 0) refuse_unknown(name);
    } else if (has_value) {
      assign(*flag, word.substr(equals + 1));
    } else if (is_boolean(flag) &&
               (name != "fake_data" || next == nullptr || next->starts_with('-'))) {
      assign(*flag, "true");  // Only --fake_data takes the next word, as it does under argparse.
    } else if (next == nullptr || (next->starts_with("--") && name != "sbatch")) {
      throw BadInput("--{} needs a value", name);
    } else {
      assign(*flag, *next);
      return true;
    }
    return false;
  }

  void assign(const Flag& flag, const std::string& value) {
    const std::string_view name = flag.name;
    if (name == "flagfile") {
      if (!value.empty()) parse_file(canonical_value(flag, value));
    } else if (name == "recipe") {
      recipe_ = value;
    } else {
      // Checking the value now lets the error name the flag file that holds it.
      if (!value.empty()) canonical_value(flag, value);
      assignments_.push_back({&flag, value, source_, open_files_.empty()});
    }
  }

  void parse_file(const Path& path) {
    if (++files_named_ > kMaxFlagFiles || bytes_read_ > kMaxFlagFileBytes) refuse_more_files(path);
    for (const Path& outer : open_files_) {
      std::error_code ignored;
      if (!equivalent(outer, path, ignored)) continue;
      if (skipped_files_.insert(path).second)
        log_warning(fmt::format("the flag file {} includes itself. Skipping that", path.string()));
      return;
    }
    const FlagFile file = FlagFile::read(path);
    bytes_read_ += file.bytes;
    open_files_.push_back(path);
    const Assignment::Source outer_source = source_;
    if (file.is_from_run) source_ = Assignment::Source::run;
    try {
      parse(file.words);
    } catch (const TooManyFlagFiles&) {
      throw;
    } catch (const BadInput& error) {
      throw BadInput("{}: {}", path.string(), error.what());
    }
    source_ = outer_source;
    open_files_.pop_back();
  }

  [[noreturn]] static void refuse_more_files(const Path& path) {
    throw TooManyFlagFiles(
        "cannot read {}: the limit is {} flag files and {}, where a file counts each time that it "
        "is included. Include each file once",
        path.string(), kMaxFlagFiles, format_bytes(kMaxFlagFileBytes));
  }

  // The user's flags override the recipe's wherever they stand.
  void put_recipe_first() {
    const std::vector<Assignment> own = std::exchange(assignments_, {});
    source_ = Assignment::Source::recipe;
    parse_file(find_recipe_file(recipe_));
    assignments_.insert(assignments_.end(), own.begin(), own.end());
  }

  const Flag* find(std::string_view name) const {
    const Flag* flag = find_flag(name);
    return flag != nullptr && syntax_.accepts(*flag) ? flag : nullptr;
  }

  [[noreturn]] void refuse_unknown(const std::string& name) const {
    Words names{"help", "version"};
    for (const FlagGroup& group : flag_groups()) {
      for (const Flag& flag : group.flags) {
        if (syntax_.accepts(flag)) names.emplace_back(flag.name);
      }
    }
    const std::string guess = close_match(name == "lr" ? "init_learning_rate" : name, names);
    throw BadInput("unknown flag --{}.{} `{} --help` lists the flags", name,
                   guess.empty() ? "" : fmt::format(" Did you mean --{}?", guess), program_);
  }

  const Syntax& syntax_;
  std::string_view program_;
  CommandLine line_;
  std::vector<Assignment> assignments_;
  std::string recipe_;
  Assignment::Source source_ = Assignment::Source::user;
  std::vector<Path> open_files_;
  std::set<Path> skipped_files_;
  Index files_named_ = 0;
  Index bytes_read_ = 0;
  Words allowed_unknown_;
};

}  // namespace

bool Syntax::lists(const Flag& flag) const {
  return fmt::format(" {} {} ", flags, shared_flags).find(fmt::format(" {} ", flag.name)) !=
         std::string::npos;
}

bool Syntax::accepts(const Flag& flag) const {
  if (lists(flag) || is_among(flag.name, {"flagfile"})) return true;
  if (training_flags == TrainingFlags::none || !is_for_training(flag)) return false;
  return training_flags == TrainingFlags::all || flag.scope != Flag::Scope::launch ||
         is_among(flag.name, {"local_workers", "num_gpus", "num_ps", "implied_flags"});
}

CommandLine parse_command_line(const Words& words, const Syntax& syntax, std::string_view program) {
  return Parser(syntax, program).run(words);
}

}  // namespace trainerd::config
