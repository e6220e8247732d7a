#include "kernels/plan/buffers.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/core/status_macros.h"
#include "kernels/ops/decode/unread.h"
#include "kernels/ops/fused/fuse.h"

namespace tensormill::plan {
namespace {

constexpr int64_t kScratchAlignment = 256;  // keeps a GPU's widest loads aligned

template <typename KernelType, typename Visit>
void ForEachOperand(KernelType& kernel, Visit visit) {
  for (auto& operand : kernel.in) {
    if (operand.buffer >= 0) visit(operand);
  }
  for (auto& operand : kernel.out) {
    if (operand.buffer >= 0) visit(operand);
  }
}

class Assigner {
 public:
  Assigner(Program& program, std::span<const ProgramInput> inputs,
           std::span<const ProgramOutput> outputs)
      : program_(program), inputs_(inputs), outputs_(outputs), dropped_(program.kernels.size()) {}

  // Locate kernels stay, so that a bad index is reported whether or not its result is asked for.
  void DropUnneededKernels() {
    std::vector<bool> needed(program_.buffers.size());
    for (const Program::Output& output : program_.outputs) needed[output.buffer] = true;
    for (int k = kernel_count(); k-- > 0;) {
      Kernel& kernel = program_.kernels[k];
      if (kernel.kind != KernelKind::kLocate) {
        dropped_[k] = true;
        for (Operand& out : kernel.out) {
          if (out.buffer >= 0 && !needed[out.buffer]) out = {};
          if (out.buffer >= 0) dropped_[k] = false;
        }
      }
      if (!dropped_[k]) ForEachOperand(kernel, [&](Operand& used) { needed[used.buffer] = true; });
    }
  }

  void Fuse(std::span<const int> protective_copies) {
    FuseKernels(program_, protective_copies, dropped_);
  }

  void DropCopyIfUnneeded(int copy) {
    if (dropped_[copy]) return;
    const int source = program_.kernels[copy].in[0].buffer;
    const int target = program_.kernels[copy].out[0].buffer;
    const auto is_source = [source](int buffer) { return buffer == source; };
    if (OutputOf(source) >= 0 || IsTouchedAfter(copy, is_source)) return;
    if (source <= program_.scratch_buffer) {
      if (!MayChangeInput(source, target, copy)) return;
      program_.buffers[source].use = BufferUse::kInPlace;
      first_in_place_ = std::min(first_in_place_, copy + 1);
    }
    dropped_[copy] = true;
    for (Kernel& kernel : program_.kernels) {
      ForEachOperand(kernel, [&](Operand& operand) {
        if (operand.buffer == target) operand.buffer = source;
      });
    }
    if (const int output = OutputOf(target); output >= 0) program_.outputs[output].buffer = source;
  }

  // The scatter after a copy that has to stay reads the old values itself.
  void MoveCopyIntoScatter(int copy) {
    if (dropped_[copy] || dropped_[copy + 1]) return;
    program_.kernels[copy + 1].in[2] = program_.kernels[copy].in[0];
    dropped_[copy] = true;
  }

  // The one kernel that reads a Locate's slots checks the indices itself, unless it could change
  // a resident tensor or those indices before it had seen them all.
  void MoveLocateIntoReader(Program::IndexSource& source) {
    const Kernel& locate = program_.kernels[source.kernel];
    const auto is_slots = [&](int buffer) { return buffer == locate.out[0].buffer; };
    // It is in the same step, after the copies that the step needs.
    int k = source.kernel + 1;
    while (k < kernel_count() && program_.kernels[k].kind == KernelKind::kReorder) ++k;
    if (k >= std::min(kernel_count(), first_in_place_) || dropped_[k]) return;
    Kernel& reader = program_.kernels[k];
    if (!is_slots(reader.in[0].buffer) || IsTouchedAfter(k, is_slots) ||
        reader.out[0].buffer == locate.in[0].buffer) {
      return;
    }
    *SlotSourceOf(reader) = {.locates = true, .locate = locate.plan.locate};
    reader.in[0] = locate.in[0];
    dropped_[source.kernel] = true;
    source.kernel = k;
  }

