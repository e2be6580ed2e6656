#pragma once

#include "daemon/report/report.h"
#include "daemon/setup.h"

namespace trainerd {

// What the replaced tools printed and wrote.

std::unique_ptr<Report> make_paddle_report(const Setup& setup);
// The pass-NNNNN folders of --save_dir.
std::unique_ptr<Report> make_pass_saver(const Setup& setup);

std::unique_ptr<Report> make_summaries_report(const Setup& setup);
// The `train` and `test` runs of --log_dir.
std::unique_ptr<Report> make_summaries_log(const Setup& setup);

}  // namespace trainerd
