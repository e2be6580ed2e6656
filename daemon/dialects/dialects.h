#pragma once

#include "daemon/job/settings.h"

namespace trainerd {

// Turns the flags of tf_cnn_benchmarks, paddle_trainer or mnist_with_summaries into trainerd's own,
// and logs what it took. Doing it twice changes nothing. Throws BadInput.
Settings translated(const Settings& given);

// What each tool's flags stand for. Any of trainerd's own that are given count for more.
Settings meaning_in_tf(const Settings& given);
Settings meaning_in_paddle(const Settings& given);
Settings meaning_in_summaries(const Settings& given);

}  // namespace trainerd
