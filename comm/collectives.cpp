#include "comm/collectives.h"

#include <algorithm>

#include "base/host.h"
#include "base/memory.h"

namespace trainerd::inline comm {
namespace {

std::string name_of_rank(Exchange& exchange, Index rank) {
  return fmt::format("rank {} on {}", rank, all_gather_text(exchange, host_name())[rank]);
}

}  // namespace

std::vector<std::string> all_gather_text(Exchange& exchange, std::string_view own) {
  const std::vector<Index> lengths = all_gather(exchange, Index{std::ssize(own)});
  const Index longest = std::ranges::max(lengths);
  std::string all(longest * exchange.size(), '\0');
  own.copy(all.data() + longest * exchange.rank(), own.size());
  if (longest > 0) exchange.run(AllGather{std::as_writable_bytes(std::span(all))});
  std::vector<std::string> texts(exchange.size());
  for (int rank = 0; rank < exchange.size(); ++rank) {
    texts[rank] = all.substr(longest * rank, lengths[rank]);
  }
  return texts;
}

std::string broadcast_text(Exchange& exchange, int root, std::string text) {
  text.resize(broadcast(exchange, root, text.size()));
  broadcast_bytes(exchange, root, std::as_writable_bytes(std::span(text)));
  return text;
}

void broadcast_bytes(Exchange& exchange, int root, std::span<std::byte> bytes) {
  constexpr Index kPieceBytes = Index{16} << 20;
  for (Index i = 0; i * kPieceBytes < std::ssize(bytes); ++i) {
    exchange.run(Broadcast{part(bytes, piece(i, kPieceBytes, std::ssize(bytes))), root});
  }
}

void with_shared_errors(Exchange& exchange, const std::function<void()>& work) {
  ExitStatus status = ExitStatus::done;
  std::string message;
  try {
    work();
  } catch (const PeerFailure&) {
    throw;
  } catch (const Error& error) {
    status = error.status();
    message = error.what();
  }
  const std::vector<ExitStatus> statuses = all_gather(exchange, status);
  const auto has_failed = [](ExitStatus other) { return other != ExitStatus::done; };
  const Index first = std::ranges::find_if(statuses, has_failed) - statuses.begin();
  if (first == exchange.size()) return;
  message = all_gather_text(exchange, message)[first];
  if (first != 0) message = fmt::format("{}: {}", name_of_rank(exchange, first), message);
  throw SharedError(statuses[first], message);
}

void require_same(Exchange& exchange, std::string_view what, const std::string& text) {
  const std::vector<std::string> texts = all_gather_text(exchange, text);
  for (int rank = 1; rank < exchange.size(); ++rank) {
    if (texts[rank] == texts[0]) continue;
    throw SharedError(
        ExitStatus::bad_input,
        fmt::format("all ranks must have the same {}, but rank 0 has ({}) and {} has ({})", what,
                    texts[0], name_of_rank(exchange, rank), texts[rank]));
  }
}

}  // namespace trainerd::inline comm
