// The kernels that Reduce and IndexReduce share. Nothing is atomic, and the order of every merge
// follows from the shape, so results repeat to the bit.
//
// An op supplies:
//   Word, Term, Lane, State      a loaded element; what is accumulated; a thread's accumulator;
//                                what threads merge
//   kMaxSteps                    the most terms for one Lane
//   Prepare<kBytes>(words, terms)
//   Lane Start()
//   Add(lane, term, step)        a lane's steps ascend
//   State Close(lane, first, stride)    step s was at position first + s * stride
//   State Merge(a, b)
//   Finish(state, output)        `output` is a position in the kept loop
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/core/job.h"
#include "kernels/gpu/device/fold_shape.h"
#include "kernels/gpu/device/stored_tensor.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {

// kBytes is the width of the elements of a pack, or 0 for single elements of any width.
template <typename Op, int kBytes, typename Input = StoredTensor>
struct FoldKernel {
  using Word = typename Op::Word;
  using Term = typename Op::Term;
  using State = typename Op::State;
  static constexpr int kLanes = kChunkBytes / (kBytes == 0 ? kChunkBytes : kBytes);
  static constexpr int kDepth = FoldDepth(kLanes);

  // Calls visit(n, lane, term) for the elements of `count` packs, which are `step` apart in the
  // reduced walk from `first` on. It starts kDepth loads before it looks at one.
  template <typename Visit>
  TM_DEVICE void Read(typename Input::Cursor start, int64_t first, int step, int count,
                      Visit visit) const {
    int done = 0;
    if constexpr (kBytes == 0 && sizeof(Word) == 4 && std::is_same_v<Input, StoredTensor>) {
      // Along one axis there are no offsets to hold, which leaves room for twice the loads.
      TM_NO_UNROLL
      for (; shape.reduced.rank() == 1 && count - done >= 2 * kDepth;
           done += 2 * kDepth, first += 2 * kDepth * step) {
        Word words[2 * kDepth];
        Term terms[2 * kDepth];
        input.LoadEvery(start, shape.reduced.inner_stride(), first, step, words);
        op.template Prepare<0>(words, terms);
        TM_UNROLL
        for (int i = 0; i < 2 * kDepth; ++i) visit(done + i, 0, terms[i]);
      }
    }
    TM_NO_UNROLL
    for (; done < count; done += kDepth, first += kDepth * step) {
      const FirstFew valid{count - done};
      if constexpr (kBytes == 0) {
        Word words[kDepth];
        Term terms[kDepth];
        input.Load(start, shape.reduced, first, step, valid, words);
        op.template Prepare<0>(words, terms);
        TM_UNROLL
        for (int pack = 0; pack < kDepth; ++pack) {
          if (valid(pack)) visit(done + pack, 0, terms[pack]);
        }
      } else {
        int64_t offsets[kDepth];
        shape.reduced.Offsets(first, step, offsets);
        // Loading the first again is cheaper than a branch.
        TM_UNROLL
        for (int pack = 1; pack < kDepth; ++pack)
          offsets[pack] = valid(pack) ? offsets[pack] : offsets[0];
        Chunk<4> chunks[kDepth];
        input.template LoadPacks<kBytes>(start, offsets, chunks);
        TM_UNROLL
        for (int pack = 0; pack < kDepth; ++pack) {
          if (valid(pack)) ReadPack(chunks[pack], done + pack, visit);
        }
      }
    }
  }

  template <typename Visit>
  TM_DEVICE void ReadPack(const Chunk<4>& chunk, int pack, Visit visit) const {
    Word words[kLanes];
    Term terms[kLanes];
    TM_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) words[lane] = ElementOf<kBytes>(chunk, lane);
    op.template Prepare<kBytes>(words, terms);
    TM_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) visit(pack, lane, terms[lane]);
  }

  TM_DEVICE void Emit(const State& state, int64_t part, int64_t output) const {
    if (shape.parts == 1) return op.Finish(state, output);
    partials[part * shape.outputs + output] = state;
  }

  Op op;
  FoldShape shape;
  Input input;
  State* partials;
};

template <typename Op, int kBytes, typename Input>
struct FoldRows : FoldKernel<Op, kBytes, Input> {
  using Base = FoldKernel<Op, kBytes, Input>;
  using Base::kDepth;
  using Base::kLanes;
  using Base::op;
  using Base::shape;

