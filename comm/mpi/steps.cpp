#include "comm/mpi/steps.h"

#include <algorithm>

namespace trainerd::inline comm {

std::vector<MpiSteps::Step> MpiSteps::of(const Collective& collective) {
  const AllReduce* sum = std::get_if<AllReduce>(&collective);
  if (sum == nullptr) return {[=, this] { return Requests{mpi_.start(collective, mpi_.world())}; }};
  std::vector<Step> steps;
  const OpenMpi::Comm host = mpi_.host();
  if (host.size == mpi_.size()) {
    add_sum(*sum, mpi_.world(), steps);
    return steps;
  }
  const auto reduce = [=, this, op = *sum] { return Requests{mpi_.start_reduce(op, host)}; };
  if (host.size > 1) steps.emplace_back(reduce);
  if (host.rank == 0) add_sum(*sum, mpi_.across_hosts(), steps);
  const Broadcast result{sum->bytes()};
  if (host.size > 1) steps.emplace_back([=, this] { return Requests{mpi_.start(result, host)}; });
  return steps;
}

void MpiSteps::add_sum(const AllReduce& sum, OpenMpi::Comm comm, std::vector<Step>& steps) {
  if (!sum.travels_as_bf16) {
    steps.emplace_back([=, this] { return Requests{mpi_.start(sum, comm)}; });
    return;
  }
  const auto values = std::get<std::span<float>>(sum.values);
  const Index share = ceil_div(std::ssize(values), comm.size);
  whole_.resize(share * comm.size);
  terms_.resize(whole_.size());
  const std::span<Bf16> whole(whole_);
  const std::span<Bf16> terms(terms_);
  const std::span<Bf16> own = whole.subspan(comm.rank * share, share);
  steps.emplace_back([=, this] {
    narrow_to_bf16(values, whole);
    return mpi_.start_all_to_all(std::as_bytes(whole), std::as_writable_bytes(terms), comm);
  });
  steps.emplace_back([=, this] {
    const std::span<float> sums = values.first(share);
    std::ranges::fill(sums, 0.0F);
    for (int rank = 0; rank < comm.size; ++rank)
      add_bf16(rank == comm.rank ? own : terms.subspan(rank * share), sums);
    narrow_to_bf16(sums, own);
    return mpi_.start_all_to_all(std::as_bytes(own), std::as_writable_bytes(whole), comm);
  });
  steps.emplace_back([=] {
    widen_from_bf16(whole, values);
    return Requests();
  });
}

}  // namespace trainerd::inline comm
