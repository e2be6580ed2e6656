// This implements --op_times_file. It times each kernel of a slice on the card, and sets the time
// beside its *roofline*: the time that its arithmetic or its memory traffic alone must take.
#pragma once

#include "base/file.h"
#include "daemon/train/step/workload.h"
#include "kernels/device.h"

namespace trainerd::train {

// Opening the file apart lets a bad path be refused before the tuning. This throws BadInput.
File open_op_times(const Path& path);

// This runs the largest plan, for training if there is one, in memory that it allocates for a
// while.
void write_op_times(File& file, const Workload& workload, const Device& device, const Plans& plans);

}  // namespace trainerd::train
