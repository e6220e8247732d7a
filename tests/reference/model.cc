#include "tests/reference/ops.h"

namespace tensormill::reference {

Results Apply(const ModelOp& /*op*/, const std::vector<Tensor>& /*inputs*/) {
  return absl::UnimplementedError("a network's reference is numpy, in tests/e2e/test_networks.py");
}

}  // namespace tensormill::reference