  // Tells a Decode what its one reader cuts off.
  void NarrowDecode(int k) {
    Kernel& decode = program_.kernels[k];
    if (dropped_[k] || decode.kind != KernelKind::kDecode) return;
    const auto is_picture = [&](int buffer) { return buffer == decode.out[0].buffer; };
    if (OutputOf(decode.out[0].buffer) >= 0 || k + 1 == kernel_count() || dropped_[k + 1]) return;
    const Kernel& reader = program_.kernels[k + 1];
    if (reader.kind == KernelKind::kImage && is_picture(reader.in[0].buffer) &&
        reader.in[1].buffer < 0 && !IsTouchedAfter(k + 1, is_picture)) {
      decode.plan.decode.unread_columns = UnreadColumns(decode.plan.decode, reader.plan.image);
    }
  }

  void RemoveDroppedKernels() {
    int kept = 0;
    auto source = program_.index_sources.begin();
    auto fusion = program_.fusions.begin();
    program_.commit_kernel = -1;
    for (int k = 0; k < static_cast<int>(dropped_.size()); ++k) {
      if (dropped_[k]) continue;
      if (k == first_in_place_) program_.commit_kernel = kept;
      if (LocatePlanOf(program_.kernels[k]) != nullptr) (source++)->kernel = kept;
      if (fusion != program_.fusions.end() && fusion->kernel == k) (fusion++)->kernel = kept;
      program_.kernel_steps[kept] = program_.kernel_steps[k];
      program_.kernels[kept++] = program_.kernels[k];
    }
    program_.kernels.resize(kept);
    program_.kernel_steps.resize(kept);
    if (program_.commit_kernel < 0) program_.commit_kernel = kept;
  }

  absl::Status PlaceTemporaries() {
    const int scratch = program_.scratch_buffer;
    const std::vector<Buffer> drafted = program_.buffers;
    program_.buffers.resize(scratch + 1);
    std::vector<Operand> homes(drafted.size());
    for (int buffer = 0; buffer <= scratch; ++buffer) homes[buffer] = {buffer, 0};
    for (Program::Output& output : program_.outputs) {
      if (output.buffer <= scratch) continue;
      homes[output.buffer] = {static_cast<int>(program_.buffers.size()), 0};
      program_.buffers.push_back({.bytes = output.type.bytes(), .use = BufferUse::kOutput});
      output.buffer = homes[output.buffer].buffer;
    }

    std::vector<int> last_use(drafted.size());
    for (int k = 0; k < kernel_count(); ++k) {
      ForEachOperand(program_.kernels[k], [&](Operand& operand) { last_use[operand.buffer] = k; });
    }
    bool too_large = false;
    for (int k = 0; k < kernel_count(); ++k) {
      std::erase_if(blocks_, [k](const Block& block) { return block.last_use < k; });
      ForEachOperand(program_.kernels[k], [&](Operand& operand) {
        Operand& home = homes[operand.buffer];
        if (home.buffer < 0 && !too_large) {
          home = {scratch, TakeScratch(drafted[operand.buffer].bytes, last_use[operand.buffer])};
          too_large = program_.buffers[scratch].bytes > kMaxTensorBytes;
        }
        if (too_large) return;
        operand = {home.buffer, home.offset_bytes + operand.offset_bytes};
        BufferUse& use = program_.buffers[home.buffer].use;
        if (use == BufferUse::kUnused) {
          use = home.buffer == scratch ? BufferUse::kScratch : BufferUse::kInput;
        }
      });
    }
    if (too_large) return Invalid("the steps' intermediates overflow, expected at most 2^56 bytes");
    return absl::OkStatus();
  }

 private:
  struct Block {
    int64_t begin;
    int64_t end;
    int last_use;
  };

  int kernel_count() const { return static_cast<int>(program_.kernels.size()); }

