// Turns a list of numbers from a message into a tensor's dense elements.
#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include "kernels/core/convert.h"
#include "kernels/core/status_macros.h"
#include "server/engine/request.h"

namespace tensormill::service {

// `numbers` is the list called `field`, and has floats only if `type` does. `listed` counts the
// numbers in all of the message's lists.
template <typename Numbers>
absl::StatusOr<InlineData> PackElements(const Numbers& numbers, const char* field, int64_t listed,
                                        const TensorType& type, BufferPool& pool) {
  using Number = typename Numbers::value_type;
  using Wide = std::conditional_t<std::is_floating_point_v<Number>, Number,
                                  std::conditional_t<std::is_signed_v<Number>, int64_t, uint64_t>>;
  TM_RETURN_IF_ERROR(CheckType(type));
  if (listed != numbers.size()) {
    return Invalid("numbers are in the wrong list, expected all in ", field, " for ",
                   DTypeName(type.dtype));
  }
  if (listed != type.count()) {
    return Invalid(field, " has ", listed, " numbers, expected ", type.count(), " for ",
                   ToString(type));
  }
  TM_ASSIGN_OR_RETURN(Block block, pool.Take(type.bytes()));
  for (int i = 0; i < numbers.size(); ++i) {
    const Wide number = numbers[i];
    if constexpr (std::is_integral_v<Wide>) {
      if (std::cmp_less(number, IntegerMin(type.dtype)) ||
          std::cmp_greater(number, IntegerMax(type.dtype))) {
        return Invalid(field, "[", i, "] is ", number, ", outside [", IntegerMin(type.dtype), ", ",
                       IntegerMax(type.dtype), "] for ", DTypeName(type.dtype));
      }
    }
    StoreAs(type.dtype, block.data(), i, number);
  }
  return std::make_shared<const Block>(std::move(block));
}

}  // namespace tensormill::service
