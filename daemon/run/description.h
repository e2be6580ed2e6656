#pragma once

#include "daemon/report/report.h"
#include "daemon/setup.h"

namespace trainerd {

// What a run tells its user before it begins.

std::unique_ptr<Report> make_console_report(const Setup& setup);
RunStart describe_run(const Setup& setup, const Position& at, Index last_step, double epochs);
void give_notices(const Setup& setup);

// Nothing while the limit holds.
std::optional<std::string> excess_of_bad_records(const Setup& setup);

}  // namespace trainerd
