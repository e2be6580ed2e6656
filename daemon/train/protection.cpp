#include "daemon/train/protection.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/log.h"

namespace trainerd::train {
namespace {

// Returns why the train folder cannot choose the next generation, and what to do about it.
std::string why_majority_decides(const Generation& first, bool has_train_folder) {
  constexpr const char* kRemedy = "To survive more, give a --train_dir";
  for (const Member& member : first.members) {
    if (member.is_ps || !has_train_folder) continue;
    if (!member.sees_folder) {
      return fmt::format("worker {} on {} does not see the train folder. {} that all hosts share",
                         member.index, member.host, kRemedy);
    }
    if (member.lacks_links) {
      return fmt::format(
          "the train folder has no hard links on {}. {} on a file system that has them, such as "
          "NFS",
          member.host, kRemedy);
    }
  }
  return fmt::format("it has no train folder. {} that all workers see", kRemedy);
}

}  // namespace

void log_protection(const Generation& first, bool has_train_folder) {
  const Index processes = std::ssize(first.members);
  if (!first.is_elastic || processes == 1) {
    if (!has_train_folder) return;
    return log_info(
        "if a process is lost, this job ends, and the same command resumes from its last "
        "checkpoint");
  }
  if (first.folder_decides) {
    return log_info(
        "this job keeps training as long as one worker is left, because all workers see the train "
        "folder");
  }
  // On one host a survivor can see that a process has died, which breaks a tie.
  const bool is_on_one_host =
      std::ranges::count(first.members, first.members[0].host, &Member::host) == processes;
  const std::string line = fmt::format(
      "this job keeps training only while {} half of its {} processes are left, because {}",
      is_on_one_host ? "at least" : "more than", processes,
      why_majority_decides(first, has_train_folder));
  has_train_folder || !is_on_one_host ? log_warning(line) : log_info(line);
}

}  // namespace trainerd::train