  TM_DEVICE void operator()(int64_t block) const {
    int64_t slice = block;
    const int64_t first_thread = shape.blocks_per_slice.Split(slice) * kBlockThreads;
    const int64_t output = (first_thread + ThreadIndex()) >> team_bits;
    const int member = ThreadIndex() & (shape.team - 1);
    auto state = op.Close(op.Start(), 0, 0);
    if constexpr (kBytes == 0 || std::is_same_v<Input, StoredTensor>) {
      if (output < shape.outputs) state = ReadRow(output, slice, member);
    } else {
      if (output < shape.outputs) state = CoverRow(output, slice, member);
    }
    state = MergeTeam(state, shape.team,
                      [this](const auto& a, const auto& b) { return op.Merge(a, b); });
    if (member == 0 && output < shape.outputs) this->Emit(state, slice, output);
  }

  // Steps count from the slice's first pack, as it would lie in a row with no ragged head.
  TM_DEVICE typename Op::State ReadRow(int64_t output, int64_t slice, int member) const {
    constexpr bool kMayBeRagged = kBytes != 0;
    const auto row = this->input.At(shape.kept.Offset(output));
    const int64_t first_pack = slice * shape.slice_length;
    int head = 0;
    if constexpr (kMayBeRagged) {
      head = static_cast<int>(-reinterpret_cast<uintptr_t>(row) % kChunkBytes) / kBytes;
    }
    const int64_t packs_left = static_cast<uint64_t>(shape.length - head) / kLanes - first_pack;
    const auto packs = static_cast<int>(Smaller(packs_left, shape.slice_length));

    // The elements before the first pack and after the last are loaded now, and looked at later.
    const int heads = slice == 0 ? head : 0;
    const int tails =
        slice == shape.slices - 1 ? static_cast<int>(shape.length - head) & (kLanes - 1) : 0;
    const auto step_of = [&](int edge) {
      return edge < heads ? edge : edge - heads + head + packs * kLanes;
    };
    typename Op::Word word[1] = {};
    if constexpr (kMayBeRagged) {
      if (member < heads + tails) word[0] = LoadEdge(row, first_pack, step_of(member));
    }

    typename Op::Lane lane = op.Start();
    const int step = shape.team * kLanes;
    this->Read(row + head * kBytes, (first_pack + member) * kLanes, step,
               (packs - member + shape.team - 1) >> team_bits, [&](int n, int i, const auto& term) {
                 op.Add(lane, term, head + member * kLanes + n * step + i);
               });
    auto state = op.Close(lane, first_pack * kLanes, 1);
    if constexpr (kMayBeRagged) {
      if (member >= heads + tails) return state;
      lane = op.Start();
      TM_NO_UNROLL
      for (int edge = member; edge < heads + tails; edge += shape.team) {
        if (edge != member) word[0] = LoadEdge(row, first_pack, step_of(edge));
        typename Op::Term term[1];
        op.template Prepare<kBytes>(word, term);
        op.Add(lane, term[0], step_of(edge));
      }
      state = op.Merge(state, op.Close(lane, first_pack * kLanes, 1));
    }
    return state;
  }

  // For a formula, which gives whole packs only. The first and last reach into other rows, so the
  // last slice may have two more than its length.
  TM_DEVICE typename Op::State CoverRow(int64_t output, int64_t slice, int member) const {
    const auto start = static_cast<int>(shape.kept.Offset(output));
    const auto length = static_cast<uint32_t>(shape.length);
    const int before = start & (kLanes - 1);
    const auto first_pack = static_cast<int>(slice * shape.slice_length);
    const auto packs = static_cast<int>(slice < shape.slices - 1
                                            ? shape.slice_length
                                            : (before + length + kLanes - 1) / kLanes - first_pack);
    const int first = (first_pack + member) * kLanes;
    const int step = shape.team * kLanes;
    typename Op::Lane lane = op.Start();
    this->Read(start - before, first, step, (packs - member + shape.team - 1) >> team_bits,
               [&](int n, int i, const auto& term) {
                 const uint32_t position = first - before + n * step + i;
                 if (position < length) op.Add(lane, term, position);
               });
    return op.Close(lane, 0, 1);
  }

  TM_DEVICE static typename Op::Word LoadEdge(const char* row, int64_t first_pack, int step) {
    return LoadOne<typename Op::Word>(row + first_pack * kChunkBytes, kBytes, step);
  }

  int team_bits;
};

template <typename Op, int kBytes, typename Input>
struct FoldColumns : FoldKernel<Op, kBytes, Input> {
  using Base = FoldKernel<Op, kBytes, Input>;
  using Base::kDepth;
  using Base::kLanes;
  using Base::op;
  using Base::shape;
  using Lane = typename Op::Lane;

