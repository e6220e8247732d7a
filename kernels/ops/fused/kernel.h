// Several kernels' work as one, as a back end receives it. kernels/core/plans.h has the contract.
#pragma once

#include <cstdint>

#include "kernels/ops/fused/formula.h"
#include "kernels/ops/index_reduce/kernel.h"
#include "kernels/ops/matmul/kernel.h"
#include "kernels/ops/reduce/kernel.h"
#include "kernels/ops/resize/bilinear.h"
#include "kernels/ops/softmax/kernel.h"
#include "kernels/ops/top_k/kernel.h"

namespace tensormill {

// in: the producer's two, then the formula's leaves. out: the consumer's.
// A producer makes elements, a formula works on each alone, and a consumer takes the results, which
// it sees as a dense tensor (outer, length, inner) and folds or ranks along `length`.
struct FusedPlan {
  static constexpr int kFirstLeaf = 2;

  enum class Producer : uint8_t { kNone, kBilinear, kMatmul, kSoftmax };
  enum class Consumer : uint8_t {
    kStore,  // `length` and `inner` are 1
    kReduce,
    kIndexReduce,
    kTopK,  // `inner` is 1
  };

  TM_PORTABLE int64_t Count() const { return outer * length * inner; }
  // These producers give floats, whose bits no rule fixes, and cannot cheaply give one element
  // again.
  TM_PORTABLE bool ProducesInBulk() const {
    return producer == Producer::kMatmul || producer == Producer::kSoftmax;
  }

  Producer producer;
  Consumer consumer;
  int64_t outer;
  int64_t length;
  int64_t inner;
  union {
    BilinearPlan bilinear;
    MatmulPlan matmul;
    SoftmaxPlan softmax;
  };
  Formula formula;
  // Their outputs are dense, in the order of `outer` and `inner`. After a producer in bulk, a
  // search whose value is wanted is for the largest or the smallest.
  union {
    ReducePlan reduce;
    IndexReducePlan index_reduce;
    TopKPlan top_k;
  };
};

}  // namespace tensormill
