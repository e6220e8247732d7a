#include "tests/reference/ops.h"

namespace tensormill::reference {

// A second decoder would be neither small nor obvious. The contract names Pillow's pixels.
Results Apply(const DecodeOp& /*op*/, const std::vector<Tensor>& /*inputs*/) {
  return absl::UnimplementedError("Decode's reference is Pillow, in tests/e2e/test_decode.py");
}

}  // namespace tensormill::reference
