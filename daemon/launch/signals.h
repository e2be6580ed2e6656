#pragma once

namespace trainerd {

// Turns SIGUSR1, SIGUSR2, SIGTERM and SIGINT into a request to stop. A second one asks no more than
// the first, since SLURM sends SIGTERM twice. Call it before any thread is started.
void catch_stop_signals();
bool stop_was_requested();
void request_stop();
// The signal by which a daemon takes a process out of a job that goes on.
int leave_signal();
bool leave_was_requested();
// For work that has nothing to save: the signals end the process again, as does one that has come.
void release_stop_signals();

}  // namespace trainerd
