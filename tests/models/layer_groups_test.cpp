// test_parameter_groups.py compares the zoo's groups with timm's. These cases are for other models.

#include "models/optim/layer_groups.h"

#include <algorithm>
#include <map>
#include <string>

#include "kernels/cpu/backend.h"
#include "models/plan/plan.h"
#include "tests/support/catch.h"
#include "tests/support/tiny_model.h"

namespace trainerd {
namespace {

using Groups = std::map<std::string, Index>;

Groups groups_of_layers(const Model& model) {
  const std::vector<Index> groups = groups_from_head(model);
  Groups named;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const std::string& name = model.tensors[i].name;
    CHECK(named.emplace(name.substr(0, name.rfind('.')), groups[i]).first->second == groups[i]);
  }
  return named;
}

}  // namespace

TEST_CASE("without blocks in the names each layer or residual block is a group") {
  const Groups expected{{"stem", 3}, {"inner", 2}, {"norm", 2}, {"hidden", 1}, {"head", 0}};
  CHECK(groups_of_layers(tiny_model()) == expected);
  CHECK(groups_of_layers(fuse(tiny_model(), *make_cpu_backend({1}))) == expected);
  CHECK(groups_of_layers(frozen_up_to(tiny_model(), "body")) == expected);
}

TEST_CASE("the head's group starts after the pooling and a transition is a block") {
  const auto group_of = [](const char* model_name, const char* name, ModelVariant variant = {}) {
    const Model model =
        zoo_entry(model_name).build({.input = {1, 3, 32, 32}, .classes = 5, .variant = variant});
    const auto tensor = std::ranges::find(model.tensors, name, &Parameter::name);
    return groups_from_head(model).at(tensor - model.tensors.begin());
  };
  CHECK(group_of("vit_tiny_patch16_224", "norm.weight") == 1);
  CHECK(group_of("vit_tiny_patch16_224", "fc_norm.weight", {.averages_tokens = true}) == 0);
  CHECK(group_of("efficientnet_b0", "conv_head.weight") == 1);
  CHECK(group_of("mobilenetv3_small_100", "conv_head.weight") == 0);
  CHECK(group_of("densenet121", "features.norm5.weight") == 1);
  CHECK(group_of("densenet121", "features.transition3.conv.weight") == 16 + 1);
  CHECK(group_of("densenet121", "features.conv0.weight") == 6 + 12 + 24 + 16 + 3 + 1);
}

TEST_CASE("numbered modules make groups wherever a user's module keeps them") {
  const Groups expected{{"net.stem", 4},
                        {"net.stage1.down", 3},
                        {"net.stage1.0.a", 3},
                        {"net.stage1.0.b", 3},
                        {"net.stage1.1.a", 2},
                        {"net.stage2.0.unit1.a", 1},
                        {"net.stage2.0.unit2.a", 1},
                        {"net.last", 1},
                        {"net.top.hidden", 0},
                        {"net.top.out", 0}};
  ModelBuilder net("nested", {{1, 4, 1, 1}});
  Value x = kImages;
  const auto chain = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) x = net.dense(std::string("net.") + name, x, 4, {});
    return x;
  };
  const Value skipped = chain({"stem", "stage1.down", "stage1.0.a", "stage1.0.b", "stage1.1.a"});
  x = net.add(chain({"stage2.0.unit1.a", "stage2.0.unit2.a"}), skipped);
  CHECK(groups_of_layers(net.finish(chain({"last", "top.hidden", "top.out"}))) == expected);
}

}  // namespace trainerd
