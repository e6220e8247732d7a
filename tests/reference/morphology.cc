#include "tests/reference/ops.h"

namespace tensormill::reference {

Results Apply(const MorphologyOp& /*op*/, const std::vector<Tensor>& /*inputs*/) {
  return absl::UnimplementedError("this op is not built yet");
}

}  // namespace tensormill::reference
