// Each model type is brought to one form, Candidates, from which the same steps choose the rows.
// Throughout, the boxes lie along the last axis, so that each step runs over long lines.
#include "server/doors/frigate/decoders.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <vector>

#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"

namespace tensormill::frigate {
namespace {

using Name = StepWriter::Name;
using enum MapKind;

constexpr double kMinScore = 0.4;
constexpr double kMaxOverlap = 0.4;
constexpr double kAnyOverlap = 2;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int64_t kMaxListedBoxes = 1024;  // of a list that a row can end

constexpr std::array<int64_t, 3> kStrides = {8, 16, 32};
constexpr int64_t kAnchorsPerCell = 3;
// By stride, each anchor's width and height.
constexpr float kAnchors[kStrides.size()][kAnchorsPerCell][2] = {
    {{12, 16}, {19, 36}, {40, 28}},
    {{36, 75}, {76, 55}, {72, 146}},
    {{142, 110}, {192, 243}, {459, 401}}};

// Each is (2, N): x and y, in pixels.
struct Corners {
  Name low;
  Name high;
};

// Each is (N).
struct Labels {
  Name classes;  // integers
  Name scores;
};

struct Candidates {
  Corners corners;
  Labels labels;
  double max_overlap = kMaxOverlap;
};

// For each of a head's boxes, the cell that it belongs to.
struct Cells {
  void Add(int64_t rows, int64_t columns, int64_t stride) {
    for (int64_t cell = 0; cell < rows * columns; ++cell) {
      const int64_t row = cell / columns;
      x.push_back(static_cast<float>(cell % columns));
      y.push_back(static_cast<float>(row));
      strides.push_back(static_cast<float>(stride));
    }
  }

  std::vector<float> x;
  std::vector<float> y;
  std::vector<float> strides;
};

class DecoderWriter {
 public:
  DecoderWriter(CropSize crop, std::span<const Head> heads, StepWriter& writer)
      : crop_(crop), heads_(heads), writer_(writer) {}

  absl::StatusOr<Candidates> Read(ModelType type) {
    switch (type) {
      case ModelType::kYoloGeneric:
        return heads_.size() == 1 ? OneYoloHead() : ThreeYoloHeads();
      case ModelType::kYolox:
        return Yolox();
      case ModelType::kYoloNas:
        return YoloNas();
      case ModelType::kRfDetr:
        return RfDetr();
      case ModelType::kDFine:
        return DFine();
      case ModelType::kSsd:
        break;
    }
    return Ssd();
  }

  // Frigate rounds a box to whole pixels, and its tracker fails on one with no area. So a box must
  // have a pixel inside the crop each way. Others are left out first, and take no box's place.
  void Choose(const Candidates& candidates) {
    const auto& [low, high] = candidates.corners;
    const auto& [classes, scores] = candidates.labels;
    const Name zero = writer_.Number(0);
    const Name inside_low = writer_.Map(kMax, low, zero);
    const Name inside = writer_.Map(kSubtract, writer_.Map(kMin, high, Extent()), inside_low);
    const Name has_area =
        writer_.Map(kGreaterEqual, writer_.Reduce(ReduceKind::kMin, inside, 0), writer_.Number(1));
    const Name sides = writer_.Reduce(ReduceKind::kSum, writer_.Map(kSubtract, high, low), 0);
    const Name is_finite =
        writer_.Map(kLess, writer_.Map(kAdd, sides, scores), writer_.Number(kInfinity));
    const Name kept =
        writer_.Add(WhereOp{}, {writer_.Map(kAnd, has_area, is_finite), scores, zero});

    const Name boxes = writer_.Permute(writer_.Add(ConcatOp{}, {low, high}), {1, 0});
    const Name window = writer_.Constant({4}, {0, 0, width(), height()});
    const NmsOp nms{.max_total = kRows,
                    .classes = NmsOp::Classes::kIdInput,
                    .across_classes = true,
                    .window = true,
                    .y_first = true};
    const Name rows = writer_.Add(nms,
                                  {boxes, kept, writer_.Number(kMinScore),
                                   writer_.Number(candidates.max_overlap), classes, window},
                                  3)[2];
    writer_.Map(kMin, rows, writer_.Constant({kColumns}, {kInfinity, 1, 1, 1, 1, 1}));
  }

