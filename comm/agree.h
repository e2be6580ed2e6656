#pragma once

#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include "base/error.h"
#include "comm/exchange.h"

namespace trainerd {

// Small blocking collectives, by which workers come to hold the same view.

// Every worker's value, in rank order.
template <class Plain>
requires std::is_trivially_copyable_v<Plain> std::vector<Plain> gather(Exchange& exchange,
                                                                       const Plain& own) {
  std::vector<Plain> all(exchange.size(), own);
  exchange.run(AllGather{std::as_writable_bytes(std::span(all))});
  return all;
}

std::vector<std::string> gather_text(Exchange& exchange, std::string_view own);

template <class Plain>
requires std::is_trivially_copyable_v<Plain> Plain from_rank(Exchange& exchange, int root,
                                                             Plain value) {
  exchange.run(Broadcast{std::as_writable_bytes(std::span(&value, 1)), root});
  return value;
}
std::string text_from_rank(Exchange& exchange, int root, std::string text);
// Of any length.
void bytes_from_rank(Exchange& exchange, int root, std::span<std::byte> bytes);

template <class Plain>
Plain from_chief(Exchange& exchange, Plain value) {
  return from_rank(exchange, 0, value);
}
inline std::string text_from_chief(Exchange& exchange, std::string text) {
  return text_from_rank(exchange, 0, std::move(text));
}

// An error that every worker holds at the same point, so the chief alone reports it.
class SharedError : public Error {
 public:
  using Error::Error;
};

// Runs `work`, which must not use the exchange, on every worker. If it throws an Error on any of
// them, all throw the first one as a SharedError.
void together(Exchange& exchange, const std::function<void()>& work);

// Throws a SharedError on all workers unless they have the same `text`.
void require_same(Exchange& exchange, std::string_view what, const std::string& text);

}  // namespace trainerd
