// A formula whose values all have one common type, and in which each step takes the latest value
// and leaves. That is most formulas, and it needs a fraction of LazyTensor's code and registers.
// A thread works on packs: the neighbouring elements that fill one 16-byte access.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "kernels/gpu/device/arithmetic.h"
#include "kernels/gpu/device/functions.h"
#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"
#include "kernels/ops/fused/formula.h"

namespace tensormill::gpu {

// The common type, if the formula is of that kind. Its last step may give another type: a
// comparison bool, and a cast from float32 any float. Conditions are leaves. A pack of a leaf is
// one access or one element, unless it has only two elements.
std::optional<DType> PackedTypeOf(const Formula& formula, const void* const* leaves, int64_t count);

// Stores all `count` results, and says whether it could.
bool StorePacked(const Formula& formula, const void* const* leaves, int64_t count, void* out,
                 Launcher& launcher);

// Makes one tensor of a loop the formula's next leaf, and says whether it could.
template <int kTensors>
bool AddLeaf(const Loop<kTensors>& loop, int tensor, DType type, Formula& formula) {
  Loop<1>& leaf = formula.leaves[formula.leaf_count];
  formula.types[formula.leaf_count++] = type;
  leaf.rank = loop.rank;
  std::copy_n(loop.sizes, kMaxRank, leaf.sizes);
  std::copy_n(loop.strides[tensor], kMaxRank, leaf.strides[0]);
  return Walk(leaf, 0).rank() <= Formula::kMaxLeafRank;
}

template <typename LeafWalk>
bool IsPackedLeaf(const LeafWalk& walk, const void* data, DType type, int lanes) {
  return walk.IsPacked(lanes) && IsAligned(data, lanes * ElementBytes(type));
}

// Sets element `i` of a chunk in which it is zero.
template <int kBytes, int kCount, typename Word>
TM_DEVICE void Insert(Chunk<kCount>& chunk, int i, Word bits) {
  chunk.words[i * kBytes / 4] |= static_cast<uint32_t>(bits) << 8 * (i * kBytes % 4);
  if constexpr (kBytes == 8) chunk.words[2 * i + 1] = static_cast<uint32_t>(bits >> 32);
}

template <int kBytes>
using BitsOfSize = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<kBytes == 2, uint16_t, std::conditional_t<kBytes == 4, uint32_t, uint64_t>>>;

template <DType kType>
class PackedFormula {
 public:
  static constexpr int kBytes = ElementBytes(kType);
  static constexpr int kLanes = kChunkBytes / kBytes;
  using Number =
      std::conditional_t<IsFloat(kType), float, std::conditional_t<kBytes == 8, int64_t, int32_t>>;
  using Bits = BitsOfSize<kBytes>;
  using Cursor = int64_t;

  PackedFormula(const Formula& formula, const void* const* leaves, int64_t count)
      : step_count_(formula.instruction_count), last_(static_cast<int>(count - 1)) {
    std::copy_n(formula.instructions, step_count_, steps_);
    for (int i = 0; i < formula.leaf_count; ++i) {
      const LeafWalk walk(formula.leaves[i], 0);
      leaves_[i] = {static_cast<const char*>(leaves[i]),
                    IsPackedLeaf(walk, leaves[i], formula.types[i], kLanes), walk.IsUniform(kLanes),
                    walk};
    }
  }

  TM_DEVICE static Bits Encode(Number x) {
    if constexpr (kType == DType::kFloat16) return FloatToHalf(x);
    if constexpr (kType == DType::kBFloat16) return FloatToBrainHalf(x);
    if constexpr (kType == DType::kFloat32) return BitCast<uint32_t>(x);
    return static_cast<Bits>(x);
  }

  TM_DEVICE static Number Decode(const Chunk<4>& pack, int i) {
    if constexpr (kBytes == 8) {
      return static_cast<int64_t>(uint64_t{pack.words[2 * i + 1]} << 32 | pack.words[2 * i]);
    } else {
      const uint32_t bits = ElementOf<kBytes>(pack, i);
      if constexpr (kType == DType::kFloat16) return HalfToFloat(bits);
      if constexpr (kType == DType::kBFloat16) return BFloat16ToFloat(bits);
      if constexpr (kType == DType::kFloat32) return BitCast<float>(bits);
      return static_cast<Number>(bits);
    }
  }