 private:
  absl::StatusOr<Candidates> OneYoloHead() {
    const char* const form = "(1, 4 + classes, boxes) or its transpose";
    if (!Has(0, {1, -1, -1})) return Unexpected(form);
    const bool boxes_first = Size(0, 1) >= Size(0, 2);
    const auto [fields, boxes] = std::minmax({Size(0, 1), Size(0, 2)});
    if (fields < 5) return Unexpected(form);
    // Its corners, score and class would be read as a centre, a size and two scores.
    if (Has(0, {1, 300, 6})) return Unexpected("a head that was exported without NMS");
    const Name table = boxes_first ? Transposed(0) : Matrix(0);
    // YOLOv5 and its kin have an objectness before the classes. Their heads are told by COCO's 80
    // classes, or else by their three boxes for each cell.
    const bool has_objectness =
        boxes_first && (fields == 85 || (fields > 5 && boxes == kAnchorsPerCell * CellCount()));
    return Candidates{
        AroundCenters(writer_.Slice(table, 0, 2), writer_.Slice(table, 2, 4)),
        has_objectness ? WithObjectness(table) : BestClasses(writer_.Slice(table, 4, {}))};
  }

  absl::StatusOr<Candidates> ThreeYoloHeads() {
    const char* const form =
        "one, or three of (1, 3 x (5 + classes), height / s, width / s) for s = 8, 16 and 32";
    if (heads_.size() != kStrides.size()) return Unexpected(form);
    Cells cells;
    std::array<std::vector<float>, 2> anchors;
    std::vector<Name> boxes;
    std::vector<Name> classes;
    std::vector<Name> scores;
    for (size_t level = 0; level < kStrides.size(); ++level) {
      const int64_t rows = crop_.height / kStrides[level];
      const int64_t columns = crop_.width / kStrides[level];
      size_t head = 0;  // some exports list the coarsest first
      while (head < heads_.size() && !Has(head, {1, -1, rows, columns})) ++head;
      if (head == heads_.size()) return Unexpected(form);
      const int64_t fields = Size(head, 1) / kAnchorsPerCell;
      if (fields < 6 || Size(head, 1) % kAnchorsPerCell != 0) return Unexpected(form);
      const Name table = writer_.Permute(
          writer_.Reshape(Floats(head), {kAnchorsPerCell, fields, rows * columns}), {1, 0, 2});
      boxes.push_back(writer_.Reshape(writer_.Slice(table, 0, 4), {4, -1}));
      const Labels labels = WithObjectness(table);
      classes.push_back(labels.classes);
      scores.push_back(labels.scores);
      for (const auto& anchor : kAnchors[level]) {
        cells.Add(rows, columns, kStrides[level]);
        for (const int axis : {0, 1}) anchors[axis].resize(cells.x.size(), anchor[axis]);
      }
    }
    const Name doubled =
        writer_.Map(kMultiply, writer_.Add(ConcatOp{.axis = 1}, boxes), writer_.Number(2));
    const Name offsets = writer_.Map(kSubtract, writer_.Slice(doubled, 0, 2), writer_.Number(0.5));
    const Name centers = writer_.Map(kMultiply, writer_.Map(kAdd, offsets, Pairs(cells.x, cells.y)),
                                     Line(cells.strides));
    const Name roots = writer_.Slice(doubled, 2, 4);
    const Name sizes =
        writer_.Map(kMultiply, writer_.Map(kMultiply, roots, roots), Pairs(anchors[0], anchors[1]));
    return Candidates{AroundCenters(centers, sizes),
                      {writer_.Add(ConcatOp{}, classes), writer_.Add(ConcatOp{}, scores)}};
  }

