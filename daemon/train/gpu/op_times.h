// This implements --op_times_file. It times each kernel of a slice on the card, and sets the time
// beside its *roofline*: the time that its arithmetic or its memory traffic alone must take.
#pragma once

#include "daemon/train/step/workload.h"
#include "kernels/device.h"

namespace trainerd::train {

// This runs the largest plan, for training if there is one, in memory that it allocates for a
// while. It throws BadInput if the file cannot be written.
void write_op_times(const Path& file, const Workload& workload, const Device& device,
                    const Plans& plans);

}  // namespace trainerd::train
