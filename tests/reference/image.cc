#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

using Format = ImageOp::Format;
using Color = std::array<Real, 3>;
// Pixels of the frame with their weights. None means padding.
using Weights = std::vector<std::pair<int64_t, Real>>;

constexpr Real kToleranceLevels = 0.002;

struct Span {
  int64_t start;
  int64_t length;
  int64_t size;  // once resized
  int64_t frame_size;
};

Weights WeightsOf(const Span& span, int64_t whole_size, int64_t pixel, Filter filter) {
  const int64_t i = pixel - (whole_size - span.size) / 2;
  if (i < 0 || i >= span.size) return {};
  const int64_t centre = span.start + (2 * i + 1) * span.length / (2 * span.size);
  const int64_t low = std::max<int64_t>(span.start, 0);
  const int64_t high = std::min(span.start + span.length, span.frame_size) - 1;
  if (centre < low || centre > high) return {};
  if (filter == Filter::kNearest) return {{centre, 1}};
  const auto place = [&](Real at) { return span.start + at * span.length / span.size; };
  if (filter == Filter::kBilinear) {
    const Real at = place(i + 0.5L) - 0.5L;
    const auto left = static_cast<int64_t>(std::floor(at));
    return {{std::clamp(left, low, high), left + 1 - at},
            {std::clamp(left + 1, low, high), at - left}};
  }
  Weights weights;
  Real total = 0;
  for (auto x = std::max(low, static_cast<int64_t>(place(i))); x <= high && x < place(i + 1); ++x) {
    weights.emplace_back(x, std::min<Real>(x + 1, place(i + 1)) - std::max<Real>(x, place(i)));
    total += weights.back().second;
  }
  for (auto& weight : weights) weight.second /= total;
  return weights;
}

class Frames {
 public:
  Frames(const ImageOp& op, const Tensor& given) : op_(op), bytes_(given.Dense()) {
    const bool packed = op.source == Format::kRgb || op.source == Format::kBgr;
    const Dims shape = given.rank() == (packed ? 4 : 3) ? given.shape() : Join({1}, given.shape());
    count = shape[0];
    rows = is_yuv() ? shape[1] * 2 / 3 : shape[1];
    pitch = shape[2];
    frame_bytes_ = Product(Part(shape, 1, std::ssize(shape)));
  }

  bool is_yuv() const { return op_.source == Format::kI420 || op_.source == Format::kNv12; }

  // Red, green and blue, or Y, U and V.
  Color At(int64_t frame, int64_t x, int64_t y) const {
    const auto byte = [&](int64_t i) { return bytes_.Get(frame * frame_bytes_ + i); };
    const int64_t pixel = y * pitch + x;
    const int64_t block = y / 2 * (pitch / 2) + x / 2;
    const int64_t area = rows * pitch;
    switch (op_.source) {
      case Format::kRgb:
        return {byte(3 * pixel), byte(3 * pixel + 1), byte(3 * pixel + 2)};
      case Format::kBgr:
        return {byte(3 * pixel + 2), byte(3 * pixel + 1), byte(3 * pixel)};
      case Format::kGray:
        return {byte(pixel), byte(pixel), byte(pixel)};
      case Format::kI420:
        return {byte(pixel), byte(area + block), byte(area + (rows + 1) / 2 * (pitch / 2) + block)};
      default:
        return {byte(pixel), byte(area + 2 * block), byte(area + 2 * block + 1)};
    }
  }

  Color Blend(int64_t frame, const Weights& across, const Weights& down) const {
    Color total{};
    for (const auto& [y, row_weight] : down) {
      for (const auto& [x, weight] : across) {
        const Color color = At(frame, x, y);
        for (int c = 0; c < 3; ++c) total[c] += color[c] * weight * row_weight;
      }
    }
    return total;
  }

  Color Convert(Color color, Format target) const {
    const Real kr = op_.matrix == ImageOp::Matrix::kBt601 ? 0.299L : 0.2126L;
    const Real kb = op_.matrix == ImageOp::Matrix::kBt601 ? 0.114L : 0.0722L;
    if (is_yuv()) {
      const Real luma = op_.full_range ? color[0] : (color[0] - 16) * 255 / 219;
      const Real swing = op_.full_range ? 2 : 255.0L / 112;
      const Real red = luma + (color[2] - 128) * swing * (1 - kr);
      const Real blue = luma + (color[1] - 128) * swing * (1 - kb);
      color = {red, (luma - kr * red - kb * blue) / (1 - kr - kb), blue};
    }
    if (target == Format::kGray)
      color[0] = kr * color[0] + (1 - kr - kb) * color[1] + kb * color[2];
    if (target == Format::kBgr) std::swap(color[0], color[2]);
    for (Real& level : color) level = std::clamp<Real>(level, 0, 255);
    return color;
  }

