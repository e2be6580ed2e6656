// These small blocking collectives let the workers agree on plain values, text and errors.
#pragma once

#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include "base/error.h"
#include "comm/exchange.h"

namespace trainerd::inline comm {

// Returns every worker's value, in rank order.
template <class Plain>
requires std::is_trivially_copyable_v<Plain> std::vector<Plain> all_gather(Exchange& exchange,
                                                                           const Plain& own) {
  std::vector<Plain> all(exchange.size(), own);
  exchange.run(AllGather{std::as_writable_bytes(std::span(all))});
  return all;
}

std::vector<std::string> all_gather_text(Exchange& exchange, std::string_view own);

template <class Plain>
requires std::is_trivially_copyable_v<Plain> Plain broadcast(Exchange& exchange, int root,
                                                             Plain value) {
  exchange.run(Broadcast{std::as_writable_bytes(std::span(&value, 1)), root});
  return value;
}
std::string broadcast_text(Exchange& exchange, int root, std::string text);
// Unlike one Broadcast, this has no limit on the length.
void broadcast_bytes(Exchange& exchange, int root, std::span<std::byte> bytes);

template <class Plain>
std::vector<Plain> broadcast_vector(Exchange& exchange, int root, std::vector<Plain> values) {
  values.resize(broadcast(exchange, root, values.size()));
  if (!values.empty()) broadcast_bytes(exchange, root, std::as_writable_bytes(std::span(values)));
  return values;
}

template <class Plain>
Plain broadcast_from_chief(Exchange& exchange, Plain value) {
  return broadcast(exchange, 0, value);
}
inline std::string broadcast_text_from_chief(Exchange& exchange, std::string text) {
  return broadcast_text(exchange, 0, std::move(text));
}

// Every worker throws a SharedError at the same point, so only the chief needs to print it.
class SharedError : public Error {
 public:
  using Error::Error;
};

// Runs `work`, which must not use the exchange. All workers must call this. If `work` throws an
// Error on any of them, they all throw the lowest rank's error as a SharedError.
void with_shared_errors(Exchange& exchange, const std::function<void()>& work);

// Throws a SharedError on all workers unless they have the same `text`.
void require_same(Exchange& exchange, std::string_view what, const std::string& text);

}  // namespace trainerd::inline comm
