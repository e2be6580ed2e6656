#include "comm/ps/parts.h"

#include "base/memory.h"
#include "base/overloaded.h"
#include "comm/store.h"

namespace trainerd {
namespace {

using Request = wire::Request;
using Bytes = std::span<std::byte>;

template <class Make>
std::vector<PartRequest> cut(Request::Kind kind, Index total, Index length, const Make& make) {
  std::vector<PartRequest> parts(ceil_div(total, length));
  for (Index i = 0; i < std::ssize(parts); ++i) {
    parts[i].request.set_kind(kind);
    make(parts[i], piece(i, length, total));
  }
  return parts;
}

// The answer has `range` of each worker's share of `all`, one after another.
void receive_spread(PartRequest& into, Bytes all, Range range, int size) {
  const auto packed = std::make_shared<std::vector<std::byte>>(size * range.size());
  into.incoming = *packed;
  into.unpack = [=] {
    for (Index i = 0; i < size; ++i) {
      std::copy_n(&(*packed)[i * range.size()], range.size(),
                  &all[i * (std::ssize(all) / size) + range.begin]);
    }
  };
}

Payload packed_from(std::span<const std::byte> all, Range range, int size) {
  const auto packed = std::make_shared<std::vector<std::byte>>();
  for (Index i = 0; i < size; ++i) {
    const auto begin = all.begin() + i * (std::ssize(all) / size) + range.begin;
    packed->insert(packed->end(), begin, begin + range.size());
  }
  return {*packed, packed};
}

}  // namespace

std::vector<PartRequest> parts_of(const Collective& collective, int rank, int size) {
  const Index share_length = Store::kPartBytes / size;
  const auto sum = [](const Sum& op) {
    const Bytes bytes =
        std::visit([](auto values) { return Bytes(std::as_writable_bytes(values)); }, op.values);
    const bool is_floats = std::holds_alternative<std::span<float>>(op.values);
    return cut(is_floats ? Request::SUM_FLOATS : Request::SUM_INTEGERS, std::ssize(bytes),
               Store::kPartBytes, [&](PartRequest& one, Range range) {
                 one.outgoing.bytes = one.incoming = part(bytes, range);
               });
  };
  const auto gather = [&](const AllGather& op) {
    const Index share = std::ssize(op.all) / size;
    return cut(Request::GATHER, share, share_length, [&](PartRequest& one, Range range) {
      one.outgoing.bytes = part(op.all.subspan(rank * share), range);
      receive_spread(one, op.all, range, size);
    });
  };
  const auto transpose = [&](const AllToAll& op) {
    return cut(Request::TRANSPOSE, std::ssize(op.outgoing) / size, share_length,
               [&](PartRequest& one, Range range) {
                 one.outgoing = packed_from(op.outgoing, range, size);
                 receive_spread(one, op.incoming, range, size);
               });
  };
  const auto broadcast = [&](const Broadcast& op) {
    return cut(Request::BROADCAST, std::ssize(op.bytes), Store::kPartBytes,
               [&](PartRequest& one, Range range) {
                 one.request.set_root(op.root);
                 if (rank == op.root) one.outgoing.bytes = part(op.bytes, range);
                 if (rank != op.root) one.incoming = part(op.bytes, range);
               });
  };
  return std::visit(Overloaded{sum, gather, transpose, broadcast}, collective);
}

}  // namespace trainerd
