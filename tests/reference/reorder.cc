// Every move is done twice: to the elements, and to a tensor of their channel numbers. After that,
// the arithmetic is a loop over both.
#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "tests/reference/lines.h"
#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

using Layout = ReorderOp::Layout;

template <typename Option, typename Variant>
bool Is(const Variant& variant) {
  return std::holds_alternative<Option>(variant);
}

Tensor Sliced(const Tensor& x, const ReorderOp::Slice& slice) {
  const int64_t axis = Axis(slice.axis, x.rank());
  const int64_t size = x.shape()[axis];
  const bool forward = slice.step > 0;
  const int64_t low = forward ? 0 : -1;
  const int64_t high = forward ? size : size - 1;
  const auto bound = [&](std::optional<int64_t> given, int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + size : *given, low, high) : otherwise;
  };
  const int64_t start = bound(slice.start, forward ? low : high);
  const int64_t stop = bound(slice.stop, forward ? high : low);
  int64_t count = 0;
  for (Whole i = start; forward ? i < stop : i > stop; i += slice.step) ++count;
  return x.Slice(axis, start, count, slice.step);
}

int64_t BlockOf(Layout layout) {
  return layout == Layout::kNchw8c ? 8 : layout == Layout::kNchw16c ? 16 : 0;
}

// Blocked layouts are nchw once they are unblocked.
std::string_view LettersOf(Layout layout) {
  if (layout == Layout::kNhwc) return "nhwc";
  if (layout == Layout::kHwnc) return "hwnc";
  return layout == Layout::kHwcn ? "hwcn" : "nchw";
}

Tensor Unblocked(const Tensor& x, int64_t channels) {
  const Dims& s = x.shape();
  const Tensor padded = x.Permute({0, 1, 4, 2, 3}).Reshape({s[0], s[1] * s[4], s[2], s[3]});
  return channels == 0 ? padded : padded.Slice(1, 0, channels);
}

Tensor Blocked(const Tensor& x, int64_t block) {
  const Dims& s = x.shape();
  const int64_t blocks = (s[1] + block - 1) / block;
  const Tensor padded(x.dtype(), {s[0], blocks * block, s[2], s[3]});
  padded.Slice(1, 0, s[1]).Assign(x);
  return padded.Reshape({s[0], blocks, block, s[2], s[3]}).Permute({0, 1, 3, 4, 2});
}

// As ONNX's documentation of DepthToSpace and SpaceToDepth spells them out.
Tensor TradeBlocks(const ReorderOp::Blocks& blocks, const Tensor& x) {
  const auto [n, c, h, w] = std::array{x.shape()[0], x.shape()[1], x.shape()[2], x.shape()[3]};
  const int64_t b = blocks.size;
  const bool dcr = blocks.order == ReorderOp::Blocks::Order::kDcr;
  if (blocks.to_space) {
    const int64_t depth = c / (b * b);
    const Tensor moved = dcr ? x.Reshape({n, b, b, depth, h, w}).Permute({0, 3, 4, 1, 5, 2})
                             : x.Reshape({n, depth, b, b, h, w}).Permute({0, 1, 4, 2, 5, 3});
    return moved.Reshape({n, depth, h * b, w * b});
  }
  return x.Reshape({n, c, h / b, b, w / b, b})
      .Permute(dcr ? Dims{0, 3, 5, 1, 2, 4} : Dims{0, 1, 3, 5, 2, 4})
      .Reshape({n, c * b * b, h / b, w / b});
}

Tensor Arranged(const ReorderOp& op, Tensor x) {
  if (const auto* permute = std::get_if<ReorderOp::Permute>(&op.arrange)) {
    Dims axes = AxesOrAll(permute->axes, x.rank());
    if (permute->axes.empty()) std::ranges::reverse(axes);
    for (int64_t& axis : axes) axis = Axis(axis, x.rank());
    x = x.Permute(axes);
  } else if (const auto* change = std::get_if<ReorderOp::LayoutChange>(&op.arrange)) {
    Dims axes;
    for (const char letter : LettersOf(change->target)) {
      axes.push_back(LettersOf(change->source).find(letter));
    }
    x = x.Permute(axes);
    if (BlockOf(change->target) != 0) x = Blocked(x, BlockOf(change->target));
  } else if (const auto* blocks = std::get_if<ReorderOp::Blocks>(&op.arrange)) {
    x = TradeBlocks(*blocks, x);
  }
  Dims shape = op.reshape.value_or(x.shape());
  for (int64_t& size : shape) {
    if (size == -1) size = x.count() / -Product(shape);
  }
  return x.Reshape(shape);
}

// Each element's channel, from 1, so that padding is told apart by its 0.
Tensor ChannelNumbers(const Tensor& x, std::optional<int64_t> axis) {
  if (!axis) return Tensor::Fill(DType::kInt32, x.shape(), 1);
  Dims shape(x.rank(), 1);
  shape[*axis] = x.shape()[*axis];
  Tensor numbers(DType::kInt32, shape);
  for (int64_t i = 0; i < shape[*axis]; ++i) numbers.Set(i, i + 1);
  return numbers.Broadcast(x.shape());
}

