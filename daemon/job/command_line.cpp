#include "daemon/job/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "daemon/dialects/dialects.h"
#include "daemon/job/design.h"
#include "daemon/job/flag_file.h"

namespace trainerd {
namespace {

using Kind = Flag::Type::Kind;
using Words = std::vector<std::string>;

constexpr const char* kFooter = R"(Examples:
  mpirun -np 2 trainerd --model lenet --data_dir mnist --num_epochs 1 --train_dir runs/lenet
  mpirun -np 8 trainerd --model vgg16
  trainerd --hosts a,b,c --model resnet50 --data_dir /nfs/imagenet --train_dir /nfs/run

Other commands, each with --help:
  data                        Fetch, pack, check and time data
  models                      List the zoo
  predict, export             Classify images with trained weights, or write them as ONNX
  report                      Draw one run or several as an HTML page
  doctor                      Check this host or others
  submit, status, logs, stop  Jobs that run in the background, on this host or others
  resize                      Add hosts to such a job, or take some out
  serve                       The daemon that runs them
  slurm, k8s                  Print a batch script, or manifests

The command lines of tf_cnn_benchmarks, paddle_trainer and mnist_with_summaries work too.

Exit status: 0 done; 1 failed; 2 bad flags or bad input; 75 stopped on request after a checkpoint.)";

[[noreturn]] void refuse_unknown(const std::string& name, const Usage& usage) {
  Words names{"flagfile", "help", "version"};
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) {
      if (usage.takes(flag)) names.emplace_back(flag.name);
    }
  }
  const bool means_rate = name == "lr";
  const std::string guess = means_rate ? "init_learning_rate" : nearest(name, names);
  throw BadInput(
      "unknown flag --{}.{} `{} --help` lists them all", name,
      means_rate || is_near(name, guess) ? fmt::format(" Did you mean --{}?", guess) : "",
      usage.program);
}

// The names that --undefok lets pass.
Words excused_in(const Words& words) {
  std::string names;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string_view word =
        std::string_view(words[i]).substr(words[i].starts_with("--") ? 1 : 0);
    if (word.starts_with("-undefok=")) names.append(",").append(word.substr(word.find('=') + 1));
    if (word == "-undefok" && i + 1 < words.size()) names.append(",").append(words[i + 1]);
  }
  Words excused;
  for (const std::string& name : split(names, ',')) {
    if (!name.empty()) excused.insert(excused.end(), {name, "no" + name});
  }
  return excused;
}

// Respells abseil's syntax as CLI11's, with a value for every flag.
Words respelled(const Words& words, const Usage& usage, const Words& excused, Words& operands) {
  const auto find = [&](std::string_view name) {
    const Flag* flag = find_flag(name);
    return flag != nullptr && usage.takes(*flag) ? flag : nullptr;
  };
  Words plain;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word == "--" && i + 1 == words.size()) break;
    if (word == "--" && operands.size() + words.size() - i - 1 <= usage.most_operands) {
      operands.insert(operands.end(), words.begin() + static_cast<Index>(i) + 1, words.end());
      break;
    }
    if (!word.starts_with('-') && operands.size() < usage.most_operands) {
      operands.push_back(word);
      continue;
    }
    const std::size_t start = word.starts_with("--") ? 2 : 1;
    if (!word.starts_with('-') || word.size() == start) {
      throw BadInput(
          "unexpected word '{}'. Flags look like --name=value, and booleans like --name, "
          "--noname or --name=false",
          word);
    }
    const std::size_t equals = word.find('=');
    const bool has_value = equals != std::string::npos;
    const std::string name = word.substr(start, equals - start);
    if (name == "h" || name == "help" || name == "helpshort" || name == "helpfull")
      return {"--help"};
    if (name == "version") return {"--version"};

    const auto is_boolean = [](const Flag* f) {
      return f != nullptr && f->type.kind == Kind::boolean;
    };
    const Flag* flag = find(name);
    const bool value_follows = !has_value && i + 1 < words.size() && !words[i + 1].starts_with('-');
    if (name.starts_with("no") && is_boolean(find(name.substr(2)))) {
      if (has_value) throw BadInput("--{} takes no value", name);
      plain.push_back(fmt::format("--{}=false", name.substr(2)));
    } else if (is_boolean(flag)) {
      // That one is argparse's, whose booleans do take the next word.
      const std::string value = has_value                              ? word.substr(equals + 1)
                                : value_follows && name == "fake_data" ? words[++i]
                                                                       : "true";
      plain.push_back(fmt::format("--{}={}", flag->name, canonical_value(*flag, value)));
    } else if (flag == nullptr && name != "flagfile") {
      if (std::ranges::count(excused, name) == 0) refuse_unknown(name, usage);
    } else if (!has_value &&
               (i + 1 == words.size() || (words[i + 1].starts_with("--") && name != "sbatch"))) {
      throw BadInput("--{} needs a value", name);
    } else {
      plain.push_back(fmt::format("--{}", flag != nullptr ? flag->name : name));
      plain.push_back(has_value ? word.substr(equals + 1) : words[++i]);
    }
  }
  return plain;
}

