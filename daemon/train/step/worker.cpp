#include "daemon/train/step/worker.h"

#include <cmath>

#include "base/log.h"
#include "base/text.h"

namespace trainerd::train {

Worker::Worker(const Workload& workload, Plans&& plans, Exchange& exchange, DeviceDecoder decoder)
    : workload_(workload),
      config_(workload.config),
      exchange_(exchange),
      optimizer_(workload.model, config_.optimizer),
      state_(workload.backend.allocate(workload.state_bytes())),
      arena_(workload.backend.allocate(arena_bytes(plans))),
      gradients_(workload.model, workload.backend, workload.gradient_options()),
      balancer_(workload.slices(), exchange.size()),
      share_(balancer_.share_of(exchange.rank(), config_.batch_size)),
      input_(workload, share_, std::move(decoder)),
      task_(workload.make_task()) {
  if (const std::vector<float> rows = task_->target_rows(); !rows.empty()) {
    target_rows_ = workload.backend.allocate(std::ssize(rows) * kFloatBytes);
    workload.backend.copy(std::span(rows), target_rows_->as<float>());
    workload.backend.finish();
  }
  const std::span<float> state = state_.as<float>();
  bind_programs(std::move(plans));
  if (config_.optimizer.has_stages())
    stages_.emplace(workload.model, optimizer_, workload.backend, state, gradients_.values());
  if (config_.optimizer.powersgd_rank > 0 && workload.data.training) {
    power_sgd.emplace(workload.model, optimizer_, workload.backend, state, gradients_.values(),
                      config_.wire_is_bf16);
  }
}

void Worker::bind_programs(Plans&& plans) {
  const std::span<float> state = state_.as<float>();
  for (auto& [key, plan] : plans) {
    const ProgramMemory memory{arena_.as<std::byte>(),
                               key.first == Mode::inference ? optimizer_.result_in(state) : state,
                               gradients_.values()};
    programs_.try_emplace(key, workload_.model, workload_.backend, std::move(plan), memory);
  }
}

void Worker::skip_frozen_layers(FrozenOutputs outputs) {
  Plans plans;
  for (const auto& [key, program] : programs_)
    plans.emplace(
        key, make_plan(workload_.model, workload_.backend, key.second, key.first, outputs.value));
  programs_.clear();
  arena_ = workload_.backend.allocate(arena_bytes(plans));
  bind_programs(std::move(plans));
  input_.use(std::move(outputs));
}

void Worker::choose_compression(const Position& at) {
  if (!power_sgd) return;
  const bool compresses = at.step >= config_.optimizer.powersgd_start;
  if (compresses && gradients_.compressor() == nullptr) {
    const LowRankLayout& layout = optimizer_.low_rank();
    if (layout.matrices.empty()) {
      log_warning(
          fmt::format("--powersgd_rank={} compresses nothing, because it would halve no learned "
                      "tensor. Lower it, or leave it out",
                      layout.rank));
    }
    log_info(
        fmt::format("from step {} on, PowerSGD sends {} at rank {}: a step sums {} in place of {}",
                    at.step + 1, count_of(std::ssize(layout.matrices), "tensor"), layout.rank,
                    format_bytes(layout.sent_size * kFloatBytes),
                    format_bytes(workload_.model.summed_size * kFloatBytes)));
  }
  gradients_.compress_with(compresses ? &*power_sgd : nullptr);
  power_sgd->set_loss_scale(loss_scale ? loss_scale->factor() : 1);
}

StepResult Worker::combine(std::span<const StepResult> results, const InputErrors& own_errors) {
  StepResult all;
  for (const StepResult& one : results) {
    all.score += one.score;
    all.is_finite &= one.is_finite;
    all.requests |= one.requests;
    all.is_timed &= one.is_timed;
    all.reducer_failed |= one.reducer_failed;
    all.has_input_errors |= one.has_input_errors;
    all.time += one.time;
    all.longest_input_seconds = std::max(all.longest_input_seconds, one.time.input);
  }
  if (all.has_input_errors) share_input_errors(own_errors);
  all.is_finite &= std::isfinite(all.score.loss);
  if (all.is_timed && !all.reducer_failed && results.size() > 1) rebalance(results);
  return all;
}

void Worker::share_input_errors(const InputErrors& own) {
  try {
    with_shared_errors(exchange_, [&] {
      if (own.error) throw Error(*own.error);
    });
  } catch (const SharedError& error) {
    throw InputFailure(error.status(), error.what());
  }
  bad_records.add(decode_bad_samples(join(all_gather_text(exchange_, encode(own.bad)), "")));
}

void Worker::rebalance(std::span<const StepResult> results) {
  std::vector<SliceBalancer::Timing> timings;
  timings.reserve(results.size());
  for (const StepResult& one : results) {
    timings.push_back({one.score.samples / static_cast<double>(config_.batch_size),
                       one.time.total - one.time.exchange});
  }
  if (!balancer_.observe(timings)) return;
  log_info(fmt::format("the workers differ in speed, so they now take {} of a step's slices",
                       join(balancer_.counts(), ", ")));
  adopt_share();
}

void Worker::regroup() {
  reconnect();
  gradients_.discard_step();
  gradients_.forget_peers();
  link_cost_.reset();
  input_errors_ = {};
  balancer_ = {workload_.slices(), exchange_.size()};
  adopt_share();
}

void Worker::adopt_share() {
  const Index slices = balancer_.counts()[exchange_.rank()];
  share_ = balancer_.share_of(exchange_.rank(), config_.batch_size);
  resize_buffers(slices);
  gradients_.reserve(slices);
  input_.restart(share_);
}

Commit Worker::next_commit(Index count, double learning_rate, double single_sample_share) {
  Commit commit = optimizer_.commit_at(count, learning_rate, single_sample_share);
  if (loss_scale) {
    commit.gradient_factor = 1 / loss_scale->factor();
    loss_scale = loss_scale->after_good_step();
  }
  return commit;
}

bool Worker::lower_loss_scale(const StepResult& result) {
  if (!loss_scale || !loss_scale->can_shrink() || !std::isfinite(result.score.loss)) return false;
  loss_scale = loss_scale->after_overflow();
  return true;
}

float Worker::sample_weight(const Position& at) const {
  return (loss_scale ? loss_scale->factor() : 1) / static_cast<float>(workload_.samples_at(at));
}

SliceContext Worker::with_target_rows(SliceContext context) const {
  if (!target_rows_) return context;
  context.target_rows = target_rows_->as<float>().data();
  context.target_values = std::ssize(target_rows_->as<float>());
  return context;
}

void Worker::fit_buckets_to_network(Reducer& reducer, const std::function<void()>& wait) {
  if (!config_.sums_over_workers || exchange_.size() == 1) return;
  const std::span<float> values = gradients_.values();
  const Index length =
      std::min(workload_.device.network_test_bytes / kFloatBytes, std::ssize(values));
  const NetworkSpeed speed =
      measure_network(reducer, workload_.backend, values.first(length), wait);
  gradients_.fit_to(speed, exchange_.size());
  if (!power_sgd) {
    const auto bytes = static_cast<double>(gradients_.uncompressed_bytes());
    const Index low_rank = LowRankLayout(workload_.model, report::LinkCost::kRank).sent_size;
    link_cost_ = {bytes / speed.bytes_per_second,
                  static_cast<double>(low_rank * (config_.wire_is_bf16 ? 2 : kFloatBytes)) / bytes,
                  config_.deterministic};
  }
  std::vector<std::string> factored;
  for (const Bucket& bucket : gradients_.buckets()) {
    if (bucket.factored != nullptr) factored.push_back(bucket.factored->name);
  }
  log_info(fmt::format("network: {:.2f} ms latency, {:.0f} MB/s; gradients travel in {}{}{}",
                       1e3 * speed.latency_seconds, speed.bytes_per_second / 1e6,
                       count_of(std::ssize(gradients_.buckets()), "bucket"),
                       factored.empty() ? "" : ", with the factors of ", join(factored, ", ")));
}

}  // namespace trainerd::train
