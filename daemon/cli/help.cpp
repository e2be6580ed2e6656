// The help and the man page, which are both made from the tables of commands and of flags.

#include "base/text.h"
#include "base/version.h"
#include "daemon/cli/commands.h"

namespace trainerd::cli {
namespace {

using Kind = config::Flag::Type::Kind;

constexpr const char* kExamples = R"(Examples:
  trainerd data fetch mnist
  trainerd --model lenet --data_dir mnist --num_epochs 1 --train_dir runs/lenet
  mpirun -np 8 trainerd --model vgg16

`trainerd --help` lists the flags for training, and `trainerd COMMAND --help` those of a command.
)";

constexpr const char* kFlagSyntax =
    "A flag is --name=value or --name value, and a boolean is --name or --noname. The last repeat "
    "of a flag wins.";
constexpr const char* kExitStatus =
    "The exit status is 0 when done, 1 on a failure, 2 for bad flags or bad input, and 75 when "
    "stopped on request after a checkpoint.";

struct Section {
  std::string title;
  std::vector<const config::Flag*> flags{};
};

// A command's own flags come first, and then the common flags of training.
std::vector<Section> sections_of(const config::Syntax& syntax) {
  std::vector<Section> sections{{"Flags"}, {"Common flags"}};
  for (const config::FlagGroup& group : config::flag_groups()) {
    sections.push_back({group.title});
    for (const config::Flag& flag : group.flags) {
      if (*group.title == '\0' || !syntax.accepts(flag)) continue;
      const bool is_own =
          syntax.lists(flag) || syntax.training_flags == config::Syntax::TrainingFlags::none;
      (is_own             ? sections[0]
       : flag.is_common() ? sections[1]
                          : sections.back())
          .flags.push_back(&flag);
    }
  }
  std::erase_if(sections, [](const Section& section) { return section.flags.empty(); });
  return sections;
}

std::string value_name(const config::Flag& flag) {
  const Kind kind = flag.type.kind;
  if (kind == Kind::choice) return join(split(flag.type.choices, ','), "|");
  if (kind == Kind::integer || kind == Kind::real) return kind == Kind::integer ? "N" : "X";
  return kind == Kind::boolean ? "" : kind == Kind::path ? "PATH" : "TEXT";
}

std::string description_of(const config::Flag& flag) {
  if (is_among(flag.default_value, {"", "false"})) return flag.help;
  if (flag.type.kind == Kind::boolean)
    return fmt::format("{} [on; --no{} turns it off]", flag.help, flag.name);
  return fmt::format("{} [{}]", flag.help, flag.default_value);
}

std::string usage_of(const Command& command) {
  return fmt::format("{} {}{}[FLAG...]", command.program(), command.operands,
                     *command.operands != '\0' ? " " : "");
}

// Sets `text` beside `label`, in lines that start at column `indent`.
std::string wrapped(std::string label, std::size_t indent, const std::string& text) {
  constexpr std::size_t kWidth = 100;
  std::string lines =
      !label.empty() && label.size() + 2 > indent ? std::exchange(label, "") + "\n" : "";
  label.resize(indent, ' ');
  for (const std::string& word : split(text, ' ')) {
    if (label.size() + word.size() >= kWidth)
      lines += std::exchange(label, std::string(indent, ' ')) + "\n";
    label += (label.size() > indent ? " " : "") + word;
  }
  return lines + label + "\n";
}

std::string roff(std::string_view text) {
  std::string escaped = "\\&";
  for (const char c : text)
    escaped += c == '-' ? "\\-" : c == '\\' ? "\\e" : c == '`' ? "\\(ga" : std::string(1, c);
  return escaped;
}

std::string roff(const Section& section) {
  std::string text;
  for (const config::Flag* flag : section.flags) {
    text +=
        fmt::format(".TP\n\\fB\\-\\-{}\\fR \\fI{}\\fR\n{}\n", flag->name,
                    roff(join(split(value_name(*flag), '|'), " | ")), roff(description_of(*flag)));
  }
  return text;
}

}  // namespace

std::string overview(std::string_view prefix) {
  std::string list;
  for (const Command& command : commands()) {
    if (command.summary.empty() || !command.name.starts_with(prefix)) continue;
    list +=
        fmt::format("  {:<22}{}\n", command.name.empty() ? "trainerd FLAG..." : command.program(),
                    command.summary);
  }
  return fmt::format("Commands:\n{}\n{}", list, kExamples);
}

std::string help_for(const Command& command) {
  std::string text =
      fmt::format("Usage: {}\n\n{}\nExample:\n  {} {}\n", usage_of(command),
                  wrapped("", 0, std::string(trim(command.summary + ". " + command.details))),
                  command.program(), command.example);
  for (const Section& section : sections_of(command.handler.syntax)) {
    text += fmt::format("\n{}:\n", section.title);
    for (const config::Flag* flag : section.flags) {
      const std::string label = fmt::format("--{} {}", flag->name, value_name(*flag));
      text += wrapped(fmt::format("  {}", trim(label)), 32, description_of(*flag));
    }
  }
  return text + "\n" + wrapped("", 0, fmt::format("{} {}", kFlagSyntax, kExitStatus));
}

void show_help(const config::HelpConfig& config) {
  if (config.names_only) {
    for (const Command& command : commands()) {
      if (!command.name.empty() && !command.summary.empty()) print_result(command.name + "\n");
    }
  } else {
    print_result(is_among(config.command, {"", "data"}) ? overview(config.command)
                                                        : help_for(command_named(config.command)));
  }
}

void show_manual(const config::CommandLine& /*line*/) {
  const Command& training = command_named("");
  std::string page = fmt::format(
      ".TH TRAINERD 1 \"\" \"trainerd {}\"\n.ad l\n.nh\n.SH NAME\ntrainerd \\- {}\n"
      ".SH SYNOPSIS\n{}\n.br\ntrainerd COMMAND [FLAG...]\n.SH DESCRIPTION\n{}\n.PP\n{}\n.SH "
      "FLAGS\n",
      kVersion, lower_case(training.summary), usage_of(training), roff(training.details),
      roff(kFlagSyntax));
  for (const Section& section : sections_of(config::kTrainingSyntax))
    page += fmt::format(".SS {}\n{}", section.title, roff(section));
  page += ".SH COMMANDS\n";
  for (const Command& command : commands()) {
    if (command.name.empty() || command.summary.empty()) continue;
    const Section own = sections_of(command.handler.syntax)[0];
    page += fmt::format(".SS {}\n{}\n{}", roff(usage_of(command)),
                        roff(command.summary + ". " + command.details),
                        own.title == "Flags" ? roff(own) : "");
  }
  print_result(
      fmt::format("{}.SH EXIT STATUS\n{}\n.SH SEE ALSO\n"
                  "The whole manual is in share/doc/trainerd, or in the bundle's docs folder.\n",
                  page, kExitStatus));
}

}  // namespace trainerd::cli
