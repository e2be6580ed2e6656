// These check what the doubles count in a step. Nothing here is timed.

#include "tests/gpu/step_traffic.h"
#include "tests/support/catch.h"

namespace trainerd {

TEST_CASE("fusion removes a quarter of the bytes of a ResNet-50 step") {
  const gpu_double::Tally unfused =
      traffic_of_a_step("resnet50_v1.5", Precision::bf16, Fusions::none);
  const gpu_double::Tally fused =
      traffic_of_a_step("resnet50_v1.5", Precision::bf16, Fusions::plain);
  gpu_double::is_dry() = false;
  CHECK(fused.bytes * 4 <= unfused.bytes * 3);
  CHECK(fused.launches < unfused.launches);
}

}  // namespace trainerd
