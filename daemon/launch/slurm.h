// This header has what a task needs to know about SLURM, beyond its rank.
#pragma once

#include <string>
#include <string_view>

namespace trainerd::launch {

// Returns the first host of a node list like "a[08-10,15],b".
std::string first_in_slurm_list(std::string_view list);
// A node's name need not be a host name. If it does not resolve, this asks SLURM for the address.
std::string address_of_slurm_node(const std::string& name);

// `srun -n4 --pty bash` starts four tasks, but only task 0 gets the shell. A command that is typed
// there sees SLURM's variables for four tasks, and would wait in vain for the other three.
bool is_typed_into_srun_shell();
// Warns if srun hides the tasks' GPUs from each other, which can break NCCL.
void warn_of_gpu_binding();

}  // namespace trainerd::launch
