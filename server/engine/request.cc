#include "server/engine/request.h"

#include <atomic>
#include <utility>

#include "kernels/core/status_macros.h"

namespace tensormill {

Steps::Steps(std::vector<Step> steps) {
  static std::atomic<uint64_t> last_id = 0;
  list_ = std::make_shared<const std::vector<Step>>(std::move(steps));
  id_ = ++last_id;
  has_networks_ = std::ranges::any_of(
      *list_, [](const Step& step) { return std::holds_alternative<ModelOp>(step.op); });
}

absl::Status InputRule::Check(const TensorType& given) const {
  const auto refuse = [&](const auto&... expected) {
    return Invalid("the tensor is ", ToString(given), ", expected ", expected...,
                   description.empty() ? "" : ": ", description);
  };
  if (any_shape ? given.dtype != type.dtype : !Fits(given, type)) return refuse(ToString(type));
  for (size_t i = 1; i < ascending_axes.size(); ++i) {
    if (given.shape[ascending_axes[i - 1]] <= given.shape[ascending_axes[i]]) continue;
    return refuse("axis ", ascending_axes[i - 1], " to be no longer than axis ", ascending_axes[i]);
  }
  return absl::OkStatus();
}

}  // namespace tensormill