  int64_t count;
  int64_t rows;
  int64_t pitch;

 private:
  const ImageOp& op_;
  Tensor bytes_;
  int64_t frame_bytes_;
};

// Nothing is left of a crop that is not valid.
void Fit(const std::array<Real, 4>& corners, bool letterbox, Span& across, Span& down) {
  const bool in_range = std::ranges::all_of(corners, [](Real c) { return std::abs(c) <= 0x1p30; });
  if (!in_range || corners[2] <= corners[0] || corners[3] <= corners[1]) {
    across.size = down.size = 0;
    return;
  }
  across.start = static_cast<int64_t>(corners[0]);
  down.start = static_cast<int64_t>(corners[1]);
  across.length = static_cast<int64_t>(corners[2] - corners[0]);
  down.length = static_cast<int64_t>(corners[3] - corners[1]);
  if (!letterbox) return;
  const double ratio = std::min(static_cast<double>(across.size) / across.length,
                                static_cast<double>(down.size) / down.length);
  for (Span* span : {&across, &down}) {
    span->size = std::max<int64_t>(std::llrint(span->length * ratio), 1);
  }
}

void AllowLevel(const ImageOp& op, int channel, const Real* level, int64_t i, Expected& expected) {
  const auto pick = [channel](const std::vector<double>& values, Real usual) -> Real {
    return values.empty() ? usual : values[channel % values.size()];
  };
  const ReorderOp::Affine affine = op.affine.value_or(ReorderOp::Affine{});
  const Real scale = pick(affine.scale, 1) / pick(affine.divisor, 1);
  const Real shift = pick(affine.shift, 0);
  const Real value = (level != nullptr ? *level : pick(op.padding, 0)) * scale + shift;
  const Real error = kToleranceLevels * std::abs(scale) + std::abs(shift) * 0x1p-22;
  if (IsFloat(expected.value().dtype())) return expected.Allow(i, value, error);
  const Real low = std::rint(value - error);
  const Real high = std::rint(value + error);
  expected.Allow(i, (low + high) / 2, (high - low) / 2);
}

}  // namespace

Expected Image(const ImageOp& op, const std::vector<Tensor>& inputs) {
  const Frames frames(op, inputs[0]);
  const Format target = op.target.value_or(frames.is_yuv() ? Format::kRgb : op.source);
  const int64_t frame_height = op.frame_height != 0 ? op.frame_height : frames.rows;
  const int64_t frame_width = op.frame_width != 0 ? op.frame_width : frames.pitch;
  const int64_t height = op.height != 0 ? op.height : frame_height;
  const int64_t width = op.width != 0 ? op.width : frame_width;
  const Tensor whole(DType::kInt64, {4}, {0, 0, Real(frame_width), Real(frame_height)});
  const Tensor& given = inputs.size() > 1 ? inputs[1] : whole;
  const int64_t each = given.rank() == 1 ? 1 : given.shape()[given.rank() - 2];
  const Tensor crops = given.Broadcast({frames.count, each, 4});

  const int64_t images = frames.count * each;
  const int channels = target == Format::kGray ? 1 : 3;
  const Dims shape = op.channels_last ? Dims{images, height, width, channels}
                                      : Dims{images, channels, height, width};
  Expected expected = Expected::StartingFrom(
      Tensor(op.dtype.value_or(op.affine ? DType::kFloat32 : DType::kUInt8), shape));
  for (int64_t n = 0; n < images; ++n) {
    std::array<Real, 4> corners{};
    for (int i = 0; i < 4; ++i) corners[i] = std::rint(crops.Get(4 * n + i));
    Span across{.size = width, .frame_size = frame_width};
    Span down{.size = height, .frame_size = frame_height};
    Fit(corners, op.letterbox, across, down);
    for (int64_t y = 0; y < height; ++y) {
      const Weights rows = WeightsOf(down, height, y, op.filter);
      for (int64_t x = 0; x < width; ++x) {
        const Weights columns = WeightsOf(across, width, x, op.filter);
        const Color color = frames.Convert(frames.Blend(n / each, columns, rows), target);
        for (int c = 0; c < channels; ++c) {
          const int64_t i = Position(shape, op.channels_last ? Dims{n, y, x, c} : Dims{n, c, y, x});
          AllowLevel(op, c, rows.empty() || columns.empty() ? nullptr : &color[c], i, expected);
        }
      }
    }
  }
  return expected;
}

Results Apply(const ImageOp& op, const std::vector<Tensor>& inputs) {
  return std::vector{Image(op, inputs)};
}

}  // namespace tensormill::reference