  absl::StatusOr<Candidates> Yolox() {
    if (!Has(0, {1, CellCount(), -1}) || Size(0, 2) < 6) {
      return Unexpected(absl::StrCat("(1, ", CellCount(), ", 5 + classes)"));
    }
    Cells cells;
    for (const int64_t stride : kStrides) {
      cells.Add(crop_.height / stride, crop_.width / stride, stride);
    }
    const Name table = Transposed(0);
    const Name strides = Line(cells.strides);
    const Name places = writer_.Map(kAdd, writer_.Slice(table, 0, 2), Pairs(cells.x, cells.y));
    const Name centers = writer_.Map(kMultiply, places, strides);
    const Name sizes = writer_.Add(UnaryOp{.kind = UnaryKind::kExp}, {writer_.Slice(table, 2, 4)});
    return Candidates{AroundCenters(centers, writer_.Map(kMultiply, sizes, strides)),
                      WithObjectness(table)};
  }

  absl::StatusOr<Candidates> YoloNas() {
    if (!Has(0, {-1, 7})) return Unexpected("(boxes, 7)");
    // Rows that end the list bring it to a length for which the positions can be a constant.
    const int64_t length = std::max(kMaxListedBoxes, Size(0, 0));
    const Name ends = writer_.Constant({length, 7}, std::vector<float>(length * 7, -1));
    const Name padded = writer_.Slice(writer_.Add(ConcatOp{}, {Floats(0), ends}), 0, length);
    const Name table = writer_.Permute(padded, {1, 0});
    std::vector<float> counted(length);
    std::iota(counted.begin(), counted.end(), 0.0F);
    const Name positions = Line(counted);
    const Name classes = writer_.Row(table, 6);
    const Name zero = writer_.Number(0);
    const Name enders = writer_.Add(
        WhereOp{}, {writer_.Map(kLess, classes, zero), positions, writer_.Number(kInfinity)});
    const Name listed = writer_.Map(kLess, positions, writer_.Reduce(ReduceKind::kMin, enders, 0));
    const Name scores = writer_.Add(WhereOp{}, {listed, writer_.Row(table, 5), zero});
    return Candidates{{writer_.Slice(table, 1, 3), writer_.Slice(table, 3, 5)},
                      GivenClasses(classes, scores),
                      kAnyOverlap};
  }

  absl::StatusOr<Candidates> RfDetr() {
    if (!Has(0, {1, -1, 4}) || !Has(1, {1, Size(0, 1), -1}) || Size(1, 2) < 2) {
      return Unexpected("boxes (1, queries, 4) and logits (1, queries, 1 + classes)");
    }
    const Name boxes = Transposed(0);
    const Name shares = writer_.Permute(writer_.Add(SoftmaxOp{}, {Matrix(1)}), {1, 0});
    const Name centers = InPixels(writer_.Slice(boxes, 0, 2));
    const Name sizes = InPixels(writer_.Slice(boxes, 2, 4));
    return Candidates{AroundCenters(centers, sizes), BestClasses(writer_.Slice(shares, 1, {}))};
  }

  absl::StatusOr<Candidates> DFine() {
    if (!Has(0, {1, -1}) || !Has(1, {1, Size(0, 1), 4}) || !Has(2, {1, Size(0, 1)})) {
      return Unexpected("labels (1, queries), boxes (1, queries, 4) and scores (1, queries)");
    }
    const Name boxes = Transposed(1);
    const Name classes = writer_.Reshape(Floats(0), {-1});
    const Name scores = writer_.Reshape(Floats(2), {-1});
    return Candidates{{writer_.Slice(boxes, 0, 2), writer_.Slice(boxes, 2, 4)},
                      GivenClasses(classes, scores)};
  }

  absl::StatusOr<Candidates> Ssd() {
    if (!Has(0, {1, 1, -1, 7})) return Unexpected("(1, 1, boxes, 7)");
    const Name table = writer_.Permute(writer_.Reshape(Floats(0), {-1, 7}), {1, 0});
    const Name classes = writer_.Row(table, 1);
    const Name scores = writer_.Row(table, 2);
    return Candidates{{InPixels(writer_.Slice(table, 3, 5)), InPixels(writer_.Slice(table, 5, 7))},
                      GivenClasses(classes, scores)};
  }

