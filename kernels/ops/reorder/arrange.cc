#include "kernels/ops/reorder/arrange.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "kernels/core/status_macros.h"

namespace tensormill::plan {
namespace {

using Layout = ReorderOp::Layout;

void ApplySlice(const ReorderOp::Slice& slice, int axis, Value& view) {
  const int64_t size = view.shape()[axis];
  const bool backward = slice.step < 0;
  const int64_t lowest = backward ? -1 : 0;
  const int64_t highest = backward ? size - 1 : size;
  const auto position = [&](int64_t given) {
    return std::clamp(given < 0 ? given + size : given, lowest, highest);
  };
  const int64_t start = slice.start ? position(*slice.start) : (backward ? highest : lowest);
  const int64_t stop = slice.stop ? position(*slice.stop) : (backward ? lowest : highest);
  const int64_t distance = backward ? start - stop : stop - start;
  const int64_t count = distance <= 0 ? 0 : std::abs((distance - 1) / slice.step) + 1;
  if (count > 0) view.start = view.Shifted(start * view.strides[axis]);
  view.type.shape[axis] = count;
  view.strides[axis] = count > 1 ? view.strides[axis] * slice.step : 0;
}

absl::StatusOr<Value> SliceAndFlip(const ReorderOp& op, Value view) {
  Dims sliced;
  for (const ReorderOp::Slice& slice : op.slices) sliced.push_back(slice.axis);
  TM_RETURN_IF_ERROR(CheckAxes(sliced, view.rank(), "slices along").status());
  for (const ReorderOp::Slice& slice : op.slices) {
    ApplySlice(slice, *CheckAxis(slice.axis, view.rank(), "axis"), view);
  }
  TM_ASSIGN_OR_RETURN(const AxisSet flipped, CheckAxes(op.flip, view.rank(), "flip"));
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (flipped[axis]) ApplySlice({.step = -1}, axis, view);
  }
  return view;
}

void AddPiece(Piece piece, Arrangement& result) {
  const auto is_empty = [](const Axis<3>& axis) { return axis.size == 0; };
  if (std::none_of(piece.axes.begin(), piece.axes.end(), is_empty)) {
    result.pieces.push_back(std::move(piece));
  }
}

// Makes the whole result one piece: `axes` (source and channel strides), taken in `order`.
void AddInOrder(const Axes<2>& axes, const Dims& order, Arrangement& result) {
  Piece piece;
  piece.axes.resize(order.size());
  result.shape.resize(order.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    const Axis<2>& axis = axes[order[i]];
    piece.axes[i] = {axis.size, {axis.strides[0], stride, axis.strides[1]}};
    result.shape[i] = axis.size;
    stride *= axis.size;
  }
  AddPiece(std::move(piece), result);
}

absl::StatusOr<Dims> AxisOrder(const ReorderOp::Permute* permute, int rank) {
  Dims order(rank);
  for (int i = 0; i < rank; ++i) order[i] = permute != nullptr ? rank - 1 - i : i;
  if (permute == nullptr || permute->axes.empty()) return order;
  if (permute->axes.size() != order.size()) {
    return Invalid("permutation is ", ToString(permute->axes), ", expected ", rank, " axes");
  }
  TM_RETURN_IF_ERROR(CheckAxes(permute->axes, rank, "permutation").status());
  for (int i = 0; i < rank; ++i) order[i] = *CheckAxis(permute->axes[i], rank, "axis");
  return order;
}

// Replaces axes[at] with several, outermost first.
void Split(Axes<2>& axes, int at, std::initializer_list<int64_t> sizes) {
  Axis<2> part = axes[at];
  axes.erase(axes.begin() + at);
  for (auto size = std::rbegin(sizes); size != std::rend(sizes); ++size) {
    part.size = *size;
    axes.insert(axes.begin() + at, part);
    for (int64_t& stride : part.strides) stride *= *size;
  }
}

absl::Status TradeBlocks(const ReorderOp::Blocks& blocks, Axes<2> axes, Arrangement& result) {
  const Dims& shape = result.source.shape();
  const int64_t b = blocks.size;
  constexpr int64_t kMaxSize = 1 << 20;
  if (b < 1 || b > kMaxSize) return Invalid("block size is ", b, ", outside [1, ", kMaxSize, "]");
  if (shape.size() != 4) {
    return Invalid("the input has shape ", ToString(shape), ", expected 4 axes (n, c, h, w)");
  }
  const auto [n, c, h, w] = std::array{shape[0], shape[1], shape[2], shape[3]};
  if (blocks.to_space && c % (b * b) != 0) {
    return Invalid("the input has ", c, " channels, expected a multiple of ", b * b);
  }
  if (!blocks.to_space && (h % b != 0 || w % b != 0)) {
    return Invalid("the input is ", h, " by ", w, ", expected multiples of ", b);
  }
  // An axis of size 0 is a multiple of any block, so the others can outgrow every limit.
  if (result.source.empty()) TM_RETURN_IF_ERROR(CheckType({DType::kUInt8, {n, c, h, w, b, b}}));

  const bool dcr = blocks.order == ReorderOp::Blocks::Order::kDcr;
  if (blocks.to_space) {
    const int64_t depth = c / (b * b);
    dcr ? Split(axes, 1, {b, b, depth}) : Split(axes, 1, {depth, b, b});
    AddInOrder(axes, dcr ? Dims{0, 3, 4, 1, 5, 2} : Dims{0, 1, 4, 2, 5, 3}, result);
    result.shape = {n, depth, h * b, w * b};
  } else {
    Split(axes, 3, {w / b, b});
    Split(axes, 2, {h / b, b});
    AddInOrder(axes, dcr ? Dims{0, 3, 5, 1, 2, 4} : Dims{0, 1, 3, 5, 2, 4}, result);
    result.shape = {n, c * b * b, h / b, w / b};
  }
  return absl::OkStatus();
}

// A named layout. A plain one counts as having blocks of one channel.
struct Image {
  std::string_view order;
  int64_t block;

