#include "models/import/call.h"

#include "base/error.h"
#include "base/text.h"

namespace trainerd::importer {

bool Call::has(std::size_t slot) const {
  return slot < inputs.size() && !std::holds_alternative<std::monostate>(inputs[slot].value);
}

const Operand& Call::operand(std::size_t slot) const {
  if (!has(slot)) throw BadInput("it lacks input number {}", slot + 1);
  return inputs[slot].value;
}

Tensor Call::tensor(std::size_t slot) const {
  const Operand& value = operand(slot);
  if (const auto* constant = std::get_if<Constant>(&value)) return *constant;
  if (const auto* view = std::get_if<View>(&value)) return *view;
  if (std::holds_alternative<Scores>(value)) {
    throw BadInput(
        "it reads a product of two activations. trainerd has that only in softmax(scale * Q K^T) "
        "V, "
        "without a mask or a bias");
  }
  if (std::holds_alternative<RandomMask>(value))
    throw BadInput("it reads random numbers, which trainerd has only in dropout and drop path");
  throw BadInput("it needs a tensor, but '{}' is a sequence", printable(node.inputs[slot]));
}

View Call::view_of(const Tensor& tensor) const {
  const auto* constant = std::get_if<Constant>(&tensor);
  return constant == nullptr ? std::get<View>(tensor) : layers.add_constant(*constant);
}

const Sequence& Call::sequence(std::size_t slot) const {
  const auto* found = std::get_if<Sequence>(&operand(slot));
  if (found == nullptr) throw BadInput("'{}' is not a sequence", printable(node.inputs[slot]));
  return *found;
}

Dims Call::dims(std::size_t slot) const {
  if (const auto* mask = get<RandomMask>(slot)) return mask->dims;
  const auto* scores = get<Scores>(slot);
  if (scores == nullptr) return dims_of(tensor(slot));
  Dims sizes = scores->queries.dims();
  sizes.back() = scores->keys.dims()[sizes.size() - 2];
  return sizes;
}

std::optional<Constant> Call::find_constant(std::size_t slot) const {
  if (const auto* found = get<Constant>(slot)) return *found;
  const auto* view = get<View>(slot);
  const StateTensor* held = view == nullptr ? nullptr : layers.tensor_in(view->layer);
  if (held == nullptr || held->role == StateTensor::Role::parameter || !held->order.empty() ||
      size_of(view->dims()) != size_of(held->values->dims) || merged(view->flat()).size() > 1) {
    return std::nullopt;
  }
  return Constant(*held->values).reshaped(view->dims());
}

Constant Call::constant(std::size_t slot) const {
  if (std::optional<Constant> found = find_constant(slot)) return *found;
  tensor(slot);
  throw BadInput("trainerd needs '{}' to be a constant here, but it depends on {}",
                 printable(node.inputs[slot]),
                 layers[view(slot).layer].reads_images ? "the images" : "a parameter");
}

double Call::scalar(std::size_t slot) const {
  const Constant found = constant(slot);
  if (!found.is_uniform()) throw BadInput("'{}' must be one number", printable(node.inputs[slot]));
  return found.values()[0];
}

Dims Call::integers(std::size_t slot, std::string_view attribute) const {
  return has(slot) ? constant(slot).integers() : node.integers(attribute);
}

double Call::scalar(std::size_t slot, std::string_view attribute, double otherwise) const {
  return has(slot) ? scalar(slot) : node.real(attribute, otherwise);
}

const Call* Call::from(std::size_t slot, std::string_view op) const {
  const Call* source = slot < inputs.size() ? inputs[slot].source : nullptr;
  return source != nullptr && source->node.op == op ? source : nullptr;
}

Dims dims_of(const Tensor& tensor) {
  return std::visit([](const auto& any) -> Dims { return any.dims(); }, tensor);
}

Operand operand_of(const Tensor& tensor) {
  return std::visit([](const auto& any) -> Operand { return any; }, tensor);
}

Index axis_among(Index rank, Index axis) {
  if (axis < -rank || axis >= rank) throw BadInput("its input has no axis {}", axis);
  return axis < 0 ? axis + rank : axis;
}

}  // namespace trainerd::importer
