// NVIDIA's own cuDNN plans our graphs for cards that are only described to it. The card is an
// H100 unless a test names another.

#include <set>

#include "daemon/train/gpu/gpu.h"
#include "kernels/check/op_cases.h"
#include "kernels/cuda/offers.h"
#include "kernels/cuda/own/kernels.h"
#include "models/zoo/zoo.h"
#include "tests/gpu/described_cards.h"
#include "tests/gpu/first_plans.h"
#include "tests/support/catch.h"

namespace trainerd::inline kernels::cuda {
namespace {

constexpr std::array kDirections{Direction::forward, Direction::input_gradient,
                                 Direction::weight_gradient};

// This checks each problem once on one card.
class Planner {
 public:
  explicit Planner(const DescribedCard& card = kH100) : card_(card), target_(card.target()) {}

  void check(const ConvProblem& problem) {
    const std::string name = problem.name() + (problem.deterministic ? ", deterministic" : "");
    if (!seen_.insert(name).second) return;
    INFO(name << " on the " << card_.name);
    CHECK(first_plans(ConvEngines(problem, target_), 1).size() == 1);
  }

  // This covers each direction and each precision of the card, with and without --deterministic.
  void check_plain(const Conv& op, Shape input) {
    if (op.is_depthwise(input)) return;  // Our own kernel computes those.
    for (const Precision precision : kPrecisions) {
      if (!train::has_precision(card_.capability, precision)) continue;
      for (const Direction direction : kDirections) {
        for (const bool deterministic : {false, true})
          check(ConvProblem::of(op, input, {}, direction, precision, deterministic));
      }
    }
  }