  static Image Of(Layout layout) {
    switch (layout) {
      case Layout::kNchw:
        return {"nchw", 1};
      case Layout::kNhwc:
        return {"nhwc", 1};
      case Layout::kHwnc:
        return {"hwnc", 1};
      case Layout::kHwcn:
        return {"hwcn", 1};
      case Layout::kNchw8c:
        return {"nchw", 8};
      case Layout::kNchw16c:
        return {"nchw", 16};
    }
    __builtin_unreachable();
  }

  int rank() const { return block == 1 ? 4 : 5; }
  int axis(char name) const { return static_cast<int>(order.find(name)); }
  // How far channel `channel` lies from channel 0.
  int64_t ChannelOffset(const Dims& strides, int64_t channel) const {
    return channel / block * strides[axis('c')] + channel % block * strides.back();
  }
};

absl::StatusOr<int64_t> CountChannels(const ReorderOp::LayoutChange& change, const Dims& shape) {
  const Image from = Image::Of(change.source);
  if (static_cast<int>(shape.size()) != from.rank() ||
      (from.block > 1 && shape.back() != from.block)) {
    return Invalid("the input has shape ", ToString(shape), ", expected ", from.rank(), " axes",
                   from.block > 1 ? absl::StrCat(", the last of size ", from.block) : "",
                   " for the source layout");
  }
  const int64_t most = shape[from.axis('c')] * from.block;
  const int64_t least = std::max<int64_t>(most - from.block + 1, 0);
  if (change.channels == 0) return most;
  if (change.channels < least || change.channels > most) {
    return Invalid("channels is ", change.channels, ", outside [", least, ", ", most,
                   "] for shape ", ToString(shape));
  }
  return change.channels;
}

absl::Status ChangeLayout(const ReorderOp::LayoutChange& change, std::optional<int> channel_axis,
                          Arrangement& result) {
  const Value& x = result.source;
  const Image from = Image::Of(change.source);
  const Image to = Image::Of(change.target);
  TM_ASSIGN_OR_RETURN(const int64_t channels, CountChannels(change, x.shape()));
  const int along = channel_axis.value_or(from.axis('c'));
  if (from.block > 1 && along != from.axis('c')) {
    return Invalid("channel_axis is ", along, ", expected 1 or none for a blocked source");
  }
  const int64_t per_channel = along == from.axis('c') ? 1 : 0;
  result.channels = per_channel != 0 ? channels : x.shape()[along];

  result.shape.assign(to.rank(), to.block);
  for (const char name : {'n', 'h', 'w'}) result.shape[to.axis(name)] = x.shape()[from.axis(name)];
  result.shape[to.axis('c')] = (channels + to.block - 1) / to.block;
  TM_RETURN_IF_ERROR(CheckType({x.dtype(), result.shape}));
  if (x.empty()) return absl::OkStatus();
  const Dims strides = DenseStrides(result.shape);

  Axes<3> pixels;
  for (const char name : {'n', 'h', 'w'}) {
    const int axis = from.axis(name);
    pixels.push_back(
        {x.shape()[axis], {x.strides[axis], strides[to.axis(name)], axis == along ? 1 : 0}});
  }
  const auto at = [&](int64_t channel) {
    return std::array{from.ChannelOffset(x.strides, channel), to.ChannelOffset(strides, channel),
                      channel * per_channel};
  };
  const auto box = [&](int64_t first, const Axes<3>& channel_axes) {
    Piece piece{pixels, at(first)};
    piece.axes.insert(piece.axes.end(), channel_axes.begin(), channel_axes.end());
    return piece;
  };

  // Whole large blocks, then whole small ones, then single channels.
  const int64_t large = std::max(from.block, to.block);
  const int64_t small = std::min(from.block, to.block);
  AddPiece(box(0, {{channels / large, at(large)}, {large / small, at(small)}, {small, at(1)}}),
           result);
  AddPiece(box(channels / large * large, {{channels % large / small, at(small)}, {small, at(1)}}),
           result);
  AddPiece(box(channels / small * small, {{channels % small, at(1)}}), result);
  if (channels % to.block != 0) {
    result.padding = box(channels, {{to.block - channels % to.block, at(1)}});
  }
  return absl::OkStatus();
}

absl::StatusOr<Dims> Reshaped(const Dims& from, Dims shape) {
  if (shape.size() > kMaxRank) {
    return Invalid("reshape has ", shape.size(), " axes, expected at most ", kMaxRank);
  }
  const auto refusal = [&, asked = shape] {
    return Invalid("reshape is ", ToString(asked), ", expected a shape for the ", Product(from),
                   " elements of ", ToString(from), ", with at most one -1");
  };
  const auto rest = std::find(shape.begin(), shape.end(), -1);
  if (rest != shape.end()) *rest = 1;
  if (!CheckType({DType::kUInt8, shape}).ok()) return refusal();
  if (rest != shape.end()) {
    if (Product(shape) == 0) return refusal();
    *rest = Product(from) / Product(shape);
  }
  if (Product(shape) != Product(from)) return refusal();
  return shape;
}

}  // namespace

