// The man page, made from the tables that --help is made from.

#include "base/text.h"
#include "base/version.h"
#include "daemon/cluster/commands.h"
#include "daemon/data_commands/commands.h"
#include "daemon/report/console.h"
#include "daemon/tools/tools.h"

namespace trainerd {
namespace {

constexpr const char* kOpening = R"(.SH NAME
trainerd \- train image classifiers, on one machine or many
.SH SYNOPSIS
.nf
[\fBmpirun \-np\fR \fIN\fR] \fBtrainerd \-\-model\fR \fINAME\fR [\fIFLAG\fR...]
\fBtrainerd\fR \fICOMMAND\fR [\fIFLAG\fR...]
.fi
.SH DESCRIPTION
With no command, trainerd trains.
With no data it runs a benchmark.
The same command resumes a run from its train folder.
The command lines of tf_cnn_benchmarks, paddle_trainer and mnist_with_summaries work too.
.PP
A flag is \fB\-\-name=value\fR or \fB\-\-name value\fR, and a boolean is \fB\-\-name\fR or \fB\-\-noname\fR.
\fB\-\-flagfile\fR reads more flags from a file, one a line.
The last repeat wins.
)";

constexpr const char* kClosing = R"(.SH EXIT STATUS
0 when done, 1 on a failure, 2 for bad flags or bad input, and 75 when stopped on request after a checkpoint.
.SH SEE ALSO
The whole manual is in share/doc/trainerd, or in docs of the bundle.
)";

std::string roff(std::string_view text) {
  std::string escaped = "\\&";
  for (const char c : text)
    escaped += c == '-' ? "\\-" : c == '\\' ? "\\e" : c == '`' ? "\\(ga" : std::string(1, c);
  return escaped;
}

std::string entry_of(const Flag& flag) {
  const std::string value =
      flag.type.kind == Flag::Type::Kind::boolean ? "" : join(split(type_name(flag), '|'), " | ");
  return fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", roff(fmt::format("--{}", flag.name)),
                     roff(value), roff(help_for(flag)));
}

std::string section_of(const Usage& usage) {
  std::string text = fmt::format(".SS {}\n{}\n", roff(usage.program), roff(usage.summary));
  const bool takes_job = usage.takes(*find_flag("optimizer"));
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) {
      if (usage.takes(flag) && (!takes_job || !is_for_training(flag))) text += entry_of(flag);
    }
  }
  return text;
}

}  // namespace

void print_manual(const Command& /*command*/) {
  std::string page = fmt::format(".TH TRAINERD 1 \"\" \"trainerd {}\"\n.ad l\n.nh\n{}.SH FLAGS\n",
                                 kVersion, kOpening);
  for (const FlagGroup& group : flag_groups()) {
    if (*group.title == '\0' || !is_for_training(group.flags[0])) continue;
    page += fmt::format(".SS {}\n", group.title);
    for (const Flag& flag : group.flags) page += entry_of(flag);
  }
  std::vector<Usage> usages = data_usages();
  for (const Tool& tool : tools()) usages.push_back(tool.usage);
  std::ranges::copy(cluster_usages(), std::back_inserter(usages));
  page += ".SH COMMANDS\n";
  for (const Usage& usage : usages) {
    if (!usage.summary.empty()) page += section_of(usage);
  }
  print_now(page + kClosing);
}

}  // namespace trainerd