  Corners AroundCenters(const Name& centers, const Name& sizes) {
    const Name halves = writer_.Map(kMultiply, sizes, writer_.Number(0.5));
    return {writer_.Map(kSubtract, centers, halves), writer_.Map(kAdd, centers, halves)};
  }

  // `scores` has the classes along its first axis.
  Labels BestClasses(const Name& scores) {
    const std::vector<Name> best =
        writer_.Add(IndexReduceOp{.axes = {0}, .index_dtype = DType::kInt32}, {scores}, 2);
    return {writer_.Reshape(best[0], {-1}), writer_.Reshape(best[1], {-1})};
  }

  // Along its first axis, `table` has a box, the objectness and the classes.
  Labels WithObjectness(const Name& table) {
    const Labels best = BestClasses(writer_.Slice(table, 5, {}));
    return {best.classes, writer_.Map(kMultiply, best.scores, writer_.Row(table, 4))};
  }

  // Leaves out the boxes whose class can be in no label map.
  Labels GivenClasses(const Name& classes, const Name& scores) {
    const Name zero = writer_.Number(0);
    const Name is_small = writer_.Map(kLess, classes, writer_.Number(65536));
    const Name valid = writer_.Map(kAnd, writer_.Map(kGreaterEqual, classes, zero), is_small);
    return {writer_.Cast(classes, DType::kInt32), writer_.Add(WhereOp{}, {valid, scores, zero})};
  }

  Name Floats(size_t head) {
    const auto& [name, type] = heads_[head];
    return type.dtype == DType::kFloat32 ? name : writer_.Cast(name, DType::kFloat32);
  }

  // Without its batch axis. A head of other sizes must be refused, and not misread: one reshape
  // checks the number of elements, and the other that no axis has become shorter.
  Name Matrix(size_t head) {
    const Name whole = Floats(head);
    const Dims shape = {Size(head, 1), Size(head, 2)};
    writer_.Reshape(whole, shape);
    const ReorderOp within{.slices = {{.axis = 1, .stop = shape[0]}, {.axis = 2, .stop = shape[1]}},
                           .reshape = shape};
    return writer_.Add(within, {whole});
  }
  Name Transposed(size_t head) { return writer_.Permute(Matrix(head), {1, 0}); }

  Name Line(const std::vector<float>& values) {
    return writer_.Constant({std::ssize(values)}, values);
  }
  Name Pairs(std::vector<float> x, const std::vector<float>& y) {
    x.insert(x.end(), y.begin(), y.end());
    return writer_.Constant({2, std::ssize(y)}, x);
  }
  Name Extent() { return Pairs({width()}, {height()}); }
  Name InPixels(const Name& shares) { return writer_.Map(kMultiply, shares, Extent()); }

  float height() const { return static_cast<float>(crop_.height); }
  float width() const { return static_cast<float>(crop_.width); }

  int64_t CellCount() const {
    int64_t cells = 0;
    for (const int64_t stride : kStrides) cells += (crop_.height / stride) * (crop_.width / stride);
    return cells;
  }

  // A size of -1 fits any.
  bool Has(size_t head, const Dims& shape) const {
    return head < heads_.size() && Fits(heads_[head].type, {heads_[head].type.dtype, shape});
  }
  int64_t Size(size_t head, int axis) const { return heads_[head].type.shape[axis]; }

  absl::Status Unexpected(const std::string& form) const {
    const auto add = [](std::string* out, const Head& head) { *out += ToString(head.type); };
    return Invalid("the network's outputs are ", absl::StrJoin(heads_, ", ", add), ", expected ",
                   form);
  }

  const CropSize crop_;
  const std::span<const Head> heads_;
  StepWriter& writer_;
};

}  // namespace

absl::Status WriteDecoder(ModelType type, CropSize crop, std::span<const Head> heads,
                          StepWriter& writer) {
  DecoderWriter decoder(crop, heads, writer);
  const absl::StatusOr<Candidates> candidates = decoder.Read(type);
  if (!candidates.ok()) return At(candidates.status(), "model_type ", NameOf(type));
  decoder.Choose(*candidates);
  return writer.status();
}

}  // namespace tensormill::frigate
