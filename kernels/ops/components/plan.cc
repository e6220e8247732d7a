// Components: the masks become dense bytes, and the axes before them count masks.
#include <optional>

#include "kernels/core/status_macros.h"
#include "kernels/plan/axes.h"
#include "kernels/plan/ops.h"

namespace tensormill::plan {

absl::StatusOr<Values> Plan(const ComponentsOp& op, Inputs inputs, Builder& builder) {
  TM_RETURN_IF_ERROR(ExpectInputs(inputs, 1, "masks"));
  if (op.max_total < 1) return Invalid("max_total is ", op.max_total, ", expected 1 or more");
  if (op.min_area < 0) return Invalid("min_area is ", op.min_area, ", expected 0 or more");
  if (op.connectivity != 4 && op.connectivity != 8) {
    return Invalid("connectivity is ", op.connectivity, ", expected 4 or 8");
  }
  const Value& x = inputs[0];
  if (x.rank() < 2) {
    return Invalid("masks is ", ToString(x.type),
                   ", expected a shape that ends in height and width");
  }
  const Dims leading = Part(x.shape(), 0, x.rank() - 2);
  const TensorType types[] = {{DType::kInt32, Joined(leading, {op.max_total, 4})},
                              {DType::kInt32, Joined(leading, {op.max_total})},
                              {DType::kInt64, leading}};
  Values results;
  for (const TensorType& type : types) {
    TM_ASSIGN_OR_RETURN(Value result, builder.NewTensor(type));
    results.push_back(x.empty() ? builder.Filled(type, 0.0) : std::move(result));
  }
  if (x.empty()) return results;

  const int64_t height = x.shape()[x.rank() - 2];
  const int64_t width = x.shape().back();
  if (height * width > INT32_MAX) {
    return Invalid("a mask has ", height * width, " elements, expected under 2^31");
  }
  const DType bytes = ElementBytes(x.dtype()) == 1 ? x.dtype() : DType::kBool;
  TM_ASSIGN_OR_RETURN(const Value masks, builder.Dense(x, bytes));
  builder
      .Emit(KernelKind::kComponents, {masks.start},
            {results[0].start, results[1].start, results[2].start})
      .components = {
      .masks = Product(leading),
      .max_total = op.max_total,
      .min_area = op.min_area,
      .height = static_cast<int32_t>(height),
      .width = static_cast<int32_t>(width),
      .joins_corners = op.connectivity == 8,
  };
  return results;
}

Cost CostOf(const ComponentsPlan& plan, const Kernel& /*kernel*/) {
  const auto elements = static_cast<double>(plan.InputBytes(0));
  return {
      .bytes = elements + static_cast<double>(plan.OutputBytes(0) + plan.OutputBytes(1)),
      // Every other element can start a run.
      .from_data = elements / 2 * Cost::kRandomAccessBytes,
  };
}

std::optional<Probe> ProbeOf(Tag<ComponentsPlan>, int64_t bytes) {
  return Probe{{Probe::Matrix(bytes)}, ComponentsOp{.max_total = 16}};
}

}  // namespace tensormill::plan
