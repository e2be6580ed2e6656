// Turns signals into requests that the training loop checks between steps.
#pragma once

namespace trainerd::launch {

// Makes SIGUSR1, SIGUSR2, SIGTERM and SIGINT request a stop. A second signal does no more than the
// first, since SLURM sends SIGTERM twice. Call this before any thread starts.
void catch_stop_signals();
// Makes SIGHUP request a stop too, so that closing the terminal saves the run.
void stop_on_hangup();
// For work with nothing to save: those signals end the process again, as does one that has come.
void release_stop_signals();
bool stop_was_requested();
void request_stop();
// A node daemon sends this signal to take a process out of a job that continues.
int leave_signal();
bool leave_was_requested();

}  // namespace trainerd::launch