 private:
  DescribedCard card_;
  PlanTarget target_;
  std::set<std::string> seen_;
};

template <class Visit>
void for_each_conv(const char* name, Index samples, const Visit& visit) {
  const Model model = zoo_entry(name).build({zoo_entry(name).input, 1001});
  for (const Node& node : model.nodes) {
    const auto* conv = std::get_if<Conv>(&node.op);
    if (conv != nullptr) visit(*conv, model.shapes[node.inputs[0]].with_samples(samples));
  }
}

void check_model(const char* name, Index samples) {
  Planner planner;
  for_each_conv(name, samples,
                [&](const Conv& op, Shape input) { planner.check_plain(op, input); });
}

// Each model has its default batch size.
void check_on_other_cards(const std::vector<std::string>& models) {
  for (const DescribedCard& card : {kT4, kRtx4090}) {
    Planner planner(card);
    for (const std::string& model : models) {
      for_each_conv(model.c_str(), zoo_entry(model).batch_size,
                    [&](const Conv& op, Shape input) { planner.check_plain(op, input); });
    }
  }
}

// This covers every convolution to which the back end would offer the form, and counts them.
Index check_form(const char* model, const Form& form, Precision precision) {
  Planner planner;
  Index offered = 0;
  for_each_conv(model, 256, [&](const Conv& op, Shape input) {
    const bool is_stem = input.c == 3;
    const KernelSpec spec{op, {input}, output_shape(op, {&input, 1}), true, !is_stem, 0, form};
    if (!offers(spec, {0, "", precision, false, ""})) return;
    ++offered;
    for (const Direction direction : kDirections) {
      if (is_stem && direction == Direction::input_gradient) continue;
      planner.check(ConvProblem::of(op, input, form, direction, precision, false));
    }
  });
  return offered;
}

}  // namespace

TEST_CASE("cuDNN has engines for vgg16") { check_model("vgg16", 128); }
TEST_CASE("cuDNN has engines for resnet50_v1.5") { check_model("resnet50_v1.5", 256); }
TEST_CASE("cuDNN has engines for inception3") { check_model("inception3", 128); }
TEST_CASE("cuDNN has engines for resnext50_32x4d") { check_model("resnext50_32x4d", 128); }
TEST_CASE("cuDNN has engines for densenet121") { check_model("densenet121", 128); }
TEST_CASE("cuDNN has engines for efficientnet_b0") { check_model("efficientnet_b0", 128); }
TEST_CASE("cuDNN has engines for mobilenetv3_small_100") {
  check_model("mobilenetv3_small_100", 256);
}

TEST_CASE("cuDNN has engines for patches") {
  for (const char* name : {"vit_small_patch16_224", "vit_base_patch32_224",
                           "vit_small_patch14_dinov2", "convnext_tiny"}) {
    check_model(name, 128);
  }
}

// These are the shapes of ResNeXt's first and last stages, of RegNet and of a dilated ResNet.
TEST_CASE("cuDNN has engines for groups and dilation") {
  constexpr WindowAxis kSame{3, 1, 1, 1};
  constexpr WindowAxis kHalve{3, 2, 1, 1};
  constexpr WindowAxis kDilated{3, 1, 2, 2, 2};
  Planner planner;
  planner.check_plain({128, {kSame, kSame}, 32}, {128, 128, 56, 56});
  planner.check_plain({1024, {kHalve, kHalve}, 32}, {128, 1024, 14, 14});
  planner.check_plain({104, {kHalve, kHalve}, 13}, {128, 104, 56, 56});
  planner.check_plain({216, {kSame, kSame}, 9}, {128, 216, 28, 28});
  planner.check_plain({256, {kDilated, kDilated}}, {64, 256, 28, 28});
  planner.check_plain({512, {kDilated, kDilated}, 32}, {64, 512, 28, 28});
}

TEST_CASE("cuDNN has engines for the small models and the op suite") {
  check_model("lenet", 32);
  check_model("small_vgg", 128);
  Planner planner;
  for (const OpCase& op : op_cases()) {
    if (const auto* conv = std::get_if<Conv>(&op.op)) planner.check_plain(*conv, op.inputs[0]);
  }
}

TEST_CASE("cuDNN has engines for a few models on a T4 and an RTX 4090") {
  check_on_other_cards({"lenet", "resnet18", "vit_base_patch16_224", "convnext_tiny"});
}

TEST_CASE("cuDNN has engines for the whole zoo on a T4 and an RTX 4090") {
  std::vector<std::string> models;
  for (const ModelSpec& entry : zoo()) models.push_back(entry.name);
  check_on_other_cards(models);
}

TEST_CASE("cuDNN fuses vgg16's bias and ReLU in the half types") {
  Planner planner;
  for (const Precision precision : {Precision::bf16, Precision::fp16}) {
    for_each_conv("vgg16", 128, [&](Conv op, Shape input) {
      op.relu = true;
      planner.check(ConvProblem::of(op, input, {.library_adds_bias = true}, Direction::forward,
                                    precision, false));
    });
  }
}

TEST_CASE("cuDNN has engines for folded stems") {
  for (const char* model :
       {"resnet50_v1.5", "mobilenet", "convnext_tiny", "vit_base_patch16_224"}) {
    for (const Precision precision : kPrecisions)
      CHECK(check_form(model, {.folds_pixels = true}, precision) == 1);
  }
}

TEST_CASE("cuDNN fuses resnet50_v1.5's batch norms in fp16") {
  constexpr Precision kHalf = Precision::fp16;
  CHECK(check_form("resnet50_v1.5", {.writes_moments = true}, kHalf) == 53);
  CHECK(check_form("resnet50_v1.5", {.folds_pixels = true, .writes_moments = true}, kHalf) == 1);
  const Form all{.writes_moments = true,
                 .input_norm = BatchNorm{.relu = true},
                 .differentiates_input_norm = true};
  CHECK(check_form("resnet50_v1.5", all, kHalf) == 52);
  CHECK(check_form("resnet50_v1.5", {.input_norm = BatchNorm{.relu = true}}, kHalf) == 52);
  CHECK(check_form("mobilenet", {.writes_moments = true}, kHalf) == 35);
}

// In bf16 cuDNN compiles an engine for each convolution, which takes seconds.
TEST_CASE("cuDNN compiles the stem's moments in bf16 and restores that plan") {
  constexpr WindowAxis kStem{7, 2, 3, 3};
  const ConvEngines engines(ConvProblem::of({64, {kStem, kStem}}, {256, 3, 224, 224},
                                            {.folds_pixels = true, .writes_moments = true},
                                            Direction::forward, Precision::bf16, false),
                            kH100.target());
  const std::vector<ConvPlan> plans = first_plans(engines, 1);
  REQUIRE(plans.size() == 1);
  CHECK(engines.restored_plan(plans[0].engine, plans[0].serialized()).has_value());
  CHECK(!engines.restored_plan(plans[0].engine, "{}").has_value());
}

TEST_CASE("cuDNN compiles all moments of resnet50_v1.5 in bf16") {
  CHECK(check_form("resnet50_v1.5", {.writes_moments = true}, Precision::bf16) == 53);
}

}  // namespace trainerd::inline kernels::cuda
