// The contract fixes Nms's arithmetic as float32, so that a pick never hangs on a tolerance.
#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

using Classes = NmsOp::Classes;

struct Candidate {
  int64_t index;
  Real its_class;
  float score;
  std::array<float, 4> box;
};

bool Overlap(const std::array<float, 4>& a, const std::array<float, 4>& b, float threshold) {
  const auto area = [](const std::array<float, 4>& r) { return (r[2] - r[0]) * (r[3] - r[1]); };
  float shared = 1;
  for (const int axis : {0, 1}) {
    shared *= std::fmax(std::fmin(a[axis + 2], b[axis + 2]) - std::fmax(a[axis], b[axis]), 0.0F);
  }
  return shared / (area(a) + area(b) - shared) > threshold;
}

std::vector<Candidate> Suppress(const NmsOp& op, std::vector<Candidate> candidates,
                                float threshold) {
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::score);
  std::vector<Candidate> picks;
  for (const Candidate& next : candidates) {
    if (std::ssize(picks) == op.max_total) break;
    int64_t of_its_class = 0;
    bool suppressed = false;
    for (const Candidate& pick : picks) {
      const bool same = pick.its_class == next.its_class;
      of_its_class += same ? 1 : 0;
      suppressed |= (same || op.across_classes) && Overlap(pick.box, next.box, threshold);
    }
    if (!suppressed && (op.max_per_class == 0 || of_its_class < op.max_per_class)) {
      picks.push_back(next);
    }
  }
  return picks;
}

float FloatAt(const Tensor& tensor, int64_t i) { return static_cast<float>(tensor.Get(i)); }

std::array<float, 4> BoxAt(const Tensor& boxes, int64_t i, BoxForm form) {
  std::array<float, 4> box{};
  for (const int axis : {0, 1}) {
    const float a = FloatAt(boxes, 4 * i + axis);
    const float b = FloatAt(boxes, 4 * i + axis + 2);
    box[axis] = form == BoxForm::kCenters ? a - b / 2 : a;
    box[axis + 2] = form == BoxForm::kCenters ? a + b / 2 : form == BoxForm::kXywh ? a + b : b;
    if (box[axis] > box[axis + 2]) std::swap(box[axis], box[axis + 2]);
  }
  return box;
}

Dims LeadingAxes(const Tensor& boxes, const Tensor& scores, int own_score_axes) {
  Dims longer = Part(boxes.shape(), 0, boxes.rank() - 2);
  Dims shorter = Part(scores.shape(), 0, scores.rank() - own_score_axes);
  if (longer.size() < shorter.size()) std::swap(longer, shorter);
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = longer[longer.size() - shorter.size() + i];
    if (size == 1) size = shorter[i];
  }
  return longer;
}

}  // namespace

std::vector<Expected> Nms(const NmsOp& op, const std::vector<Tensor>& inputs) {
  const int own = op.classes == Classes::kScoreAxis ? 2 : 1;
  const Dims leading = LeadingAxes(inputs[0], inputs[1], own);
  const Dims of_scores = Part(inputs[1].shape(), inputs[1].rank() - own, inputs[1].rank());
  const int64_t n = of_scores.back();
  const int64_t total = Product(of_scores);
  const auto spread = [&](const Tensor& x, const Dims& rest) {
    return x.Broadcast(Join(leading, rest)).Dense();
  };
  const Tensor boxes = spread(inputs[0], {n, 4});
  const Tensor scores = spread(inputs[1], of_scores);
  const Tensor ids = op.classes == Classes::kIdInput ? spread(inputs[4], {n}) : scores;

  Tensor indices(DType::kInt64, Join(leading, {op.max_total}), {-1});
  Tensor counts(DType::kInt64, leading);
  Tensor rows(DType::kFloat32, Join(leading, {op.max_total, 6}));
  for (int64_t image = 0; image < Product(leading); ++image) {
    const float least = FloatAt(spread(inputs[2], {}), image);
    std::vector<Candidate> candidates;
    for (int64_t i = 0; i < total; ++i) {
      const float score = FloatAt(scores, image * total + i);
      const int64_t row = i / n;
      if (!(score > least)) continue;
      candidates.push_back({i, op.classes == Classes::kIdInput ? ids.Get(image * n + i) : row,
                            score, BoxAt(boxes, image * n + i % n, op.boxes)});
    }
    int64_t place = image * op.max_total;
    for (const Candidate& pick : Suppress(op, candidates, FloatAt(spread(inputs[3], {}), image))) {
      indices.Set(place, pick.index);
      rows.Set(6 * place, pick.its_class);
      rows.Set(6 * place + 1, pick.score);
      for (int i = 0; i < 4; ++i) {
        float corner = pick.box[i];
        if (op.window) {
          const Tensor window = spread(inputs.back(), {4});
          const float low = FloatAt(window, 4 * image + i % 2);
          corner = std::clamp((corner - low) / (FloatAt(window, 4 * image + i % 2 + 2) - low), 0.0F,
                              1.0F);
        }
        rows.Set(6 * place + 2 + (op.y_first ? i ^ 1 : i), corner);
      }
      ++place;
    }
    counts.Set(image, place - image * op.max_total);
  }
  return {Expected::Exactly(indices), Expected::Exactly(counts), Expected::ByValue(rows)};
}

}  // namespace tensormill::reference
