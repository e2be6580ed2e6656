#include "daemon/worker/stepper.h"

namespace trainerd {
namespace {

class Lockstep final : public Stepper {
 public:
  Lockstep(Worker& worker, Course course) : worker_(worker), course_(std::move(course)) {}

  Outcome compute(const Position& at) override {
    return worker_.compute(at, [&] { return course_.wishes_at(at); });
  }
  void commit(const Position& at) override { worker_.commit(at, course_.rate_at(at)); }
  bool skip(const Outcome& outcome) override { return worker_.skip(outcome); }

 private:
  Worker& worker_;
  Course course_;
};

}  // namespace

std::unique_ptr<Stepper> make_lockstep(Worker& worker, Stepper::Course course) {
  return std::make_unique<Lockstep>(worker, std::move(course));
}

}  // namespace trainerd