  // The results, still in the common type, of the packs that start at `firsts`, which are multiples
  // of kLanes. Unless all are `whole`, those past the tensor's end are arbitrary.
  template <int kPacks>
  TM_DEVICE void Evaluate(const int (&firsts)[kPacks], bool whole, Chunk<4> (&x)[kPacks]) const {
    TM_NO_UNROLL
    for (int index = 0; index < step_count_; ++index) {
      const Formula::Instruction& step = steps_[index];
      const auto fetch = [&](int operand, uint32_t unneeded, Chunk<4>(&packs)[kPacks]) {
        if (step.operands[operand] >= Formula::kProduced) return;
        Request<kBytes>(leaves_[step.operands[operand]], firsts, whole, unneeded, packs);
      };
      Conditions conditions[kPacks] = {};
      uint32_t unneeded = 0;  // packs of the first operand
      if (kChooses && step.kind == Kind::kWhere) {
        const Leaf& condition = leaves_[step.operands[2]];
        Request<1>(condition, firsts, whole, 0, conditions);
        if (condition.uniform) {
          TM_UNROLL
          for (int p = 0; p < kPacks; ++p) unneeded |= conditions[p].words[0] == 0 ? 1U << p : 0;
        }
      }
      Chunk<4> y[kPacks];
      Transform(x, y, [](const Chunk<4>& pack) { return pack; });
      fetch(0, unneeded, x);
      if (step.arity() > 1) fetch(1, 0, y);

      // Sets each element to result(its pack, its lane).
      const auto set = [&](auto result) {
        TM_UNROLL
        for (int p = 0; p < kPacks; ++p) {
          Chunk<4> pack{};
          TM_UNROLL
          for (int i = 0; i < kLanes; ++i) Insert<kBytes>(pack, i, result(p, i));
          x[p] = pack;
        }
      };
      if (step.kind == Kind::kMap && (IsFloat(kType) || step.map != MapKind::kDivide)) {
        Operation::WithFunction<Wrapping, Number>(step.map, [&](auto f) {
          set([&](int p, int i) {
            return Encode(static_cast<Number>(f(Decode(x[p], i), Decode(y[p], i))));
          });
        });
      }
      if constexpr (IsFloat(kType)) {
        if (step.kind == Kind::kUnary) {
          WithFunction<float>(step.unary, [&](auto f) {
            set([&](int p, int i) { return Encode(f(Decode(x[p], i))); });
          });
        }
      }
      if constexpr (kChooses) {
        if (step.kind != Kind::kWhere) continue;
        set([&](int p, int i) {
          const uint32_t first = ElementOf<kBytes>(x[p], i);
          const uint32_t second = ElementOf<kBytes>(y[p], i);
          return ElementOf<1>(conditions[p], i) != 0 ? first : second;
        });
      }
    }
  }

  // As StoredTensor's, for a fold.
  TM_DEVICE Cursor At(int64_t position) const { return position; }
  template <int /*kBytes*/, int kPacks>
  TM_DEVICE void LoadPacks(Cursor start, const int64_t (&offsets)[kPacks],
                           Chunk<4> (&packs)[kPacks]) const {
    int firsts[kPacks];
    Transform(offsets, firsts,
              [start](int64_t offset) { return static_cast<int>(start + offset); });
    Transform(firsts, packs, [](int /*first*/) { return Chunk<4>{}; });
    Evaluate(firsts, true, packs);
  }

 private:
  using Kind = Formula::Instruction::Kind;
  using LeafWalk = BasicWalk<Formula::kMaxLeafRank>;
  using Wrapping =
      std::conditional_t<IsFloat(kType), float, BitsOfSize<kBytes == 8 ? 8 : sizeof(int32_t)>>;
  static constexpr bool kChooses = kBytes < 8;
  using Conditions = Chunk<kChooses ? kLanes / 4 : 1>;

  struct Leaf {
    const char* data;
    bool packed;
    bool uniform;  // within each pack
    LeafWalk walk;
  };

  // Starts the loads. The packs whose bits are set in `unneeded` may stay as they are.
  template <int kWidth, int kPacks, int kWords>
  TM_DEVICE void Request(const Leaf& leaf, const int (&firsts)[kPacks], bool whole,
                         uint32_t unneeded, Chunk<kWords> (&packs)[kPacks]) const {
    const auto* elements = reinterpret_cast<const BitsOfSize<kWidth>*>(leaf.data);
    int offsets[kPacks];
    if (whole && leaf.packed) {
      leaf.walk.OffsetsAt(firsts, offsets);
      TM_UNROLL
      for (int p = 0; p < kPacks; ++p) {
        if ((unneeded >> p & 1) == 0) packs[p] = Load<Chunk<kWords>>(elements + offsets[p]);
      }
    } else if constexpr (kWidth == 8) {
      TM_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        Transform(firsts, offsets, [&](int first) { return Smaller(first + i, last_); });
        leaf.walk.OffsetsAt(offsets, offsets);
        TM_UNROLL
        for (int p = 0; p < kPacks; ++p) {
          const auto pair = Load<Chunk<2>>(elements + offsets[p]);
          packs[p].words[2 * i] = pair.words[0];
          packs[p].words[2 * i + 1] = pair.words[1];
        }
      }
    } else {
      Transform(firsts, offsets, [this](int first) { return Smaller(first, last_); });
      leaf.walk.OffsetsAt(offsets, offsets);
      if (leaf.uniform) {
        constexpr uint32_t kRepeat = kWidth == 1 ? 0x01010101 : kWidth == 2 ? 0x00010001 : 1;
        TM_UNROLL
        for (int p = 0; p < kPacks; ++p) {
          const uint32_t word = elements[offsets[p]] * kRepeat;
          Transform(packs[p].words, packs[p].words, [word](uint32_t /*old*/) { return word; });
        }
        return;
      }
      // Only the tensor's end comes here, so the elements are shifted in one by one.
      TM_NO_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        TM_UNROLL
        for (int p = 0; p < kPacks; ++p) {
          const uint32_t bits = firsts[p] + i <= last_ ? elements[offsets[p] + i] : 0;
          uint32_t(&words)[kWords] = packs[p].words;
          TM_UNROLL
          for (int w = 0; w < kWords; ++w) {
            const uint64_t next = w + 1 < kWords ? words[(w + 1) % kWords] : bits;
            words[w] = static_cast<uint32_t>((next << 32 | words[w]) >> 8 * kWidth);
          }
        }
      }
    }
  }

  int step_count_;
  int last_;  // position
  Formula::Instruction steps_[Formula::kMaxInstructions] = {};
  Leaf leaves_[Formula::kMaxLeaves] = {};
};

}  // namespace tensormill::gpu