  TM_DEVICE void operator()(int64_t block) const {
    TM_SHARED Lane of_threads[kBlockThreads * kLanes];
    const auto width = static_cast<int>(shape.block_packs.value()) * kLanes;
    int64_t slice = block;
    const int64_t first_column = shape.blocks_per_slice.Split(slice) * width;
    const int64_t first_row = slice * shape.slice_length;
    int member = ThreadIndex();
    const int64_t column = first_column + shape.block_packs.Split(member) * kLanes;

    Lane lanes[kLanes];
    TM_UNROLL
    for (int i = 0; i < kLanes; ++i) lanes[i] = op.Start();
    if (member < shape.team && column < shape.columns) {
      const auto start = this->input.At(shape.kept.Offset(column));
      const auto rows = static_cast<int>(Smaller(shape.length - first_row, shape.slice_length));
      this->Read(start, first_row + member, shape.team,
                 by_team.Divide(rows - member + shape.team - 1),
                 [&](int n, int i, const auto& term) { op.Add(lanes[i], term, n); });
    }
    TM_UNROLL
    for (int i = 0; i < kLanes; ++i) of_threads[ThreadIndex() * kLanes + i] = lanes[i];
    SyncBlock();

    const auto columns = static_cast<int>(Smaller<int64_t>(shape.columns - first_column, width));
    TM_NO_UNROLL
    for (int i = ThreadIndex(); i < columns; i += kBlockThreads) {
      MergeColumn(of_threads + i, width, slice, first_column + i);
    }
  }

  TM_DEVICE void MergeColumn(const Lane* lanes, int width, int64_t slice, int64_t column) const {
    const int64_t fold = shape.fold.value();
    int64_t output = column;
    int64_t copy = 0;
    if (kLanes > 1 && fold > 1) {
      const int64_t channel = shape.channels.Split(output);
      copy = shape.fold.Split(output);
      output = output * shape.channels.value() + channel;
    }
    const int64_t first = slice * shape.slice_length * fold + copy;
    const int64_t stride = shape.team * fold;
    auto state = op.Close(lanes[0], first, stride);
    TM_UNROLL_BY_FOUR
    for (int member = 1; member < shape.team; ++member) {
      state = op.Merge(state, op.Close(lanes[member * width], first + member * fold, stride));
    }
    this->Emit(state, slice * fold + copy, output);
  }

  Divisor by_team;
};

template <typename Op>
struct FoldShort : FoldKernel<Op, 0> {
  using FoldKernel<Op, 0>::op;
  using FoldKernel<Op, 0>::shape;
  // Those whose loads are in flight together.
  static constexpr int kSteps = sizeof(typename Op::Word) == 4 ? 4 : 1;

  TM_DEVICE void operator()(int64_t block) const {
    const int first = static_cast<int>(block) * kShortOutputs * kBlockThreads + ThreadIndex();
    const FirstFew valid = ItemsInBlock<kShortOutputs>(block, shape.outputs);
    int offsets[kShortOutputs];
    TM_UNROLL
    for (int i = 0; i < kShortOutputs; ++i) offsets[i] = valid(i) ? first + i * kBlockThreads : 0;
    shape.kept.OffsetsAt(offsets, offsets);
    typename Op::Lane lanes[kShortOutputs];
    TM_UNROLL
    for (int i = 0; i < kShortOutputs; ++i) lanes[i] = op.Start();
    TM_NO_UNROLL
    for (int done = 0; done < shape.length; done += kSteps) {
      const FirstFew exists{static_cast<int>(shape.length) - done};
      int starts[kSteps];
      TM_UNROLL
      for (int step = 0; step < kSteps; ++step) starts[step] = done + step;
      shape.reduced.OffsetsAt(starts, starts);
      typename Op::Word words[kSteps * kShortOutputs] = {};
      WithWidth<typename Op::Word>(this->input.bytes, [&](auto bits) {
        const auto* elements = reinterpret_cast<const decltype(bits)*>(this->input.data);
        TM_UNROLL
        for (int i = 0; i < kSteps * kShortOutputs; ++i) {
          const int step = i / kShortOutputs;
          if (exists(step)) words[i] = elements[offsets[i % kShortOutputs] + starts[step]];
        }
      });
      typename Op::Term terms[kSteps * kShortOutputs];
      op.template Prepare<0>(words, terms);
      TM_UNROLL
      for (int i = 0; i < kSteps * kShortOutputs; ++i) {
        const int step = i / kShortOutputs;
        if (exists(step)) op.Add(lanes[i % kShortOutputs], terms[i], done + step);
      }
    }
    // Finish is long, so the lanes pass by one copy of it.
    TM_NO_UNROLL
    for (int done = 0; valid(done); ++done) {
      op.Finish(op.Close(lanes[0], 0, 1), first + done * kBlockThreads);
      TM_UNROLL
      for (int i = 0; i + 1 < kShortOutputs; ++i) lanes[i] = lanes[i + 1];
    }
  }
};

