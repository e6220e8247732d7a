// Ops as a caller describes them, unchecked. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernels/core/convert.h"
#include "kernels/core/kinds.h"
#include "kernels/core/tensor.h"

namespace tensormill {

struct ReduceOp {
  static constexpr const char* kName = "reduce";

  ReduceKind kind = ReduceKind::kSum;
  Dims axes;
  bool keep_dims = false;
  bool noop_with_empty_axes = false;
  bool skip_nan = false;
  std::optional<DType> dtype;
};

struct Condition {
  enum class Kind : uint8_t {
    kWithin,
    kNotWithin,
    kEqual,
    kNotEqual,
    kLess,
    kLessEqual,
    kGreater,
    kGreaterEqual,
    kAbsLess,
    kAbsLessEqual,
    kAbsGreater,
    kAbsGreaterEqual,
    kIsInfinite,
    kIsNan,
    kIsFinite,
    kIsNotFinite,
  };

  Kind kind = Kind::kNotEqual;
  Scalar value = 0.0;
  Scalar tolerance = 0.0;
};

struct IndexReduceOp {
  static constexpr const char* kName = "index_reduce";
  enum class IndexForm : uint8_t { kWithinAxes, kFlat, kCoordinate };

  IndexReduceKind kind = IndexReduceKind::kMax;
  Dims axes;
  bool keep_dims = false;
  bool last_tie = false;
  bool skip_nan = false;
  DType index_dtype = DType::kInt64;
  IndexForm index_form = IndexForm::kWithinAxes;
  int64_t coordinate_axis = 0;
  std::optional<Condition> condition;
};

struct TopKOp {
  static constexpr const char* kName = "top_k";

  int64_t k = 0;
  int64_t axis = -1;
  bool smallest = false;
  bool last_tie = false;
  DType index_dtype = DType::kInt64;
};

struct ScatterOp {
  static constexpr const char* kName = "scatter";
  enum class Mode : uint8_t { kNd, kElements };

  Mode mode = Mode::kNd;
  ScatterKind kind = ScatterKind::kNone;
  int64_t axis = 0;
  bool unordered = false;
};

struct GatherOp {
  static constexpr const char* kName = "gather";
  enum class Mode : uint8_t { kAxis, kNd, kElements };

  Mode mode = Mode::kAxis;
  int64_t axis = 0;
  int64_t batch_dims = 0;
};

struct ReorderOp {
  static constexpr const char* kName = "reorder";

  struct Slice {
    int64_t axis = 0;
    std::optional<int64_t> start;
    std::optional<int64_t> stop;
    int64_t step = 1;  // never 0
  };
  struct Permute {
    Dims axes;
  };
  enum class Layout : uint8_t { kNchw, kNhwc, kHwnc, kHwcn, kNchw8c, kNchw16c };
  struct LayoutChange {
    Layout source = Layout::kNchw;
    Layout target = Layout::kNchw;
    int64_t channels = 0;
  };
  struct Blocks {
    enum class Order : uint8_t { kDcr, kCrd };

    bool to_space = true;  // depth to space, or else space to depth
    int64_t size = 1;
    Order order = Order::kDcr;
  };
  struct Affine {
    std::vector<double> scale;
    std::vector<double> divisor;
    std::vector<double> shift;
  };
  struct Quantize {};
  struct Dequantize {};

  std::vector<Slice> slices;
  Dims flip;
  std::variant<std::monostate, Permute, LayoutChange, Blocks> arrange;
  std::optional<Dims> reshape;
  std::variant<std::monostate, Affine, Quantize, Dequantize> arithmetic;
  std::optional<int64_t> channel_axis;
  std::optional<double> accumulate;  // the factor
  std::optional<DType> dtype;
  CastMode cast;
};

struct MapOp {
  static constexpr const char* kName = "map";

  MapKind kind = MapKind::kAdd;
  std::optional<DType> dtype;
};

struct ImageOp {
  static constexpr const char* kName = "image";
  enum class Format : uint8_t { kRgb, kBgr, kGray, kI420, kNv12 };
  enum class Matrix : uint8_t { kBt601, kBt709 };

  Format source = Format::kRgb;
  std::optional<Format> target;
  int64_t height = 0;
  int64_t width = 0;
  Filter filter = Filter::kBilinear;
  bool letterbox = false;
  std::vector<double> padding;
  Matrix matrix = Matrix::kBt601;
  bool full_range = false;
  std::optional<ReorderOp::Affine> affine;
  bool channels_last = false;
  std::optional<DType> dtype;
  int64_t frame_height = 0;
  int64_t frame_width = 0;
  bool batch = false;
};

struct NmsOp {
  static constexpr const char* kName = "nms";
  enum class Classes : uint8_t { kSingle, kIdInput, kScoreAxis };

  int64_t max_total = 0;
  int64_t max_per_class = 0;
  BoxForm boxes = BoxForm::kCorners;
  Classes classes = Classes::kSingle;
  bool across_classes = false;
  bool window = false;
  bool y_first = false;
};

using Op = std::variant<ReduceOp, IndexReduceOp, TopKOp, ScatterOp, GatherOp, ReorderOp, MapOp,
                        ImageOp, NmsOp>;

inline const char* OpName(const Op& op) {
  return std::visit([](const auto& held) { return held.kName; }, op);
}

struct Step {
  Op op;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  // What a named pipeline declares for the first output, whether or not a call asks for it.
  std::optional<DType> destination_dtype;
};

}  // namespace tensormill
