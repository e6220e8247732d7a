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
      : last_(static_cast<int>(count - 1)) {
    for (int i = 0; i < formula.leaf_count; ++i) {
      const LeafWalk walk(formula.leaves[i], 0);
      data_[i] = static_cast<const char*>(leaves[i]);
      leaves_[i] = {IsPackedLeaf(walk, leaves[i], formula.types[i], kLanes), walk.IsUniform(kLanes),
                    walk};
    }
    for (int index = 0; index < formula.instruction_count; ++index) {
      const Formula::Instruction& given = formula.instructions[index];
      Step step{given.kind, given.map, given.unary};
      for (int operand = 0; operand < given.arity(); ++operand) {
        const uint8_t value = given.operands[operand];
        if (value >= Formula::kProduced) continue;
        const bool dense = leaves_[value].packed && leaves_[value].walk.IsDense();
        step.leaves[operand] = value;
        (dense ? step.dense : step.walked) |= 1 << operand;
      }
      if (IsSwish(formula, index)) {
        step.kind = kSwish;
        ++index;
      }
      steps_[step_count_++] = BitCast<uint64_t>(step);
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
      const auto step = BitCast<Step>(steps_[index]);
      Conditions conditions[kPacks] = {};
      uint32_t unneeded = 0;  // packs of the first operand
      if (kChooses && step.kind == Kind::kWhere) {
        Request<1>(step, 2, firsts, whole, 0, conditions);
        if ((step.walked & 4) != 0 && leaves_[step.leaves[2]].uniform) {
          TM_UNROLL
          for (int p = 0; p < kPacks; ++p) unneeded |= conditions[p].words[0] == 0 ? 1U << p : 0;
        }
      }
      Chunk<4> y[kPacks];
      Transform(x, y, [](const Chunk<4>& pack) { return pack; });
      Request<kBytes>(step, 0, firsts, whole, unneeded, x);
      Request<kBytes>(step, 1, firsts, whole, 0, y);
      Execute(step, conditions, x, y);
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
    bool whole = true;
    TM_UNROLL
    for (const int first : firsts) whole &= first + kLanes - 1 <= last_;
    Evaluate(firsts, whole, packs);
  }

 private:
  using Kind = Formula::Instruction::Kind;
  using LeafWalk = BasicWalk<Formula::kMaxLeafRank>;
  using Wrapping =
      std::conditional_t<IsFloat(kType), float, BitsOfSize<kBytes == 8 ? 8 : sizeof(int32_t)>>;
  static constexpr bool kChooses = kBytes < 8;
  using Conditions = Chunk<kChooses ? kLanes / 4 : 1>;

  // Two instructions as one step, since networks are full of them.
  static constexpr auto kSwish = static_cast<Kind>(UINT8_MAX);

  // It is kept as one word, which one instruction reads.
  struct Step {
    Kind kind;
    MapKind map;
    UnaryKind unary;
    uint8_t leaves[3];
    // A bit for each operand that is a leaf: one whose packs lie at their positions, or another.
    uint8_t dense;
    uint8_t walked;
  };

  struct Leaf {
    bool packed;
    bool uniform;  // within each pack
    LeafWalk walk;
  };

  // Whether an instruction and the next are x * sigmoid(x), for a leaf x.
  static bool IsSwish(const Formula& formula, int index) {
    if (index + 1 == formula.instruction_count) return false;
    const Formula::Instruction& first = formula.instructions[index];
    const Formula::Instruction& next = formula.instructions[index + 1];
    const auto [low, high] = std::minmax(next.operands[0], next.operands[1]);
    return first.kind == Kind::kUnary && first.unary == UnaryKind::kSigmoid &&
           next.kind == Kind::kMap && next.map == MapKind::kMultiply && low == first.operands[0] &&
           high == Formula::kFirstResult + index;
  }

  // To the common type, as a step's result is.
  TM_DEVICE static float Rounded(float x) { return Decode({{Encode(x)}}, 0); }

  // Leaves the results in `x`.
  template <int kPacks>
  TM_DEVICE static void Execute(const Step& step, const Conditions (&conditions)[kPacks],
                                Chunk<4> (&x)[kPacks], const Chunk<4> (&y)[kPacks]) {
    if constexpr (kBytes == 1) {
      if (ExecuteOnWords(step, conditions, x, y)) return;
    }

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
      if (step.kind == kSwish) {
        return set([&](int p, int i) {
          const float value = Decode(x[p], i);
          return Encode(Rounded(Sigmoid(value)) * value);
        });
      }
      if (step.kind == Kind::kUnary) {
        WithFunction<float>(step.unary, [&](auto f) {
          set([&](int p, int i) { return Encode(f(Decode(x[p], i))); });
        });
      }
    }
    if constexpr (kChooses && kBytes > 1) {
      if (step.kind != Kind::kWhere) return;
      set([&](int p, int i) {
        const uint32_t first = ElementOf<kBytes>(x[p], i);
        const uint32_t second = ElementOf<kBytes>(y[p], i);
        return ElementOf<1>(conditions[p], i) != 0 ? first : second;
      });
    }
  }

  // Does the steps that can take four bytes at once, and says whether this is one.
  template <int kPacks>
  TM_DEVICE static bool ExecuteOnWords(const Step& step, const Chunk<4> (&conditions)[kPacks],
                                       Chunk<4> (&x)[kPacks], const Chunk<4> (&y)[kPacks]) {
    constexpr uint32_t kTop = 0x80808080;
    const auto set = [&](auto f) {
      TM_UNROLL
      for (int i = 0; i < kPacks * 4; ++i) {
        uint32_t& word = x[i / 4].words[i % 4];
        word = f(word, y[i / 4].words[i % 4], conditions[i / 4].words[i % 4]);
      }
      return true;
    };
    if (step.kind == Kind::kWhere) {
      return set([](uint32_t a, uint32_t b, uint32_t flags) {
        const uint32_t chosen = (((((flags & ~kTop) + ~kTop) | flags) & kTop) >> 7) * 0xFF;
        return (a & chosen) | (b & ~chosen);
      });
    }
    // The top bits are done apart, so that nothing carries into the next byte.
    if (step.kind == Kind::kMap && step.map == MapKind::kAdd) {
      return set([](uint32_t a, uint32_t b, uint32_t /*flags*/) {
        return ((a & ~kTop) + (b & ~kTop)) ^ ((a ^ b) & kTop);
      });
    }
    if (step.kind == Kind::kMap && step.map == MapKind::kSubtract) {
      return set([](uint32_t a, uint32_t b, uint32_t /*flags*/) {
        return ((a | kTop) - (b & ~kTop)) ^ ((a ^ ~b) & kTop);
      });
    }
    return false;
  }

  // Starts the loads of an operand, if it is a leaf. The packs whose bits are set in `unneeded` may
  // stay as they are.
  template <int kWidth, int kPacks, int kWords>
  TM_DEVICE void Request(const Step& step, int operand, const int (&firsts)[kPacks], bool whole,
                         uint32_t unneeded, Chunk<kWords> (&packs)[kPacks]) const {
    if (((step.dense | step.walked) >> operand & 1) == 0) return;
    const auto* elements = reinterpret_cast<const BitsOfSize<kWidth>*>(data_[step.leaves[operand]]);
    const auto load = [&](const int(&places)[kPacks]) {
      TM_UNROLL
      for (int p = 0; p < kPacks; ++p) {
        if ((unneeded >> p & 1) == 0) packs[p] = Load<Chunk<kWords>>(elements + places[p]);
      }
    };
    if (__builtin_expect(whole && (step.dense >> operand & 1) != 0, 1)) return load(firsts);
    const Leaf& leaf = leaves_[step.leaves[operand]];
    int offsets[kPacks];
    if (whole && leaf.packed) {
      leaf.walk.OffsetsAt(firsts, offsets);
      load(offsets);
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
      TM_UNROLL
      for (int p = 0; p < kPacks; ++p)
        packs[p] = LoadAtEnd<kWords>(elements + offsets[p], firsts[p]);
    }
  }

  // The pack at position `first`, as far as it exists. Few threads come here, so its bytes are
  // shifted in one by one.
  template <int kWords, typename Element>
  TM_DEVICE Chunk<kWords> LoadAtEnd(const Element* elements, int first) const {
    const int bytes = Smaller(last_ + 1 - first, int{kLanes}) * static_cast<int>(sizeof(Element));
    Chunk<kWords> pack{};
    TM_UNROLL_BY_FOUR
    for (int i = 0; i < 4 * kWords; ++i) {
      const uint32_t byte = i < bytes ? reinterpret_cast<const uint8_t*>(elements)[i] : 0;
      TM_UNROLL
      for (int w = 0; w < kWords; ++w) {
        pack.words[w] = pack.words[w] >> 8 | (w + 1 < kWords ? pack.words[(w + 1) % kWords] : byte)
                                                 << 24;
      }
    }
    return pack;
  }

  int step_count_ = 0;
  int last_;  // position
  uint64_t steps_[Formula::kMaxInstructions] = {};
  const char* data_[Formula::kMaxLeaves] = {};
  Leaf leaves_[Formula::kMaxLeaves] = {};
};

}  // namespace tensormill::gpu
