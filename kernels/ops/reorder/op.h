// Reorder as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "kernels/core/convert.h"
#include "kernels/core/dtype.h"
#include "kernels/core/tensor.h"

namespace tensormill {

struct ReorderOp {
  static constexpr const char* kName = "reorder";

  struct Slice {
    int64_t axis = 0;
    std::optional<int64_t> start;
    std::optional<int64_t> stop;
    int64_t step = 1;  // never 0

    void ListFields(auto& fields) {
      fields.Field("axis", axis);
      fields.Field("start", start);
      fields.Field("stop", stop);
      fields.UnlessZero("step", step);
    }
  };
  struct Permute {
    Dims axes;

    void ListFields(auto& fields) { fields.Field("axes", axes); }
  };
  enum class Layout : uint8_t { kNchw, kNhwc, kHwnc, kHwcn, kNchw8c, kNchw16c };
  struct LayoutChange {
    Layout source = Layout::kNchw;
    Layout target = Layout::kNchw;
    int64_t channels = 0;

    void ListFields(auto& fields) {
      fields.Required("source", source);
      fields.Required("target", target);
      fields.Field("channels", channels);
    }
  };
  struct Blocks {
    enum class Order : uint8_t { kDcr, kCrd };

    bool to_space = true;  // depth to space, or else space to depth
    int64_t size = 1;
    Order order = Order::kDcr;

    void ListFields(auto& fields) {
      fields.Field("size", size);
      fields.Field("order", order);
    }
  };
  struct Affine {
    std::vector<double> scale;
    std::vector<double> divisor;
    std::vector<double> shift;

    void ListFields(auto& fields) {
      fields.Field("scale", scale);
      fields.Field("divisor", divisor);
      fields.Field("shift", shift);
    }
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

  void ListFields(auto& fields) {
    fields.Field("slices", slices);
    fields.Field("flip", flip);
    fields.OneOf("permute", arrange, Permute{});
    fields.OneOf("layout", arrange, LayoutChange{});
    fields.OneOf("depth_to_space", arrange, Blocks{.to_space = true});
    fields.OneOf("space_to_depth", arrange, Blocks{.to_space = false});
    fields.Wrapped("reshape", "shape", reshape, Dims{});
    fields.OneOf("affine", arithmetic, Affine{});
    fields.OneOf("quantize", arithmetic, Quantize{});
    fields.OneOf("dequantize", arithmetic, Dequantize{});
    fields.Field("channel_axis", channel_axis);
    fields.Wrapped("accumulate", "factor", accumulate, 1.0);
    fields.Field("dtype", dtype);
    fields.Field("round_nearest", cast.round_nearest);
    fields.Field("saturate", cast.saturate);
  }
};

}  // namespace tensormill