  int OutputOf(int buffer) const {
    for (size_t i = 0; i < program_.outputs.size(); ++i) {
      if (program_.outputs[i].buffer == buffer) return static_cast<int>(i);
    }
    return -1;
  }

  template <typename Test>
  bool IsTouchedAfter(int kernel, Test is_wanted_buffer) const {
    bool touched = false;
    for (int k = kernel + 1; k < kernel_count(); ++k) {
      if (dropped_[k]) continue;
      ForEachOperand(program_.kernels[k],
                     [&](const Operand& operand) { touched |= is_wanted_buffer(operand.buffer); });
    }
    return touched;
  }

  // A request that fails must change nothing, so once an input changes, nothing may fail.
  bool MayChangeInput(int input, int target, int copy) const {
    const int output = OutputOf(target);
    if (output < 0 || outputs_.empty() || outputs_[output].replaces_input != input) return false;
    const auto is_unreliable_input = [this](int buffer) {
      return buffer < program_.constants_buffer && inputs_[buffer].unreliable;
    };
    return (program_.index_sources.empty() || program_.index_sources.back().kernel < copy) &&
           std::none_of(outputs_.begin(), outputs_.end(),
                        [](const ProgramOutput& other) { return other.unreliable; }) &&
           !IsTouchedAfter(copy, is_unreliable_input);
  }

  // The first gap that fits.
  int64_t TakeScratch(int64_t bytes, int last_use) {
    const int64_t size = (bytes + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
    int64_t begin = 0;
    auto next = blocks_.begin();
    for (; next != blocks_.end() && next->begin - begin < size; ++next) begin = next->end;
    blocks_.insert(next, {begin, begin + size, last_use});
    int64_t& total = program_.buffers[program_.scratch_buffer].bytes;
    total = std::max(total, begin + size);
    return begin;
  }

  Program& program_;
  std::span<const ProgramInput> inputs_;
  std::span<const ProgramOutput> outputs_;
  std::vector<bool> dropped_;
  int first_in_place_ = INT32_MAX;
  std::vector<Block> blocks_;  // of scratch memory in use, by address
};

absl::StatusOr<Program> Assign(Draft draft, bool fuses, std::span<const ProgramInput> inputs,
                               std::span<const ProgramOutput> outputs) {
  Assigner assigner(draft.program, inputs, outputs);
  assigner.DropUnneededKernels();
  if (fuses) assigner.Fuse(draft.protective_copies);
  for (const int copy : draft.protective_copies) assigner.DropCopyIfUnneeded(copy);
  for (const int copy : draft.protective_copies) assigner.MoveCopyIntoScatter(copy);
  for (auto& source : draft.program.index_sources) assigner.MoveLocateIntoReader(source);
  for (int k = 0; k < std::ssize(draft.program.kernels); ++k) assigner.NarrowDecode(k);
  assigner.RemoveDroppedKernels();
  TM_RETURN_IF_ERROR(assigner.PlaceTemporaries());
  return std::move(draft.program);
}

}  // namespace

absl::StatusOr<Program> AssignBuffers(Draft draft, std::span<const ProgramInput> inputs,
                                      std::span<const ProgramOutput> outputs) {
  if (draft.program.kernels.size() < 2) return Assign(std::move(draft), false, inputs, outputs);
  TM_ASSIGN_OR_RETURN(Program fused, Assign(draft, true, inputs, outputs));
  // A fused kernel needs all its inputs at once, which its steps may have needed one by one.
  constexpr int64_t kSlackBytes = 1 << 20;
  const int64_t bytes = fused.buffers[fused.scratch_buffer].bytes;
  if (bytes <= kSlackBytes) return fused;
  absl::StatusOr<Program> apart = Assign(std::move(draft), false, inputs, outputs);
  if (apart.ok() && apart->buffers[apart->scratch_buffer].bytes + kSlackBytes < bytes) return apart;
  return fused;
}

}  // namespace tensormill::plan
