#pragma once

#include <string>

namespace trainerd {

// Rank 0's word, for all ranks of MPICH's or Intel MPI's launcher. It speaks version 1 of their
// process management interface on `socket`, once in a process's life. Throws Failure.
std::string share_through_pmi(int socket, int rank, const std::string& word);

}  // namespace trainerd