// It spends much of its time finishing, which more blocks hide.
template <typename Op>
inline constexpr int kResidentBlocks<FoldShort<Op>> = sizeof(typename Op::Lane) == 4 ? 6 : 4;

template <typename Op>
struct MergeParts {
  using State = typename Op::State;
  static constexpr int kDepth = 4;

  TM_DEVICE void operator()(int64_t block) const {
    const int team = 1 << team_bits;
    const int64_t output = ItemOfThread(block) >> team_bits;
    const int member = ThreadIndex() & (team - 1);
    const State nothing = op.Close(op.Start(), 0, 0);
    State state = nothing;
    TM_NO_UNROLL
    for (int64_t next = member; next < parts && output < outputs; next += kDepth * team) {
      State loaded[kDepth];
      TM_UNROLL
      for (int i = 0; i < kDepth; ++i) {
        const int64_t part = next + i * team;
        loaded[i] = part < parts ? partials[part * outputs + output] : nothing;
      }
      TM_UNROLL
      for (int i = 0; i < kDepth; ++i) state = op.Merge(state, loaded[i]);
    }
    state =
        MergeTeam(state, team, [this](const State& a, const State& b) { return op.Merge(a, b); });
    if (member == 0 && output < outputs) op.Finish(state, output);
  }

  Op op;
  const State* partials;
  int64_t parts;
  int64_t outputs;
  int team_bits;
};

// The tensor that a plan reduces.
struct FoldInput {
  template <typename Plan>
  FoldInput(const Plan& plan, const KernelArgs& args)
      : data(static_cast<const char*>(args.in[0])),
        element_bytes(ElementBytes(plan.input_type)),
        reduced(plan.reduced) {
    kept.rank = plan.kept.rank;
    std::copy_n(plan.kept.sizes, kMaxRank, kept.sizes);
    std::copy_n(plan.kept.strides[Plan::kInput], kMaxRank, kept.strides[0]);
  }

  const char* data;
  int element_bytes;
  Loop<1> kept{};
  Loop<1> reduced;
};

template <int kBytes, typename Op, typename Input>
void LaunchFoldKernel(const Op& op, const FoldShape& shape, const Input& input,
                      typename Op::State* partials, Launcher& launcher) {
  if (shape.lanes != FoldKernel<Op, kBytes, Input>::kLanes) return;
  const FoldKernel<Op, kBytes, Input> kernel{op, shape, input, partials};
  const int64_t blocks = shape.slices * shape.blocks_per_slice.value();
  if (shape.by_columns)
    return LaunchBlocks(launcher, blocks,
                        FoldColumns<Op, kBytes, Input>{kernel, Divisor(shape.team)});
  LaunchBlocks(launcher, blocks, FoldRows<Op, kBytes, Input>{kernel, BitsFor(shape.team)});
}

// kWidths are the values of kBytes that the shape may need.
template <int... kWidths, typename Op, typename Input>
void LaunchFold(const Op& op, const FoldShape& shape, const Input& input, Launcher& launcher) {
  auto* partials =
      shape.parts == 1 ? nullptr : launcher.Take<typename Op::State>(shape.parts * shape.outputs);
  (LaunchFoldKernel<kWidths>(op, shape, input, partials, launcher), ...);
  if (shape.parts > 1) {
    const int team_bits =
        BitsFor(std::min<int64_t>(DivideUp(shape.parts, MergeParts<Op>::kDepth), kBlockThreads));
    LaunchBlocks(launcher, DivideUp(shape.outputs << team_bits, kBlockThreads),
                 MergeParts<Op>{op, partials, shape.parts, shape.outputs, team_bits});
  }
}

// kPackedBytes are the element widths for which the op gets kernels that load packs.
template <int... kPackedBytes, typename Op>
const char* Fold(const Op& op, const FoldInput& input, Launcher& launcher) {
  const bool may_pack = ((input.element_bytes == kPackedBytes) || ...);
  const FoldShape shape = ShapeFold(
      {input.data, input.element_bytes, input.kept, input.reduced, Op::kMaxSteps, may_pack},
      launcher.resident_blocks());
  const StoredTensor stored{input.data, input.element_bytes};
  if (shape.is_short) {
    LaunchBlocks(launcher, DivideUp(shape.outputs, kShortOutputs * kBlockThreads),
                 FoldShort<Op>{{op, shape, stored, nullptr}});
    return "gpu.fold.short";
  }
  LaunchFold<0, kPackedBytes...>(op, shape, stored, launcher);
  if (shape.by_columns) return shape.lanes > 1 ? "gpu.fold.columns.packed" : "gpu.fold.columns";
  return shape.lanes > 1 ? "gpu.fold.rows.packed" : "gpu.fold.rows";
}

}  // namespace tensormill::gpu
