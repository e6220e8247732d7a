#include "server/engine/request.h"

#include "kernels/core/status_macros.h"

namespace tensormill {

absl::Status InputRule::Check(const TensorType& given) const {
  const auto refuse = [&](const auto&... expected) {
    return Invalid("the tensor is ", ToString(given), ", expected ", expected...,
                   description.empty() ? "" : ": ", description);
  };
  if (!Fits(given, type)) return refuse(ToString(type));
  for (size_t i = 1; i < ascending_axes.size(); ++i) {
    if (given.shape[ascending_axes[i - 1]] <= given.shape[ascending_axes[i]]) continue;
    return refuse("axis ", ascending_axes[i - 1], " to be no longer than axis ", ascending_axes[i]);
  }
  return absl::OkStatus();
}

}  // namespace tensormill
