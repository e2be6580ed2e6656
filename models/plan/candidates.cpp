#include "models/plan/candidates.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/checksum.h"
#include "base/file.h"
#include "base/overloaded.h"
#include "models/plan/patterns.h"

namespace trainerd::inline models {
namespace {

using Outcome = Verdict::Outcome;

// This returns the nodes at `positions`, with the values that link them to the rest.
Subgraph cut_out(const Subgraph& graph, const std::set<Index>& positions) {
  Subgraph cut;
  std::vector<Value> written;
  for (const Index position : positions) {
    const FusedNode& node = cut.nodes.emplace_back(graph.nodes[position]);
    for (const Value input : node.inputs) {
      if (std::ranges::count(written, input) + std::ranges::count(cut.inputs, input) == 0)
        cut.inputs.push_back(input);
    }
    written.push_back(node.output);
    if (node.side_output) written.push_back(*node.side_output);
  }
  for (const Value value : written) {
    Index reads = 0;
    for (Index position = 0; position < std::ssize(graph.nodes); ++position) {
      if (!positions.contains(position))
        reads += std::ranges::count(graph.nodes[position].inputs, value);
    }
    cut.outputs.insert(cut.outputs.end(), std::min<Index>(reads, 2), value);
  }
  return cut;
}

std::string text_of(const Window& window) {
  std::string text;
  for (const WindowAxis& axis : {window.rows, window.columns}) {
    text += fmt::format(" {}s{}p{},{}d{}", axis.size, axis.stride, axis.pad_before, axis.pad_after,
                        axis.dilation);
  }
  return text;
}

// This lists what decides an op's kernel, besides its kind and its shapes.
std::string settings_of(const Op& op) {
  const Overloaded settings{
      [](const Conv& conv) {
        return fmt::format("{} {} {} {}", text_of(conv.window), conv.groups, conv.bias, conv.relu);
      },
      [](const BatchNorm& norm) {
        return fmt::format(" {} {} {}", norm.learn_scale, norm.relu,
                           norm.activation ? static_cast<int>(*norm.activation) : -1);
      },
      [](const Pool& pool) { return text_of(pool.window); },
      [](const Activation& function) {
        return fmt::format(" {}", static_cast<int>(function.kind));
      },
      [](const auto& /*other*/) { return std::string(); }};
  return std::visit(settings, op);
}

// Subgraphs with the same signature run the same kernels, so they share a verdict.
std::string signature_of(const Model& model, const KernelSpecs& specs, const Subgraph& graph) {
  std::string text = fmt::format("{} outputs", graph.outputs.size());
  for (const FusedNode& node : graph.nodes) {
    const KernelSpec spec = specs.of(node);
    text += fmt::format("; {}{} {} {}", kernel_name(model, node), settings_of(spec.op),
                        spec.training, spec.input_gradient);
    const Form& form = node.form;
    for (const std::optional<Op>& part : std::initializer_list<std::optional<Op>>{
             form.input_norm, form.addend_norm, form.pool, form.activation}) {
      if (part) text += settings_of(*part);
    }
    std::vector<Shape> shapes = spec.inputs;
    shapes.push_back(spec.output);
    for (const Shape& s : shapes) text += fmt::format(" {}x{}x{}x{}", s.n, s.c, s.h, s.w);
  }
  return text;
}

// A file holds its key, the outcome and the detail, each on a line. A damaged one reads as absent.
class VerdictCache {
 public:
  explicit VerdictCache(Path folder) : folder_(std::move(folder)) {}

  std::optional<Verdict> read(const std::string& key) const {
    if (folder_.empty()) return std::nullopt;
    const std::string text = read_text_if_readable(file_of(key)).value_or("");
    for (std::size_t outcome = 0; outcome < kNames.size(); ++outcome) {
      const std::string start = fmt::format("{}\n{}\n", key, kNames[outcome]);
      if (text.starts_with(start))
        return Verdict{static_cast<Outcome>(outcome), text.substr(start.size())};
    }
    return std::nullopt;
  }

  // If this returns false, the next run just holds the trial again.
  bool write(const std::string& key, const Verdict& verdict) const try {
    if (folder_.empty()) return false;
    const char* outcome = kNames[static_cast<int>(verdict.outcome)];
    write_atomically(file_of(key), fmt::format("{}\n{}\n{}", key, outcome, verdict.detail));
    return true;
  } catch (const Failure&) {
    return false;
  }

 private:
  static constexpr std::array kNames{"kept", "slower", "wrong", "unavailable"};

  Path file_of(const std::string& key) const {
    return folder_ / ("candidate-" + short_digest(key));
  }

  Path folder_;
};

class Chooser {
 public:
  explicit Chooser(const TrialSetup& setup)
      : setup_(setup),
        specs_(setup.model, setup.samples, setup.mode),
        cache_(setup.device.options().cache),
        choices_{Subgraph::whole(setup.model)} {}

