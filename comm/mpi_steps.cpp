#include "comm/mpi_steps.h"

#include <algorithm>

namespace trainerd {

std::vector<MpiSteps::Step> MpiSteps::of(const Collective& collective) {
  const Sum* sum = std::get_if<Sum>(&collective);
  if (sum == nullptr) return {[=, this] { return mpi_.start(collective, mpi_.world()); }};
  std::vector<Step> steps;
  const OpenMpi::Team host = mpi_.host();
  if (host.size == mpi_.size()) {
    add_sum(*sum, mpi_.world(), steps);
    return steps;
  }
  if (host.size > 1)
    steps.emplace_back([=, this, op = *sum] { return mpi_.start_sum_to_first(op, host); });
  if (host.rank == 0) add_sum(*sum, mpi_.across_hosts(), steps);
  if (host.size > 1)
    steps.emplace_back([=, this, op = *sum] { return mpi_.start(Broadcast{op.bytes()}, host); });
  return steps;
}

void MpiSteps::add_sum(const Sum& sum, OpenMpi::Team team, std::vector<Step>& steps) {
  if (!sum.travels_as_bf16) {
    steps.emplace_back([=, this] { return mpi_.start(sum, team); });
    return;
  }
  const auto values = std::get<std::span<float>>(sum.values);
  const Index share = ceil_div(std::ssize(values), team.size);
  whole_.resize(share * team.size);
  terms_.resize(whole_.size());
  steps.emplace_back([=, this] {
    narrow_to_bf16(values, whole_);
    return mpi_.start(
        AllToAll{std::as_bytes(std::span(whole_)), std::as_writable_bytes(std::span(terms_))},
        team);
  });
  steps.emplace_back([=, this] {
    const std::span<float> sums = values.first(std::min(share, std::ssize(values)));
    std::ranges::fill(sums, 0.0F);
    for (int rank = 0; rank < team.size; ++rank)
      add_bf16(std::span(terms_).subspan(rank * share), sums);
    narrow_to_bf16(sums, std::span(whole_).subspan(team.rank * share));
    return mpi_.start(AllGather{std::as_writable_bytes(std::span(whole_))}, team);
  });
  steps.emplace_back([=, this] {
    widen_from_bf16(whole_, values);
    return OpenMpi::Request();
  });
}

}  // namespace trainerd
