// A fused kernel's producer and formula, as the dense tensor that they would write. Its consumer
// reads this a tile at a time, and only that tile exists.
#pragma once

#include <cstdint>
#include <variant>

#include "absl/functional/function_ref.h"
#include "kernels/core/job.h"
#include "kernels/cpu/context.h"
#include "kernels/cpu/fused/bilinear.h"
#include "kernels/cpu/fused/interpreter.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/simd/keys.h"
#include "kernels/cpu/softmax.h"

namespace tensormill::cpu {

// The tiles that suit a fused kernel, and what they cost.
struct LazyTiles {
  static constexpr int64_t kMaxElements = 32 << 10;

  // A task starts with none of what a producer keeps.
  static constexpr int64_t kTaskBytes = 8 << 20;

  explicit LazyTiles(const FusedPlan& plan);

  int64_t elements;
  int64_t run;  // the most adjacent elements, if the tile can have several runs
  // An element takes about as long as moving this much.
  int64_t element_bytes;
  // Whether each part of a row that is cut for threads would cost as much as the whole row.
  bool needs_whole_rows;
};

// For one thread, on its stack.
class LazyTensor {
 public:
  // `count` runs of `length` adjacent elements.
  struct Runs {
    int64_t first;
    int64_t length;
    int64_t count = 1;
    int64_t stride = 0;
  };

  LazyTensor(const FusedPlan& plan, const KernelArgs& args, Context& context);

  // Writes the runs end to end. They have at most LazyTiles::kMaxElements in all.
  void Read(Runs runs, char* out);
  // The same, into tile().
  const char* Read(const Runs& runs) {
    Read(runs, tile_);
    return tile_;
  }
  // Has room for a tile, and a vector after it.
  char* tile() { return tile_; }

  // Writes the elements at `positions`, which a search or a ranking has found by these `keys`.
  // It overwrites tile().
  void Recall(const int64_t* positions, const int64_t* keys, const simd::KeyRule& rule,
              int64_t count, char* out);

 private:
  static constexpr int64_t kMaxTileBytes = LazyTiles::kMaxElements * 8;

  void ReadAt(const int64_t* positions, int64_t count, char* out);
  void Produce(const Runs& runs, char* out);
  void Produce(const Block& block, char* out);

  const FusedPlan& plan_;
  const int64_t produced_bytes_;
  int64_t row_length_ = 0;  // of the producer
  std::variant<std::monostate, Producer<BilinearPlan>, Producer<MatmulPlan>, Producer<SoftmaxPlan>>
      producer_;
  Interpreter interpreter_;
  alignas(64) char produced_[kMaxTileBytes];
  alignas(64) char tile_[kMaxTileBytes + 64];
};

// Calls `use` with a LazyTensor, or if `plan` is null with none, which then takes no stack.
void WithLazyTensor(const FusedPlan* plan, const KernelArgs& args, Context& context,
                    absl::FunctionRef<void(LazyTensor*)> use);

}  // namespace tensormill::cpu