class Parser {
 public:
  explicit Parser(const Usage& usage) : usage_(usage) {}

  Command run(const Words& words) && {
    parse(words);
    if (command_.answer.empty()) command_.given = with_model_file(translated(command_.given));
    return std::move(command_);
  }

 private:
  // Options act as they are met, so a flag file's flags count where it stands.
  void parse(const Words& words) {
    CLI::App app(usage_.summary, usage_.program);
    app.footer(usage_.footer);
    app.get_formatter()->column_width(38);
    app.set_version_flag("--version", fmt::format("trainerd {}", kVersion));
    app.add_option("--flagfile", "Read more flags from this file, one a line")
        ->type_name("PATH")
        ->trigger_on_parse()
        ->each([this](const std::string& path) { parse_file(path); });
    for (const FlagGroup& group : flag_groups()) {
      for (const Flag& flag : group.flags) {
        if (usage_.takes(flag)) declare(app, flag)->group(group.title);
      }
    }
    std::ranges::copy(excused_in(words), std::back_inserter(excused_));
    Words backwards = respelled(words, usage_, excused_, command_.operands);
    std::reverse(backwards.begin(), backwards.end());
    try {
      app.parse(backwards);
    } catch (const CLI::CallForHelp&) {
      command_.answer = app.help();
    } catch (const CLI::CallForVersion&) {
      command_.answer = app.version() + "\n";
    } catch (const CLI::ParseError& error) {
      throw BadInput("{}", error.what());
    }
  }

  CLI::Option* declare(CLI::App& app, const Flag& flag) {
    const std::string name = fmt::format("--{}", flag.name);
    const std::string help = help_for(flag);
    CLI::Option* option = flag.type.kind == Kind::boolean
                              ? app.add_flag(name, help)
                              : app.add_option(name, help)->type_name(type_name(flag));
    return option->trigger_on_parse()->each([this, &flag](const std::string& value) {
      // As an unset variable in a script leaves it.
      if (value.empty() && flag.type.kind == Kind::path && flag.scope != Flag::Scope::foreign) {
        log_warning(fmt::format("--{} is empty, which is like leaving it out", flag.name));
      }
      const bool grows = flag.type.kind == Kind::list;
      command_.given.set(
          flag.name, grows ? fmt::format("{}\n{}", command_.given.text(flag.name), value) : value);
    });
  }

  void parse_file(const std::string& name) {
    if (name.empty()) return;
    const Path path = absolute_path(name);
    for (const Path& outer : open_files_) {
      std::error_code ignored;
      if (!std::filesystem::equivalent(outer, path, ignored)) continue;
      log_warning(fmt::format("the flag file {} includes itself. Skipping that", path.string()));
      return;
    }
    const Words words = read_flag_file(path);
    open_files_.push_back(path);
    try {
      parse(words);
    } catch (const BadInput& error) {
      throw BadInput("{}: {}", path.string(), error.what());
    }
    open_files_.pop_back();
  }

  const Usage& usage_;
  Command command_;
  std::vector<Path> open_files_;
  Words excused_;
};

}  // namespace

std::string type_name(const Flag& flag) {
  const Kind kind = flag.type.kind;
  if (kind == Kind::choice) return join(split(flag.type.choices, ','), "|");
  if (kind == Kind::path) return "PATH";
  if (kind == Kind::text || kind == Kind::list) return "TEXT";
  return kind == Kind::integer ? "N" : "X";
}

std::string help_for(const Flag& flag) {
  const std::string_view fallback = flag.fallback;
  if (fallback.empty() || fallback == "false") return flag.help;
  if (fallback == "true") return fmt::format("{} [on; --no{} turns it off]", flag.help, flag.name);
  return fmt::format("{} [{}]", flag.help, fallback);
}

Usage Usage::of_training() {
  return {"trainerd", "trainerd trains image classifiers, on one machine or many.", kFooter,
          is_for_training};
}

Command parse_command_line(const std::vector<std::string>& words, const Usage& usage) {
  return Parser(usage).run(words);
}

}  // namespace trainerd
