#include "server/doors/frigate/step_writer.h"

#include <algorithm>
#include <memory>

namespace tensormill::frigate {

StepWriter::Name StepWriter::Number(double value) {
  Input& input = constants_.emplace_back();
  input.type.emplace().dtype = DType::kFloat32;
  input.source = Fill{value};
  return input.name = NewName();
}

StepWriter::Name StepWriter::Constant(Dims shape, const std::vector<float>& values) {
  absl::StatusOr<Block> block = pool_.Take(static_cast<int64_t>(values.size() * sizeof(float)));
  status_.Update(block.status());
  if (!block.ok()) return NewName();
  std::ranges::copy(values, reinterpret_cast<float*>(block->data()));
  constants_.push_back({.name = NewName(),
                        .type = TensorType{DType::kFloat32, std::move(shape)},
                        .source = std::make_shared<const Block>(*std::move(block))});
  return constants_.back().name;
}

StepWriter::Name StepWriter::Map(MapKind kind, Name a, Name b) {
  return Add(MapOp{.kind = kind}, {std::move(a), std::move(b)});
}

StepWriter::Name StepWriter::Reduce(ReduceKind kind, Name x, int64_t axis) {
  return Add(ReduceOp{.kind = kind, .axes = {axis}}, {std::move(x)});
}

StepWriter::Name StepWriter::Cast(Name x, DType dtype) {
  return Add(ReorderOp{.dtype = dtype}, {std::move(x)});
}

StepWriter::Name StepWriter::Reshape(Name x, Dims shape) {
  return Add(ReorderOp{.reshape = std::move(shape)}, {std::move(x)});
}

StepWriter::Name StepWriter::Permute(Name x, Dims axes) {
  return Add(ReorderOp{.arrange = ReorderOp::Permute{std::move(axes)}}, {std::move(x)});
}

StepWriter::Name StepWriter::Slice(Name x, int64_t start, std::optional<int64_t> stop) {
  return Add(ReorderOp{.slices = {{.start = start, .stop = stop}}}, {std::move(x)});
}

StepWriter::Name StepWriter::Row(Name x, int64_t row) {
  return Add(ReorderOp{.slices = {{.start = row, .stop = row + 1}}, .reshape = Dims{-1}},
             {std::move(x)});
}

}  // namespace tensormill::frigate