absl::StatusOr<Arrangement> Arrange(const ReorderOp& op, const Value& x) {
  Arrangement result;
  TM_ASSIGN_OR_RETURN(result.source, SliceAndFlip(op, x));
  std::optional<int> channel_axis;
  Dims channel_strides(x.rank(), 0);
  if (op.channel_axis) {
    TM_ASSIGN_OR_RETURN(channel_axis, CheckAxis(*op.channel_axis, x.rank(), "channel_axis"));
    channel_strides[*channel_axis] = 1;
    result.channels = result.source.shape()[*channel_axis];
  }

  const Axes<2> axes = Zip(result.source.shape(), result.source.strides, channel_strides);
  if (const auto* change = std::get_if<ReorderOp::LayoutChange>(&op.arrange)) {
    TM_RETURN_IF_ERROR(ChangeLayout(*change, channel_axis, result));
  } else if (const auto* blocks = std::get_if<ReorderOp::Blocks>(&op.arrange)) {
    TM_RETURN_IF_ERROR(TradeBlocks(*blocks, axes, result));
  } else {
    TM_ASSIGN_OR_RETURN(const Dims order,
                        AxisOrder(std::get_if<ReorderOp::Permute>(&op.arrange), x.rank()));
    AddInOrder(axes, order, result);
  }
  if (op.reshape) {
    TM_ASSIGN_OR_RETURN(result.shape, Reshaped(result.shape, *op.reshape));
  }
  return result;
}

}  // namespace tensormill::plan
