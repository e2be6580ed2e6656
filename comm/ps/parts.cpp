#include "comm/ps/parts.h"

#include <utility>

#include "base/bf16.h"
#include "base/memory.h"
#include "base/overloaded.h"
#include "comm/parameter_store.h"

namespace trainerd::inline comm {
namespace {

using Request = wire::Request;
using Bytes = std::span<std::byte>;

template <class Make>
std::vector<Hops> split_into_parts(Request::Kind kind, Index total, Index length,
                                   const Make& make) {
  std::vector<Hops> parts(ceil_div(total, length), Hops(1));
  for (Index i = 0; i < std::ssize(parts); ++i) {
    parts[i][0].request.set_kind(kind);
    make(parts[i][0], piece(i, length, total));
  }
  return parts;
}

// The answer holds `range` of each worker's share of `all`, back to back.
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

PartRequest exact_sum(const AllReduce& sum) {
  PartRequest one{{}, {sum.bytes()}, sum.bytes()};
  const bool is_floats = std::holds_alternative<std::span<float>>(sum.values);
  one.request.set_kind(is_floats ? Request::SUM_FLOATS : Request::SUM_INTEGERS);
  return one;
}

PartRequest network_sum(const AllReduce& sum) {
  if (!sum.travels_as_bf16) return exact_sum(sum);
  const auto values = std::get<std::span<float>>(sum.values);
  // The buffer is left uninitialized, so that it takes no pages until this part is sent.
  const std::shared_ptr<Bf16[]> owner(new Bf16[values.size()]);  // NOLINT(modernize-avoid-c-arrays)
  const std::span<Bf16> narrow(owner.get(), values.size());
  PartRequest one{{},
                  {std::as_bytes(narrow), owner},
                  std::as_writable_bytes(narrow),
                  [=] { widen_from_bf16(narrow, values); },
                  [=] { narrow_to_bf16(values, narrow); }};
  one.request.set_kind(Request::SUM_BF16);
  return one;
}

Hops hops_of(const AllReduce& sum, Index number, const Locality& locality) {
  PartRequest across = network_sum(sum);
  across.request.set_parties(locality.remote_terms);
  const auto local_ranks = static_cast<int>(locality.local_ranks.size());
  if (local_ranks < 2) return {across};

  const int carrier = locality.local_ranks[number % local_ranks];
  const bool carries = carrier == locality.rank;
  PartRequest up = exact_sum(sum);
  up.request.set_is_for_root(true);
  PartRequest down;
  down.request.set_kind(Request::BROADCAST);
  for (PartRequest* local : {&up, &down}) {
    local->request.set_root(carrier);
    local->request.set_parties(local_ranks);
    local->request.set_is_local(true);
    local->server = locality.local_servers[number % std::ssize(locality.local_servers)];
  }
  if (carries) {
    down.outgoing = up.outgoing;
    return {up, across, down};
  }
  down.incoming = std::exchange(up.incoming, {});
  return {up, down};
}

std::vector<Hops> parts_of_sum(const AllReduce& sum, const Locality& locality, Index first_number) {
  std::vector<Hops> parts;
  std::visit(
      [&](auto values) {
        const Index length = ParameterStore::kPartBytes / Index{sizeof values[0]};
        for (Index i = 0; i * length < std::ssize(values); ++i) {
          parts.push_back(
              hops_of({part(values, piece(i, length, std::ssize(values))), sum.travels_as_bf16},
                      first_number + i, locality));
        }
      },
      sum.values);
  return parts;
}

}  // namespace

std::vector<Hops> parts_of(const Collective& collective, const Locality& locality,
                           Index first_number) {
  const int rank = locality.rank;
  const int size = locality.size;
  const Index share_length = ParameterStore::kPartBytes / size;
  const auto sum = [&](const AllReduce& op) { return parts_of_sum(op, locality, first_number); };
  const auto gather = [&](const AllGather& op) {
    const Index share = std::ssize(op.all) / size;
    return split_into_parts(Request::GATHER, share, share_length,
                            [&](PartRequest& one, Range range) {
                              one.outgoing.bytes = part(op.all.subspan(rank * share), range);
                              receive_spread(one, op.all, range, size);
                            });
  };
  const auto transpose = [&](const AllToAll& op) {
    return split_into_parts(Request::TRANSPOSE, std::ssize(op.outgoing) / size, share_length,
                            [&](PartRequest& one, Range range) {
                              one.outgoing = packed_from(op.outgoing, range, size);
                              receive_spread(one, op.incoming, range, size);
                            });
  };
  const auto broadcast = [&](const Broadcast& op) {
    return split_into_parts(Request::BROADCAST, std::ssize(op.bytes), ParameterStore::kPartBytes,
                            [&](PartRequest& one, Range range) {
                              one.request.set_root(op.root);
                              if (rank == op.root) one.outgoing.bytes = part(op.bytes, range);
                              if (rank != op.root) one.incoming = part(op.bytes, range);
                            });
  };
  return std::visit(Overloaded{sum, gather, transpose, broadcast}, collective);
}

}  // namespace trainerd::inline comm
