// Triton's classification extension, which gives an output's greatest elements as text.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "server/engine/request.h"

namespace tensormill::service::kserve {

struct Classes {
  Dims shape;
  Block strings;  // "VALUE:INDEX", each after its length in four bytes
};

// The best `count` of each row, or all if it has fewer, in TopK's order. With two axes or more,
// the first counts the rows. Otherwise there is one row.
absl::StatusOr<Classes> Classify(const Result::Output& output, int64_t count, BufferPool& pool);

}  // namespace tensormill::service::kserve
