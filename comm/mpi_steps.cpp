#include "comm/mpi_steps.h"

#include <algorithm>

namespace trainerd {

std::vector<MpiSteps::Step> MpiSteps::of(const Collective& collective) {
  const Sum* sum = std::get_if<Sum>(&collective);
  if (sum == nullptr) return {[=, this] { return Requests{mpi_.start(collective, mpi_.world())}; }};
  std::vector<Step> steps;
  const OpenMpi::Team host = mpi_.host();
  if (host.size == mpi_.size()) {
    add_sum(*sum, mpi_.world(), steps);
    return steps;
  }
  if (host.size > 1)
    steps.emplace_back(
        [=, this, op = *sum] { return Requests{mpi_.start_sum_to_first(op, host)}; });
  if (host.rank == 0) add_sum(*sum, mpi_.across_hosts(), steps);
  if (host.size > 1)
    steps.emplace_back(
        [=, this, op = *sum] { return Requests{mpi_.start(Broadcast{op.bytes()}, host)}; });
  return steps;
}

void MpiSteps::add_sum(const Sum& sum, OpenMpi::Team team, std::vector<Step>& steps) {
  if (!sum.travels_as_bf16) {
    steps.emplace_back([=, this] { return Requests{mpi_.start(sum, team)}; });
    return;
  }
  const auto values = std::get<std::span<float>>(sum.values);
  const Index share = ceil_div(std::ssize(values), team.size);
  whole_.resize(share * team.size);
  terms_.resize(whole_.size());
  const std::span<Bf16> whole(whole_);
  const std::span<Bf16> terms(terms_);
  const std::span<Bf16> own = whole.subspan(team.rank * share, share);
  steps.emplace_back([=, this] {
    narrow_to_bf16(values, whole);
    return mpi_.start_swap(std::as_bytes(whole), std::as_writable_bytes(terms), team);
  });
  steps.emplace_back([=, this] {
    const std::span<float> sums = values.first(share);
    std::ranges::fill(sums, 0.0F);
    for (int rank = 0; rank < team.size; ++rank)
      add_bf16(rank == team.rank ? own : terms.subspan(rank * share), sums);
    narrow_to_bf16(sums, own);
    return mpi_.start_swap(std::as_bytes(own), std::as_writable_bytes(whole), team);
  });
  steps.emplace_back([=] {
    widen_from_bf16(whole, values);
    return Requests();
  });
}

}  // namespace trainerd