  Choices run() && {
    for (const Pattern& pattern : patterns()) {
      rewrite_all(pattern, setup_.model, graph(),
                  [&](const Rewrite& rewrite) { return accepts(pattern, rewrite); });
    }
    consider_weight_launches();
    return std::move(choices_);
  }

 private:
  struct Candidate {
    std::string name;
    std::string signature;
    std::function<Verdict(const TrialSetup&)> trial;
    std::function<std::string()> engines = [] { return std::string(); };
  };

  Subgraph& graph() { return choices_.graph; }
  Plan plan_of(const Subgraph& graph) const {
    return make_plan(setup_.model, setup_.device, setup_.samples, setup_.mode, graph,
                     Ports::reused);
  }

  bool accepts(const Pattern& pattern, const Rewrite& rewrite) {
    if (!setup_.device.offers(specs_.of(rewrite.fused))) return false;
    const std::set<Index> positions{rewrite.place, rewrite.absorbed.value_or(rewrite.place),
                                    rewrite.dependent.value_or(rewrite.place)};
    const Subgraph plain = cut_out(graph(), positions);
    Subgraph fused{{rewrite.fused}, plain.inputs, plain.outputs};
    if (rewrite.dependent) fused.nodes.push_back(graph().nodes[*rewrite.dependent]);
    const std::string& layer = setup_.model.nodes[rewrite.fused.node].name;
    return wins({fmt::format("{} at {}", pattern.name, layer),
                 fmt::format("{}: {}", pattern.name, signature_of(setup_.model, specs_, fused)),
                 [&](const TrialSetup& setup) { return try_form(setup, plain, fused); },
                 [&] { return plan_of(fused).tune(); }});
  }

  void consider_weight_launches() {
    const Plan plan = plan_of(graph());
    if (plan.weights.layers.size() < 2) return;
    const std::string name = "weights in one launch";
    if (wins({name, name + signature_of(setup_.model, specs_, Subgraph::whole(setup_.model)),
              [&](const TrialSetup& setup) { return try_weight_launches(setup, plan); }})) {
      graph().weight_launches = WeightLaunches::one_for_all_layers;
    }
  }

  bool wins(const Candidate& candidate) {
    const DeviceOptions& options = setup_.device.options();
    const std::string key =
        fmt::format("{} {} {} {} {}", name_of(options.precision), options.deterministic,
                    setup_.is_timed, setup_.uses_graphs, candidate.signature);
    auto known = verdicts_.find(key);
    if (known == verdicts_.end()) {
      known = verdicts_.emplace(key, verdict_on(candidate, key)).first;
      if (known->second.outcome == Outcome::wrong)
        choices_.faults.push_back(fmt::format("{}: {}", candidate.name, known->second.detail));
    }
    ++choices_.counts[static_cast<int>(known->second.outcome)];
    return known->second.outcome == Outcome::kept;
  }

  Verdict verdict_on(const Candidate& candidate, const std::string& key) {
    Verdict verdict{Outcome::unavailable};
    try {
      // A kept candidate was checked with certain engines, and the tuner may have chosen anew.
      const std::optional<Verdict> cached = cache_.read(key);
      if (cached && (cached->outcome != Outcome::kept || cached->detail == candidate.engines()))
        return *cached;
      ++choices_.trials;
      verdict = hold_trial(candidate);
    } catch (const NoEngine&) {
      require_working_device(candidate, key);
    } catch (const Failure&) {
      // Memory may be short only today. So this is not cached, and must not decide a run's bits.
      require_working_device(candidate, key);
      if (setup_.device.options().deterministic) throw;
      return verdict;
    }
    cache_.write(key, verdict);
    return verdict;
  }

  // A deterministic run's choices must not depend on free memory, so it tries on fewer samples.
  Verdict hold_trial(const Candidate& candidate) const {
    for (TrialSetup setup = setup_;; setup.samples /= 2) {
      try {
        return candidate.trial(setup);
      } catch (const NoRoomForTrial&) {
        if (!setup.device.options().deterministic || setup.samples == 1) throw;
      }
    }
  }

  // After an illegal access, CUDA fails every call until the process ends.
  void require_working_device(const Candidate& candidate, const std::string& key) const try {
    setup_.device.finish();
  } catch (const Failure& failure) {
    const bool is_noted =
        cache_.write(key, {Outcome::wrong, "it stopped the GPU in an earlier run"});
    throw Failure(
        "{} in the trial of the candidate \"{}\". {} --nogpu_candidates", failure.what(),
        candidate.name,
        is_noted ? "Run the same command again to train without that one, or give" : "Give");
  }

  const TrialSetup& setup_;
  KernelSpecs specs_;
  VerdictCache cache_;
  std::map<std::string, Verdict> verdicts_;
  Choices choices_;
};

}  // namespace

Choices choose_candidates(const TrialSetup& setup) { return Chooser(setup).run(); }

}  // namespace trainerd::inline models