DType ResultType(const ReorderOp& op, const std::vector<Tensor>& inputs) {
  if (op.dtype) return *op.dtype;
  if (op.accumulate) return inputs.back().dtype();
  if (Is<ReorderOp::Quantize>(op.arithmetic)) {
    return inputs.size() > 2 ? inputs[2].dtype() : DType::kUInt8;
  }
  const auto* affine = std::get_if<ReorderOp::Affine>(&op.arithmetic);
  if (affine != nullptr &&
      affine->scale.size() + affine->divisor.size() + affine->shift.size() > 0 &&
      !IsFloat(inputs[0].dtype()) && !op.cast.round_nearest && !op.cast.saturate) {
    return ElementBytes(inputs[0].dtype()) <= 2 ? DType::kFloat32 : DType::kFloat64;
  }
  return inputs[Is<ReorderOp::Dequantize>(op.arithmetic) ? 1 : 0].dtype();
}

// Element i of the result before its cast, with every operation rounded to Float.
template <typename Float>
Real Compute(const ReorderOp& op, const std::vector<Tensor>& inputs, Real element, int64_t channel,
             int64_t i) {
  auto x = static_cast<Float>(element);
  if (const auto* affine = std::get_if<ReorderOp::Affine>(&op.arithmetic)) {
    const auto pick = [channel](const std::vector<double>& list) {
      return static_cast<Float>(list[list.size() == 1 ? 0 : channel]);
    };
    if (!affine->scale.empty()) x *= pick(affine->scale);
    if (!affine->divisor.empty()) x /= pick(affine->divisor);
    if (!affine->shift.empty()) x += pick(affine->shift);
  } else if (!Is<std::monostate>(op.arithmetic)) {
    const auto pick = [channel](const Tensor& list) {
      return static_cast<Float>(list.Get(list.count() == 1 ? 0 : channel));
    };
    const Float scale = pick(inputs[1]);
    const Float zero_point = inputs.size() > (op.accumulate ? 3 : 2) ? pick(inputs[2]) : 0;
    if (Is<ReorderOp::Dequantize>(op.arithmetic)) {
      x = (x - zero_point) * scale;
    } else {
      x = std::isnan(x / scale) ? zero_point : std::rint(x / scale) + zero_point;
    }
  }
  if (op.accumulate) {
    x += static_cast<Float>(*op.accumulate) * static_cast<Float>(inputs.back().Get(i));
  }
  return x;
}

uint64_t CastReal(const ReorderOp& op, DType to, Real value) {
  return Encode(to, op.cast.round_nearest && IsInteger(to) ? std::rint(value) : value);
}

uint64_t Cast(const ReorderOp& op, DType from, DType to, uint64_t bits) {
  if (from == to) return bits;
  if (IsFloat(from) || IsFloat(to) || op.cast.saturate) return CastReal(op, to, Decode(from, bits));
  return EncodeWrapped(to, DecodeWhole(from, bits));
}

bool NeedsFloat64(DType type) {
  return type == DType::kFloat64 || (IsInteger(type) && ElementBytes(type) >= 4);
}

}  // namespace

Expected Reorder(const ReorderOp& op, const std::vector<Tensor>& inputs) {
  Tensor x = inputs[0];
  for (const ReorderOp::Slice& slice : op.slices) x = Sliced(x, slice);
  for (const int64_t axis : op.flip) x = x.Flip(Axis(axis, x.rank()));
  std::optional<int64_t> channel_axis;
  if (op.channel_axis) channel_axis = Axis(*op.channel_axis, x.rank());
  if (const auto* change = std::get_if<ReorderOp::LayoutChange>(&op.arrange)) {
    if (BlockOf(change->source) != 0) x = Unblocked(x, change->channels);
    if (!channel_axis) channel_axis = LettersOf(change->source).find('c');
  }

  const Tensor moved = Arranged(op, x);
  const DType type = ResultType(op, inputs);
  Tensor result(type, moved.shape());
  const int64_t count = result.count();
  if (Is<std::monostate>(op.arithmetic) && !op.accumulate) {
    for (int64_t i = 0; i < count; ++i) result.SetBits(i, Cast(op, x.dtype(), type, moved.Bits(i)));
    return Expected::Exactly(result);
  }

  const Tensor channels = Arranged(op, ChannelNumbers(x, channel_axis));
  const auto compute =
      NeedsFloat64(x.dtype()) || NeedsFloat64(type) ? Compute<double> : Compute<float>;
  for (int64_t i = 0; i < count; ++i) {
    if (channels.Bits(i) == 0) continue;
    const Real value = compute(op, inputs, moved.Get(i), channels.Bits(i) - 1, i);
    result.SetBits(i, CastReal(op, type, value));
  }
  return Expected::Exactly(result);
}

}  // namespace tensormill::reference
