#pragma once

#include "comm/exchange.h"
#include "comm/ps.pb.h"

namespace trainerd {

inline wire::Ending message_of(const Ending& ending) {
  wire::Ending message;
  message.set_status(static_cast<int>(ending.status));
  message.set_reason(ending.reason);
  message.set_worker(ending.worker);
  message.set_was_reported(ending.was_reported);
  return message;
}

inline Ending ending_in(const wire::Ending& message) {
  return {static_cast<ExitStatus>(message.status()), message.reason(), message.worker(),
          message.was_reported()};
}

}  // namespace trainerd
